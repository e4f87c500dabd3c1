// What the API tells about a step, and how it answers misuse.
#include "tests/runtime/fixtures.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define CHECK_REFUSED(call, part) CHECK_FAILS(call, AMPC_INVALID_ARGUMENT, part)

Test(api, describes_the_step) {
    ampc_trainer *trainer = model_open(classifier_model, (Setup){"cpu", .threads = 3});
    ampc_info info = AMPC_INFO_INIT;
    CHECK_OK(ampc_get_info(trainer, &info));
    CHECK(strcmp(info.device, "cpu") == 0 && info.trains && !info.needs_full_rows);
    CHECK_CONTAINS(info.description, "3 threads");
    CHECK(info.batch == 4 && info.accumulate == 3);
    CHECK(info.metric_count == 1 && strcmp(info.metric_names[0], "accuracy") == 0);

    uint32_t for_loss = AMPC_HAS_ROWS | AMPC_NEEDED_TO_TRAIN | AMPC_NEEDED_FOR_LOSS;
    ampc_tensor x = find_tensor(trainer, "x", false);
    CHECK(x.kind == AMPC_INPUT && x.type == AMPC_F32 && x.bytes == 128);
    CHECK(x.rank == 2 && x.shape[0] == 4 && x.shape[1] == 8);
    CHECK_INTEGER(x.flags, for_loss | AMPC_NEEDED_FOR_OUTPUTS);
    CHECK_INTEGER(find_tensor(trainer, "label", false).flags, for_loss);
    CHECK_INTEGER(find_tensor(trainer, "fc2.bias", false).flags, AMPC_TRAINED);
    CHECK_INTEGER(find_tensor(trainer, "logits", true).shape[1], 3);

    int counts[AMPC_OPTIMIZER_STATE + 1] = {0};
    for (size_t i = 0; i < info.tensor_count; i++) {
        CHECK_OK(ampc_get_tensor(trainer, i, &x));
        counts[x.kind]++;
        CHECK_INTEGER(strncmp(x.name, "ampc.", 5) == 0, x.kind == AMPC_OPTIMIZER_STATE);
    }
    CHECK(counts[AMPC_INPUT] == 2 && counts[AMPC_PARAM] == 4 && counts[AMPC_STATE] == 0);
    CHECK(counts[AMPC_OPTIMIZER_STATE] >= 8);
    CHECK_REFUSED(ampc_get_tensor(trainer, info.tensor_count, &x), "no tensor");
    CHECK(strcmp(ampc_version(), AMPC_RELEASE) == 0);
    ampc_close(trainer);
}

Test(api, refuses_null) {
    ampc_trainer *trainer = model_open(sum_model, (Setup){.device = "cpu"});
    ampc_trainer *other;
    float value = 0;
    const char *no_path = NULL;
    ampc_weights weights = {sizeof weights, .paths = &no_path, .path_count = 1};
    const ampc_status statuses[] = {
        ampc_open(NULL, NULL, &other),
        ampc_open("step.bin", NULL, NULL),
        ampc_open_memory(NULL, 0, NULL, &other),
        ampc_open_memory("", 0, NULL, NULL),
        ampc_get_info(NULL, &(ampc_info)AMPC_INFO_INIT),
        ampc_get_info(trainer, NULL),
        ampc_get_tensor(NULL, 0, &(ampc_tensor)AMPC_TENSOR_INIT),
        ampc_get_tensor(trainer, 0, NULL),
        ampc_set_input(NULL, "x", &value, 4),
        ampc_set_input(trainer, NULL, &value, 4),
        ampc_set_input(trainer, "x", NULL, 4),
        ampc_train(NULL, 1),
        ampc_flush(NULL),
        ampc_wait(NULL),
        ampc_set_lr_factor(NULL, 1),
        ampc_set_total_steps(NULL, 1),
        ampc_next_report(NULL, &(ampc_report)AMPC_REPORT_INIT),
        ampc_next_report(trainer, NULL),
        ampc_eval(NULL, 1, AMPC_EVAL_LOSS),
        ampc_finish_eval(NULL, &(ampc_evaluation)AMPC_EVALUATION_INIT),
        ampc_finish_eval(trainer, NULL),
        ampc_read_output(NULL, "y", &value, 4),
        ampc_read_output(trainer, NULL, &value, 4),
        ampc_read_tensor(NULL, "w", &value, 4),
        ampc_read_tensor(trainer, NULL, &value, 4),
        ampc_read_tensor(trainer, "w", NULL, 4),
        ampc_write_tensor(NULL, "w", &value, 4),
        ampc_write_tensor(trainer, NULL, &value, 4),
        ampc_write_tensor(trainer, "w", NULL, 4),
        ampc_load_weights(NULL, &weights),
        ampc_load_weights(trainer, NULL),
        ampc_load_weights(trainer, &weights),
        ampc_export(NULL, "file"),
        ampc_export(trainer, NULL),
    };
    for (int i = 0; i < COUNT_OF(statuses); i++) {
        CHECK_REFUSED(statuses[i], "is NULL");
    }
    ampc_close(NULL);
    ampc_close(trainer);
}

Test(api, refuses_bad_options) {
    Step step = model_compile(sum_model, (Setup){.device = "cpu"});
    ampc_trainer *trainer;
    const char *devices[] = {"gpu", "", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999", "cudas"};
    for (int i = 0; i < COUNT_OF(devices); i++) {
        CHECK_REFUSED(step_try_open(step, (Setup){.device = devices[i]}, &trainer),
                      "unknown device");
    }
    CHECK_REFUSED(step_try_open(step, (Setup){"cpu", .threads = -1}, &trainer), "threads");
    CHECK_REFUSED(step_try_open(step, (Setup){"cpu", .total_steps = -1}, &trainer), "total_steps");
    CHECK_REFUSED(ampc_open_memory(step.bytes, step.size, &(ampc_options){0}, &trainer), "_INIT");

    CHECK_OK(ampc_open_memory(step.bytes, step.size, NULL, &trainer));
    ampc_info info = AMPC_INFO_INIT;
    CHECK_OK(ampc_get_info(trainer, &info));
    CHECK(strcmp(info.device, "cpu") == 0);
    CHECK_CONTAINS(info.description, "CUDA is not usable: ");
    ampc_close(trainer);
    free(step.bytes);
}

Test(api, keeps_within_the_size_of_a_struct) {
    Step step = model_compile(sum_model, (Setup){.device = "cpu"});
    ampc_options older_options = {offsetof(ampc_options, threads), "cpu", .threads = -1};
    ampc_trainer *trainer;
    CHECK_OK(ampc_open_memory(step.bytes, step.size, &older_options, &trainer));
    CHECK_OK(train_on(trainer, 1));
    CHECK_OK(train_on(trainer, 1));

    ampc_report older = {.size = offsetof(ampc_report, loss), .loss = 77};
    CHECK_OK(ampc_next_report(trainer, &older));
    CHECK(older.size == offsetof(ampc_report, loss) && older.window == 1 && older.loss == 77);
    struct {
        ampc_report report;
        int64_t added;
    } newer = {{.size = sizeof newer}, 77};
    CHECK_OK(ampc_next_report(trainer, &newer.report));
    CHECK(newer.report.size == sizeof newer && newer.report.bad_row == -1 && newer.added == 77);
    ampc_close(trainer);
    free(step.bytes);
}

TEST_ON_DEVICES(api, a_refused_call_changes_nothing) {
    ampc_trainer *trainer = model_open(sum_model, (Setup){device, .defines = {"accumulate=2"}});
    float x[5] = {0};
    CHECK_REFUSED(ampc_train(trainer, 4), "`x` is not set");
    FEED(trainer, "x", 1, 2, 3);
    CHECK_REFUSED(ampc_set_input(trainer, "X", x, 4), "did you mean `x`?");
    CHECK_REFUSED(ampc_set_input(trainer, "w", x, 4), "no input named `w`");
    CHECK_REFUSED(ampc_set_input(trainer, VARIABLE_ROWS, x, 4), "no input");
    CHECK_REFUSED(ampc_set_input(trainer, "x", x, 0), "1 to 4 rows of 4 bytes");
    CHECK_REFUSED(ampc_set_input(trainer, "x", x, 6), "not 6 bytes");
    CHECK_REFUSED(ampc_set_input(trainer, "x", x, 20), "not 20 bytes");
    CHECK_REFUSED(ampc_train(trainer, 0), "1 to 4 rows");
    CHECK_REFUSED(ampc_train(trainer, SIZE_MAX), "1 to 4 rows");
    CHECK_REFUSED(ampc_train(trainer, 4), "set with 3 rows");
    CHECK_REFUSED(ampc_eval(trainer, 3, 0), "wanted");
    CHECK_REFUSED(ampc_eval(trainer, 3, 4), "wanted");
    CHECK_REFUSED(ampc_set_lr_factor(trainer, NAN), "finite");
    CHECK_REFUSED(ampc_set_lr_factor(trainer, -1), "0 or more");
    CHECK_REFUSED(ampc_set_total_steps(trainer, INT64_MAX), "total_steps");
    CHECK_REFUSED(ampc_read_tensor(trainer, "w", x, 8), "4 bytes, not 8");
    CHECK_REFUSED(ampc_write_tensor(trainer, "x", x, 16), "no parameter or state");
    CHECK_OK(ampc_train(trainer, 3));
    CHECK_REFUSED(ampc_train(trainer, 3), "anew for each micro-batch");
    CHECK_REFUSED(ampc_write_tensor(trainer, "w", x, 4), "ampc_flush");
    CHECK_REFUSED(ampc_load_weights(trainer, &(ampc_weights)AMPC_WEIGHTS_INIT), "ampc_flush");
    CHECK_OK(train_on(trainer, 6));
    CHECK_NEAR(read_value(trainer, "w", 0), -3, 1e-6);
    ampc_close(trainer);
}

Test(api, refuses_what_the_model_cannot_do) {
    static const char model[] = "const batch = 2\n"
                                "input x : f32[batch]\n"
                                "input gain : f32[]\n"
                                "param w = zeros([])\n"
                                "forward {\n"
                                "  loss = w * gain * (x - roll(x, 1, 0)) * x\n"
                                "}\n" PLAIN_SGD "train {\n"
                                "  precision = f32\n"
                                "  lr = 1 / total_steps\n"
                                "}\n";
    ampc_trainer *trainer = model_open(model, (Setup){.device = "cpu"});
    FEED(trainer, "x", 1);
    CHECK_REFUSED(ampc_train(trainer, 1), "uses total_steps");
    CHECK_OK(ampc_set_total_steps(trainer, 4));
    CHECK_REFUSED(ampc_train(trainer, 1), "needs all 2 rows");
    FEED(trainer, "x", 1, 3);
    CHECK_REFUSED(ampc_train(trainer, 2), "`gain` is not set");
    CHECK_REFUSED(ampc_set_input(trainer, "gain", model, 8), "4 bytes, not 8");
    FEED(trainer, "gain", 10);
    CHECK_OK(ampc_train(trainer, 2));
    FEED(trainer, "x", 1, 3);
    CHECK_OK(ampc_train(trainer, 2));
    CHECK_NEAR(read_value(trainer, "w", 0), -10, 1e-5);
    ampc_close(trainer);
}
