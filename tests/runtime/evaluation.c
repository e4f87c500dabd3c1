// Evaluation and outputs.
#include "tests/runtime/fixtures.h"

#include <math.h>
#include <stdlib.h>

static ampc_evaluation finish(ampc_trainer *trainer) {
    ampc_evaluation evaluation = AMPC_EVALUATION_INIT;
    CHECK_OK(ampc_finish_eval(trainer, &evaluation));
    return evaluation;
}

TEST_ON_DEVICES(evaluation, weighs_each_real_row_once) {
    ampc_trainer *trainer = model_open(sum_model, (Setup){.device = device});
    WRITE(trainer, "w", 2);
    for (int round = 0; round < 2; round++) {
        FEED(trainer, "x", 1, 2, 3, 4);
        CHECK_OK(ampc_eval(trainer, 4, AMPC_EVAL_LOSS));
        FEED(trainer, "x", 40);
        CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_LOSS));
        ampc_evaluation result = finish(trainer);
        CHECK(result.rows == 5 && result.metric_count == 1);
        CHECK_NEAR(result.loss, 20, 0);
        CHECK_NEAR(result.metrics[0], 10, 0);
    }
    ampc_evaluation nothing = finish(trainer);
    CHECK(nothing.rows == 0 && isnan(nothing.loss) && isnan(nothing.metrics[0]));
    ampc_close(trainer);
}

TEST_ON_DEVICES(evaluation, leaves_an_open_window_alone) {
    Step step = model_compile(classifier_model, (Setup){.device = device});
    uint32_t checksums[2];
    for (int evaluates = 0; evaluates < 2; evaluates++) {
        ampc_trainer *trainer = step_open(step, (Setup){.device = device});
        for (int i = 0; i < 4; i++) {
            CHECK_OK(ampc_train(trainer, feed_classifier(trainer, i)));
            if (evaluates) {
                CHECK_OK(ampc_eval(trainer, feed_classifier(trainer, 9), 1 + (unsigned)i % 3));
            }
        }
        CHECK_OK(ampc_flush(trainer));
        CHECK_INTEGER(next_report(trainer).step, 1);
        checksums[evaluates] = checksum_tensors(trainer);
        ampc_close(trainer);
    }
    CHECK_INTEGER(checksums[1], checksums[0]);
    free(step.bytes);
}

TEST_ON_DEVICES(evaluation, a_written_weight_reaches_its_16_bit_copy) {
    static const char model[] = "const batch = 1\n"
                                "input x : f32[batch, 2]\n"
                                "input target : f32[batch, 1]\n"
                                "forward {\n"
                                "  output y = linear@fc(x, 1, bias=false)\n"
                                "  loss = (y - target) ** 2\n"
                                "}\n" PLAIN_SGD "train {\n"
                                "  precision = f16\n"
                                "  lr = 1\n"
                                "}\n";
    ampc_trainer *trainer = model_open(model, (Setup){.device = device});
    float y;
    CHECK_FAILS(ampc_read_output(trainer, "y", &y, 2), AMPC_INVALID_ARGUMENT, "call ampc_eval");
    WRITE(trainer, "fc.weight", 3, 5);
    FEED(trainer, "x", 1, 10);
    CHECK_FAILS(ampc_eval(trainer, 1, AMPC_EVAL_LOSS), AMPC_INVALID_ARGUMENT, "`target`");
    CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_OUTPUTS));
    CHECK_NEAR(read_output(trainer, "y", 0), 53, 0);
    CHECK_FAILS(ampc_read_output(trainer, "y", &y, 5), AMPC_INVALID_ARGUMENT, "not 5");
    CHECK_INTEGER(finish(trainer).rows, 0);
    ampc_close(trainer);
}

TEST_ON_DEVICES(evaluation, an_inference_program_reports_a_bad_index_and_goes_on) {
    static const char model[] = "const batch = 2\n"
                                "input id : i32[batch]\n"
                                "forward {\n"
                                "  output y = take(arange(3) * 10, id)\n"
                                "}\n";
    ampc_trainer *trainer = model_open(model, (Setup){.device = device});
    FEED(trainer, "id", 1, 3);
    CHECK_FAILS(ampc_train(trainer, 2), AMPC_INVALID_ARGUMENT, "inference program");
    CHECK_OK(ampc_eval(trainer, 2, AMPC_EVAL_OUTPUTS));
    int32_t y[2] = {0, 77};
    for (int i = 0; i < 2; i++) {
        CHECK_FAILS(ampc_read_output(trainer, "y", y, 8), AMPC_BAD_INDEX, "`id` in row 1");
    }
    FEED(trainer, "id", 2);
    CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_OUTPUTS));
    CHECK_OK(ampc_read_output(trainer, "y", y, 4));
    CHECK(y[0] == 20 && y[1] == 77);
    CHECK_OK(ampc_wait(trainer));
    ampc_close(trainer);
}

TEST_ON_DEVICES(evaluation, a_bad_index_spoils_the_totals_once) {
    ampc_trainer *trainer = model_open(classifier_model, (Setup){.device = device});
    for (int reads_output = 0; reads_output < 2; reads_output++) {
        feed_classifier(trainer, 0);
        FEED(trainer, "label", 0, 1, 2, 3);
        CHECK_OK(ampc_eval(trainer, 4, AMPC_EVAL_LOSS | AMPC_EVAL_OUTPUTS));
        char logit[2];
        if (reads_output) {
            CHECK_FAILS(ampc_read_output(trainer, "logits", logit, 2), AMPC_BAD_INDEX, "index 3");
        }
        CHECK_OK(ampc_eval(trainer, feed_classifier(trainer, 0), AMPC_EVAL_LOSS));
        CHECK_FAILS(ampc_finish_eval(trainer, &(ampc_evaluation)AMPC_EVALUATION_INIT),
                    AMPC_BAD_INDEX, "index 3 from input `label` in row 3");
        CHECK_OK(ampc_eval(trainer, feed_classifier(trainer, 0), AMPC_EVAL_LOSS));
        CHECK_INTEGER(finish(trainer).rows, 4);
    }
    ampc_close(trainer);
}
