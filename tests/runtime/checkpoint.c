// Saving and resuming through the API.
#include "tests/runtime/fixtures.h"

#include "base/file.h"

#include <jansson.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

TestSuite(checkpoint, .init = enter_folder, .fini = leave_folder);

// It has all that a checkpoint can hold, and a scale that overflows whenever it has grown.
static const char full_model[] =
    "const batch = 4\n"
    "const width = 8\n"
    "input x : f32[batch, width]\n"
    "input label : i32[batch]\n"
    "forward {\n"
    "  h = dropout(relu(batch_norm@norm(linear@fc1(x, width))), 0.25)\n"
    "  logits = linear@fc2(h, 3)\n"
    "  loss = cross_entropy(logits, label)\n"
    "  metric accuracy = argmax(logits, -1) == label\n"
    "}\n"
    "optimizer (p, g, lr) {\n"
    "  return adam(p, g, lr)\n"
    "}\n"
    "train {\n"
    "  accumulate = 2\n"
    "  loss_scale = dynamic(init=4096, growth=1024, backoff=2**-10, interval=2, hysteresis=2)\n"
    "  ema = 0.9\n"
    "  lr = 0.01 * (1 - step / total_steps)\n"
    "}\n";

static Step read_file(const char *path) {
    Step file;
    Error error;
    CHECK(file_read(path, 1 << 24, &file.bytes, &file.size, &error));
    return file;
}

static bool same_files(const char *a, const char *b) {
    Step first = read_file(a);
    Step second = read_file(b);
    bool same = first.size == second.size && memcmp(first.bytes, second.bytes, first.size) == 0;
    free(first.bytes);
    free(second.bytes);
    return same;
}

static ampc_position position_of(ampc_trainer *trainer) {
    ampc_position position = AMPC_POSITION_INIT;
    CHECK_OK(ampc_get_position(trainer, &position));
    return position;
}

static void train_until(ampc_trainer *trainer, int64_t end) {
    for (int64_t number = position_of(trainer).micro_batches; number < end; number++) {
        CHECK_OK(ampc_train(trainer, feed_classifier(trainer, (int)number)));
    }
}

static void check_every_stop(Setup setup, int stride) {
    enum {
        END = 13
    };
    Step step = model_compile(full_model, setup);
    Setup first = {setup.device, .seed = 5, .total_steps = 20};
    ampc_trainer *unbroken = step_open(step, first);
    CHECK_OK(ampc_set_lr_factor(unbroken, 0.5));
    char paths[END][12];
    for (int stop = 0; stop < END; stop++) {
        snprintf(paths[stop], sizeof *paths, "%d", stop);
        CHECK_OK(ampc_save(unbroken, paths[stop]));
        train_until(unbroken, stop + 1);
    }
    CHECK_OK(ampc_save(unbroken, "unbroken"));
    ampc_report reports[END / 2];
    for (int i = 0; i < END / 2; i++) {
        reports[i] = next_report(unbroken);
    }
    CHECK(reports[2].outcome == AMPC_OUTCOME_OVERFLOW && reports[5].step == 4);

    // It has another seed, and from the second stop on a run of its own with an open window.
    ampc_trainer *resumed = step_open(step, setup);
    for (int stop = 0; stop < END; stop += stride) {
        CHECK_OK(ampc_resume(resumed, paths[stop]));
        CHECK_INTEGER(position_of(resumed).pending, stop % 2);
        train_until(resumed, END);
        CHECK_OK(ampc_save(resumed, "resumed"));
        CHECK(same_files("resumed", "unbroken"));
        for (int i = stop / 2; i < END / 2 - 1; i++) {
            ampc_report report = next_report(resumed);
            CHECK(report.window == i + 1 && report.loss == reports[i].loss);
        }
    }
    // Nor did the saving change anything.
    ampc_trainer *unsaved = step_open(step, first);
    CHECK_OK(ampc_set_lr_factor(unsaved, 0.5));
    train_until(unsaved, END);
    CHECK_INTEGER(checksum_tensors(unsaved), checksum_tensors(unbroken));
    ampc_close(unsaved);
    ampc_close(resumed);
    ampc_close(unbroken);
    free(step.bytes);
}

TEST_ON_DEVICES(checkpoint, stopping_anywhere_gives_the_same_bits) {
    check_every_stop((Setup){.device = device}, strcmp(device, "cpu") == 0 ? 1 : 5);
}

Test(checkpoint, so_it_does_with_random_rounding) {
    check_every_stop((Setup){"cpu", .defines = {"master_weights=false"}}, 1);
}

Test(checkpoint, it_moves_between_devices_and_plans) {
    require_simulator();
    ampc_trainer *cpu = model_open(full_model, (Setup){"cpu", .total_steps = 20, .no_fuse = true});
    ampc_trainer *gpu = model_open(full_model, (Setup){.device = "cuda"});
    ampc_trainer *const order[] = {cpu, gpu, cpu};
    for (int i = 0; i < 2; i++) {
        train_until(order[i], 1 + 8 * i);
        CHECK_OK(ampc_save(order[i], "sent"));
        CHECK_OK(ampc_resume(order[i + 1], "sent"));
        CHECK_OK(ampc_save(order[i + 1], "received"));
        CHECK(same_files("sent", "received"));
        train_until(cpu, 2 + 8 * i);
        train_until(gpu, 2 + 8 * i);
        ampc_report received = next_report(order[i + 1]);
        ampc_report sent = next_report(order[i]);
        while (sent.window < received.window) {
            sent = next_report(order[i]);
        }
        CHECK(sent.window == received.window && received.outcome == AMPC_OUTCOME_APPLIED);
        CHECK_NEAR(received.loss, sent.loss, 2e-3);
        CHECK_NEAR(received.grad_norm, sent.grad_norm, 1e-2 * sent.grad_norm);
    }
    ampc_close(cpu);
    ampc_close(gpu);
}

static ampc_trainer *open_sum(const char *setting) {
    return model_open(sum_model, (Setup){"cpu", .defines = {setting}});
}

// Saves and closes one trainer, and resumes in the other.
static ampc_trainer *hand_over(ampc_trainer *from, ampc_trainer *to) {
    CHECK_OK(ampc_save(from, "run"));
    ampc_close(from);
    CHECK_OK(ampc_resume(to, "run"));
    return to;
}

static double next_scale(ampc_trainer *trainer) {
    CHECK_OK(train_on(trainer, 1));
    return next_report(trainer).loss_scale;
}

Test(checkpoint, the_scaler_is_saved_whole_and_yields_to_a_new_setting) {
    const char *dynamic = "loss_scale=dynamic(init=256, interval=4)";
    ampc_trainer *trainer = open_sum(dynamic);
    for (int i = 0; i < 3; i++) {
        CHECK_NEAR(next_scale(trainer), 256, 0);
    }
    trainer = hand_over(trainer, open_sum(dynamic));
    CHECK_NEAR(next_scale(trainer), 256, 0);
    CHECK_NEAR(next_scale(trainer), 512, 0);
    trainer = hand_over(trainer, open_sum("loss_scale=2"));
    CHECK_NEAR(next_scale(trainer), 2, 0);
    trainer = hand_over(trainer, open_sum(dynamic));
    CHECK_NEAR(next_scale(trainer), 256, 0);
    CHECK_NEAR(read_value(trainer, "w", 0), -7, 0);
    ampc_close(trainer);
}

Test(checkpoint, a_window_goes_on_only_under_the_same_settings) {
    ampc_trainer *trainer = open_sum("accumulate=4");
    CHECK(!train_on(trainer, 1) && !train_on(trainer, 2));
    trainer = hand_over(trainer, open_sum("accumulate=4"));
    CHECK(!train_on(trainer, 3) && !train_on(trainer, 4));
    CHECK_NEAR(next_report(trainer).grad_norm, 2.5, 0);
    CHECK_NEAR(read_value(trainer, "w", 0), -2.5, 0);

    ampc_trainer *other =
        model_open(sum_model, (Setup){"cpu", .defines = {"batch=2", "loss_scale=8"}});
    CHECK_FAILS(ampc_resume(other, "run"), AMPC_BAD_FILE, "inside a window");
    CHECK_CONTAINS(ampc_last_error(), "batch was 4 and is 2, accumulate was 4 and is 1");
    CHECK_CONTAINS(ampc_last_error(), "loss_scale was 1 and is 8");
    other = hand_over(trainer, other);
    CHECK_OK(train_on(other, 1));
    CHECK_NEAR(read_value(other, "w", 0), -3.5, 0);
    ampc_close(other);
}

Test(checkpoint, the_place_counts_skipped_windows) {
    ampc_trainer *trainer = open_sum("accumulate=4");
    for (int i = 0; i < 44; i++) {
        CHECK_OK(train_on(trainer, i == 9 ? INFINITY : 1));
    }
    CHECK(!ampc_set_note(trainer, "shard", "\"ampc.checksum\":\"é") &&
          !ampc_set_note(trainer, "gone", "1"));
    CHECK_OK(ampc_set_note(trainer, "gone", NULL));
    CHECK_FAILS(ampc_set_note(trainer, "shard", "\xff"), AMPC_INVALID_ARGUMENT, "UTF-8");
    CHECK_FAILS(ampc_set_note(trainer, "", "1"), AMPC_INVALID_ARGUMENT, "1 to 200 bytes");
    trainer = hand_over(trainer, model_open(sum_model, (Setup){"cpu", .total_steps = 9}));
    ampc_position position = position_of(trainer);
    CHECK(position.micro_batches == 44 && position.window == 11 && position.step == 10);
    CHECK_INTEGER(position.total_steps, 9);
    const char *text;
    CHECK(!ampc_get_note(trainer, "shard", &text) && strcmp(text, "\"ampc.checksum\":\"é") == 0);
    CHECK(!ampc_get_note(trainer, "gone", &text) && !text);
    ampc_close(trainer);
}

Test(checkpoint, master_weights_come_back_exact) {
    ampc_trainer *trainer = open_sum("precision=bf16");
    WRITE(trainer, "w", 1 + 0x1p-12);
    trainer = hand_over(trainer, open_sum("precision=bf16"));
    CHECK_NEAR(read_value(trainer, "w", 0), 1 + 0x1p-12, 0);
    trainer = hand_over(trainer, open_sum("precision=f16"));
    CHECK_NEAR(read_value(trainer, "w", 0), 1 + 0x1p-12, 0);
    ampc_close(trainer);
}

Test(checkpoint, skips_go_on_counting) {
    ampc_trainer *trainer = open_sum("max_skips=3");
    CHECK(!train_on(trainer, 1) && !train_on(trainer, NAN) && !train_on(trainer, NAN));
    trainer = hand_over(trainer, open_sum("max_skips=3"));
    // The error of window 4 comes with the call that closes window 8.
    CHECK_OK(train_on(trainer, NAN));
    CHECK(!train_on(trainer, 1) && !train_on(trainer, 1) && !train_on(trainer, 1));
    CHECK_FAILS(train_on(trainer, 1), AMPC_DIVERGED, "diverged in window 4");
    CHECK_OK(ampc_resume(trainer, "run"));
    CHECK_OK(train_on(trainer, 1));
    CHECK_INTEGER(next_report(trainer).step, 2);
    ampc_close(trainer);
}

#define TAKE_MODEL(first_line)                                            \
    "input id : i32[1]\nparam w = ones([5])\nforward {\n" first_line "\n" \
    "  loss = loss + take(w, id)\n}\n" PLAIN_SGD "train {\n  accumulate = 2\n  lr = 1\n}\n"

Test(checkpoint, a_bad_index_in_the_open_window_is_still_reported) {
    const Setup setup = {"cpu", .defines = {"precision=f32"}};
    ampc_trainer *trainer = model_open(TAKE_MODEL("loss = 0"), setup);
    FEED(trainer, "id", 7);
    CHECK_OK(ampc_train(trainer, 1));
    // Here the check that failed has another number.
    trainer = hand_over(trainer, model_open(TAKE_MODEL("loss = take(ones([9]), id)"), setup));
    FEED(trainer, "id", 1);
    CHECK_OK(ampc_train(trainer, 1));
    CHECK_FAILS(ampc_save(trainer, "later"), AMPC_BAD_INDEX,
                "micro-batch 0: index 7 from input `id`");
    CHECK_CONTAINS(ampc_last_error(), "from 0 to 4");
    CHECK_INTEGER(count_files(), 1);
    CHECK_OK(ampc_save(trainer, "later"));
    CHECK_NEAR(read_value(trainer, "w", 1), 1, 0);
    ampc_close(trainer);
}

Test(checkpoint, another_model_is_refused_with_the_differences) {
    ampc_trainer *trainer =
        model_open(classifier_model, (Setup){"cpu", .defines = {"width=4", "ema=0.5"}});
    CHECK(!ampc_save(trainer, "run") && !ampc_export(trainer, "export"));
    ampc_close(trainer);
    trainer = model_open(full_model, (Setup){"cpu", .defines = {"ema=none"}, .total_steps = 9});
    train_until(trainer, 3);
    CHECK_OK(ampc_save(trainer, "before"));
    CHECK_FAILS(ampc_resume(trainer, "run"), AMPC_BAD_FILE,
                "run: it is a checkpoint of a different");
    CHECK_CONTAINS(ampc_last_error(), "but not in the checkpoint: norm.weight, norm.bias");
    CHECK_CONTAINS(ampc_last_error(), "but not in the model: ampc.ema.fc");
    CHECK_CONTAINS(ampc_last_error(),
                   "fc1.weight (f32[8,8] in the model, F32[4,4] in the checkpoint)");
    CHECK_FAILS(ampc_resume(trainer, "export"), AMPC_BAD_FILE, "export: it is not a checkpoint");
    CHECK_FAILS(ampc_resume(trainer, "nothing"), AMPC_BAD_FILE, "cannot read nothing");
    CHECK_OK(ampc_save(trainer, "after"));
    CHECK(same_files("before", "after"));
    ampc_close(trainer);
}

static void check_refused(ampc_trainer *trainer, const char *bytes, size_t size) {
    // Truncating a file that has contents would make some file systems sync it.
    remove("damaged");
    FILE *stream = fopen("damaged", "wb");
    CHECK(stream && fwrite(bytes, 1, size, stream) == size && fclose(stream) == 0);
    CHECK_FAILS(ampc_resume(trainer, "damaged"), AMPC_BAD_FILE, "damaged: ");
    ampc_weights weights = AMPC_WEIGHTS_INIT;
    weights.paths = (const char *[]){"damaged"};
    weights.path_count = 1;
    CHECK_FAILS(ampc_load_weights(trainer, &weights), AMPC_BAD_FILE, "damaged: ");
}

Test(checkpoint, every_cut_and_every_flipped_bit_is_refused) {
    ampc_trainer *trainer = open_sum(NULL);
    CHECK(!train_on(trainer, 3) && !ampc_save(trainer, "run") && !train_on(trainer, 1));
    Step file = read_file("run");
    unsigned char *bytes = (unsigned char *)file.bytes;
    for (size_t at = 0; at < file.size; at++) {
        check_refused(trainer, file.bytes, at);
        for (int bit = 0; bit < 8; bit++) {
            bytes[at] ^= 1U << bit;
            check_refused(trainer, file.bytes, file.size);
            bytes[at] ^= 1U << bit;
        }
    }
    // With the NUL that follows it.
    check_refused(trainer, file.bytes, file.size + 1);
    CHECK_NEAR(read_value(trainer, "w", 0), -4, 0);
    free(file.bytes);
    ampc_close(trainer);
}

Test(checkpoint, a_full_disk_leaves_the_older_one) {
    ampc_trainer *trainer = model_open(classifier_model, (Setup){"cpu", .defines = {"width=64"}});
    CHECK(!ampc_save(trainer, "run") && !ampc_save(trainer, "copy"));
    Step file = read_file("run");
    train_classifier(trainer, 3);
    struct rlimit usual;
    CHECK(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && getrlimit(RLIMIT_FSIZE, &usual) == 0);
    const rlim_t rooms[] = {0, 100, file.size / 2, file.size - 1};
    for (int i = 0; i < COUNT_OF(rooms); i++) {
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){rooms[i], usual.rlim_max});
        ampc_status status = ampc_save(trainer, "run");
        setrlimit(RLIMIT_FSIZE, &usual);
        CHECK_FAILS(status, AMPC_BAD_FILE, "cannot write run: File too large");
        CHECK(same_files("run", "copy") && count_files() == 2);
    }
    CHECK_OK(ampc_resume(trainer, "run"));
    free(file.bytes);
    ampc_close(trainer);
}

#define FIXTURE SOURCE_DIR "/tests/cli/fixtures/checkpoint1"

// Its run had the windows (1, 3), (1e38, 0) and (2, 2), and then 5 and a factor of 0.5 on lr.
TEST_ON_DEVICES(checkpoint, format_1_opens) {
    Step model = read_file(FIXTURE ".ir");
    ampc_trainer *trainer = model_open(model.bytes, (Setup){device, .defines = {"drop=0"}});
    CHECK_OK(ampc_resume(trainer, FIXTURE "_open.safetensors"));
    ampc_position position = position_of(trainer);
    CHECK(position.micro_batches == 7 && position.seed == 7 && position.total_steps == 100);
    const char *shard;
    CHECK(!ampc_get_note(trainer, "shard", &shard) && strcmp(shard, "17") == 0);
    CHECK_OK(train_on(trainer, 3));
    ampc_report report = next_report(trainer);
    CHECK(report.window == 4 && report.step == 3 && report.loss == -1 && report.metrics[0] == 4);
    CHECK_NEAR(read_value(trainer, "ampc.optimizer.w.momentum_buffer", 0), 5.5, 0);
    CHECK_NEAR(read_value(trainer, "w", 0), -0.9375, 0);
    CHECK_NEAR(read_value(trainer, "ampc.ema.w", 0), -0.34375, 0);
    CHECK_NEAR(read_value(trainer, "seen", 0), 16, 0);
    for (int window = 5; window <= 7; window++) {
        CHECK_OK(train_on(trainer, 1));
        CHECK_NEAR(next_scale(trainer), window < 7 ? 128 : 256, 0);
    }
    free(model.bytes);
    ampc_close(trainer);
}

Test(checkpoint, a_later_format_is_refused_by_number) {
    json_t *metadata = json_pack("{ss}", CHECKPOINT_KEY, "3");
    SafetensorsWriter writer;
    Error error;
    CHECK(safetensors_begin_sealed(&writer, "run", NULL, 0, metadata, &error) &&
          safetensors_commit(&writer, &error));
    json_decref(metadata);
    ampc_trainer *trainer = open_sum(NULL);
    CHECK_FAILS(ampc_resume(trainer, "run"), AMPC_BAD_FILE, "has format 3");
    ampc_close(trainer);
}
