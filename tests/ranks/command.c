// ampc train and ampc eval under mpirun. mean.ir's gradient is the mean of `x`, and its lr is 1.
#include "tests/ranks/launch.h"

#include <stdlib.h>
#include <string.h>

RANKS_SUITE(command);

#define TRAIN "ampc train step.bin --device $DEVICE "
#define FIVE "--data five.safetensors "

static void compile(const char *model, const char *options) {
    run(0, "ampc %s --target $DEVICE -o step.bin %s", model, options);
}

static void write_labelled(const char *path, const char *labels) {
    char text[512];
    snprintf(text, sizeof text,
             "x F32 [7,4] 1 0 0 1 0 1 1 0 2 1 0 0 0 0 1 2 1 1 1 1 2 0 2 0 0 2 0 1;"
             "k F32 [7] 1 1 1 1 1 1 1;label I32 [7] %s",
             labels);
    write_tensors(path, text);
}

TEST_ON_DEVICES(command, uneven_ranks_do_not_hang_and_only_the_first_prints) {
    write_tensors("ones.safetensors", "x F32 [5] 1 1 1 1 1");
    compile("mean.ir", "-D batch=1 -D lr=0.1");
    Printed printed = run(0, "$RANKS 2 " TRAIN "--data ones.safetensors --val five.safetensors "
                             "--log log --export w --save s --keep 1 --save-best best");
    expect_text(read_tensor("w", "w"), "F32[1] -0.3");
    expect_text(log_column("log", "loss"), "0 -0.1 -0.2 -0.9");
    expect_once(printed.out, "trained 3 windows");
    expect_once(printed.err, "validation loss");
    run(0, "cmp s s.window-000003 && test -s best");
}

Test(command, open_mpi_serves_as_mpich_does) {
    compile("mean.ir", "-D batch=1");
    const char *train = "$RANKS 2 " TRAIN FIVE "--export";
    run(0, "%s by_mpich", train);
    use_open_mpi();
    expect_once(run(0, "%s by_open_mpi", train).out, "trained 3 windows");
    run(0, "cmp by_mpich by_open_mpi");
    expect_once(run(1, "$RANKS 1 " TRAIN FIVE ": -n 1 " TRAIN "--data absent").err,
                "error: rank 1: cannot read absent");
}

Test(command, weights_and_padding_count_as_on_one_rank) {
    write_text("tokens.ir", "const batch = 1\ninput x : f32[batch, 3]\ninput m : f32[batch, 3]\n"
                            "param w = zeros([1])\nforward {\n  loss = w * x, m\n}\n"
                            "optimizer (p, g, lr) {\n  return sgd(p, g, lr)\n}\n"
                            "train {\n  precision = f32\n  lr = 1\n}\n");
    write_tensors("tokens", "x F32 [2,3] 4 9 9 0 0 0;m F32 [2,3] 1 0 0 1 1 1");
    run(0, "$RANKS 2 ampc train tokens.ir --data tokens --export w");
    expect_text(read_tensor("w", "w"), "F32[1] -1");

    write_tensors("three", "x F32 [3] 0 0 1");
    json_t *result = parse_json(run(0, "$RANKS 2 ampc eval mean.ir --data three --json").out);
    expect_number(number_at(result, "metrics/seen"), 1.0 / 3);
    expect_number(number_at(result, "rows"), 3);
}

Test(command, evaluation_gathers_the_outputs_and_names_a_bad_row) {
    compile("model.ir", "");
    write_labelled("data", "0 1 2 0 1 2 0");
    Printed alone = run(0, "ampc eval step.bin --data data --outputs alone");
    Printed together = run(0, "$RANKS 3 ampc eval step.bin --data data --outputs together");
    expect_text(together.out, alone.out);
    run(0, "cmp alone together");

    // Rank 0 meets one too, but later.
    write_labelled("bad", "0 1 2 5 6 2 0");
    const char *commands[] = {"eval step.bin --outputs out", "eval step.bin",
                              "train step.bin --no-shuffle"};
    for (int i = 0; i < COUNT_OF(commands); i++) {
        const char *err = run(1, "$RANKS 2 ampc %s --data bad", commands[i]).err;
        expect_once(err, "index 5 from input `label`");
        expect_words(err, "row 3 of the data");
    }
}

Test(command, evaluation_draws_as_on_one_rank) {
    write_text("noise.ir", "const batch = 2\ninput x : f32[batch]\n"
                           "forward {\n  output y = x + uniform([batch])\n}\n");
    run(0, "ampc eval noise.ir " FIVE "--outputs alone && "
           "$RANKS 2 ampc eval noise.ir " FIVE "--outputs together && cmp alone together");
}

// The second window has one row in all, which no rank can know.
Test(command, a_synchronised_norm_keeps_its_statistics_from_a_single_value) {
    run(0,
        "sed -i 's/loss = .*/loss = w * batch_norm(x[:, none], momentum=1, sync=true)/' mean.ir");
    write_tensors("three", "x F32 [3] 1 3 9");
    run(0, "$RANKS 2 ampc train mean.ir -D batch=1 --data three --no-shuffle --export w");
    expect_text(read_tensor("w", "running_mean"), "F32[1] 2");
    expect_text(read_tensor("w", "running_var"), "F32[1] 2");
}

Test(command, sharded_optimizer_state_must_stay_finite) {
    run(0, "sed -i 's/return sgd.*/state s = zeros(shape(p))\\n s <- exp(99 * g)\\n return p/' "
           "mean.ir");
    expect_once(run(3, "$RANKS 2 ampc train mean.ir " FIVE "-D optimizer_shards=2").err,
                "or its optimizer state");
}

// Each window has six micro-batches, however they are spread.
Test(command, a_checkpoint_resumes_on_any_number_of_ranks) {
    write_labelled("data", "0 1 2 0 1 2 0");
    run(0, "for ranks in 1 2 3; do ampc model.ir --target cpu -o $ranks.bin -D batch=1 "
           "-D accumulate=$((6 / ranks)) -D optimizer_shards=$ranks || exit; done");
    run(0, "ampc train 1.bin --data data --windows 7 --log alone.log");
    const int ranks[] = {2, 3, 1, 2};
    for (int i = 0; i < COUNT_OF(ranks); i++) {
        run(0,
            "$RANKS %d ampc train %d.bin --data data --windows %d --save s --log together.log %s",
            ranks[i], ranks[i], 2 * i + 1, i ? "--resume s" : "");
    }
    for (int window = 0; window < 7; window++) {
        json_t *alone = parse_json(run(0, "sed -n %dp alone.log", window + 1).out);
        json_t *together = parse_json(run(0, "sed -n %dp together.log", window + 1).out);
        expect_number(number_at(together, "loss"), number_at(alone, "loss"));
        expect_number(number_at(together, "epoch"), number_at(alone, "epoch"));
    }
}

Test(command, ranks_that_differ_are_refused_once) {
    compile("mean.ir", "");
    write_tensors("four", "x F32 [4] 1 2 3 4");
    write_tensors("w1", "w F32 [1] 1");
    write_tensors("w2", "w F32 [1] 2");
    static const struct {
        const char *first, *second;
        int status;
        const char *words;
    } cases[] = {
        {FIVE, "--data four", 1, "the rows of --data: rank 0 has 5, and rank 1 has 4"},
        {FIVE, FIVE "-D lr=2", 1, "differ in their model or its compile options"},
        {FIVE, FIVE "--epochs 2", 1, "differ in --epochs: rank 0 has none, and rank 1 has 2"},
        {FIVE "--weights w1", FIVE "--weights w2", 1, "the ranks differ in w: "},
        {FIVE "--log log", "--data absent", 1, "error: rank 1: cannot read absent"},
        {"--data absent", "--data absent", 1, "error: cannot read absent"},
        {FIVE, "--colour", 2, "rank 1: unknown option"},
        {FIVE "--log /dev/null/log", FIVE, 1, "cannot write /dev/null/log"},
        {FIVE "-D optimizer_shards=3", FIVE "-D optimizer_shards=3", 1, "compiled for 3 ranks"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Printed printed = run(cases[i].status, "$RANKS 1 " TRAIN "%s : -n 1 " TRAIN "%s",
                              cases[i].first, cases[i].second);
        expect_once(printed.err, cases[i].words);
        expect_text(printed.out, "");
    }
    run(1, "test -e log");
}

Test(command, an_input_of_the_update_must_be_the_same_on_all_ranks) {
    run(0, "sed -i 's/lr = 1/lr = rate/; 1i input rate : f32[]' mean.ir");
    compile("mean.ir", "");
    write_tensors("slow", "rate F32 [] 1");
    write_tensors("fast", "rate F32 [] 2");
    expect_once(run(1, "$RANKS 1 " TRAIN FIVE "--data slow : -n 1 " TRAIN FIVE "--data fast").err,
                "the ranks differ in rate");
}

Test(command, a_launcher_or_a_library_that_does_not_fit_is_refused) {
    compile("mean.ir", "");
    EXPECT_REFUSALS({"PMI_SIZE=2 " TRAIN FIVE "--export w", 1,
                     "one of 2 processes (PMI_SIZE)|MPI sees 1|mpirun.openmpi|mpirun.mpich"},
                    {"ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD=" OTHER_MPI
                     " PMI_SIZE=2 " TRAIN FIVE,
                     1, "MPI is `Other MPI 1.0`|needs Open MPI, MPICH"});
    expect_no_word(run(0, "LD_DEBUG=files SLURM_NTASKS=2 " TRAIN FIVE).err, "libmpi");
}

Test(command, divergence_is_diagnosed_once) {
    write_text("model.ir", "const batch = 1\ninput x : f32[batch]\nparam w = ones([2])\n"
                           "forward {\n  loss = sqrt(x * sum(w))\n}\n"
                           "optimizer (p, g, lr) {\n  return adam(p, g, lr)\n}\n"
                           "train {\n  lr = 0.01\n  max_skips = 2\n  optimizer_shards = 2\n}\n");
    write_tensors("x", "x F32 [2] 1 -1");
    const char *err = run(3, "$RANKS 2 ampc train model.ir --data x --epochs 20").err;
    expect_once(err, "training diverged in window 2");
    expect_once(err, "comes from a `sqrt`");
}

Test(command, a_spoiled_parameter_is_diagnosed_by_one_rank) {
    run(0, "sed -i 's/return sgd.*/return p - g + 0 * log(p + 4)/' mean.ir");
    const char *err = run(3, "$RANKS 2 ampc train mean.ir " FIVE "--no-shuffle --epochs 9").err;
    expect_once(err, "training diverged in window 3");
    expect_once(err, "comes from a `log`");
}

// Starts an endless run, and sends a signal to one rank alone once it is under way.
static Printed signal_rank(int status, int ranks, int victim, const char *signal,
                           const char *options) {
    write_text("rank", "echo $$ >pid.$PMI_RANK$OMPI_COMM_WORLD_RANK; exec \"$@\"");
    return run(status,
               "$RANKS %d bash rank " TRAIN "--windows 1000000000 --log log --save s %s & "
               "while kill -0 $! && ! test -s log; do sleep 0.01; done; "
               "kill -%s $(cat pid.%d); wait $!",
               ranks, options, signal, victim);
}

// A rank whose launcher has gone may stay a zombie.
static void expect_ended(int rank) {
    run(0,
        "for i in {1..1000}; do grep -qs '^State:.[^Z]' /proc/$(cat pid.%d)/status || exit 0; "
        "sleep 0.01; done; exit 1",
        rank);
}

TEST_ON_DEVICES(command, an_interrupt_on_one_rank_stops_and_saves_all) {
    compile("mean.ir", "");
    expect_once(signal_rank(128 + 15, 2, 1, "TERM", FIVE).err, "and saved");
    char windows[32];
    snprintf(windows, sizeof windows, "I64[] %g", strtod(run(0, "wc -l <log").out, NULL));
    expect_text(read_tensor("s", "ampc.window"), windows);
}

Test(command, a_killed_rank_ends_all) {
    compile("mean.ir", "");
    expect_words(signal_rank(9, 2, 1, "KILL", FIVE).out, "Killed");
    expect_ended(0);
}

// The model has dropout and forward state, and an epoch's last window is short.
static const char *check_stall(int ranks, int victim, const char *settings) {
    write_labelled("data", "0 1 2 0 1 2 0");
    compile("model.ir", settings);
    char words[64];
    snprintf(words, sizeof words, "error: rank %d has stalled: the others have waited", victim);
    const char *err = signal_rank(1, ranks, victim, "STOP", "--data data --stall-limit 3").err;
    expect_once(err, words);
    for (int rank = 0; rank < ranks; rank++) {
        expect_ended(rank);
    }
    return err;
}

static long saved_windows(const char *path) {
    return strtol(read_tensor(path, "ampc.window") + strlen("I64[]"), NULL, 10);
}

static void check_resumes_exactly(int ranks, const char *path) {
    long windows = saved_windows(path) + 2;
    const char *train = TRAIN "--data data --windows";
    run(0, "$RANKS %d %s %ld --resume %s --save resumed", ranks, train, windows, path);
    run(0, "$RANKS %d %s %ld --save whole && cmp resumed whole", ranks, train, windows);
}

// A simulated GPU stops with its rank, which nearly always leaves the other's waiting.
TEST_ON_DEVICES(command, a_rank_that_stalls_is_named_and_another_saves) {
    const char *err = check_stall(2, 1, "-D batch=1 -D accumulate=2");
    const char *device = getenv("DEVICE");
    bool was_busy = device && strcmp(device, "cuda") == 0 && strstr(err, "so it is in s.stalled");
    expect_once(err, was_busy ? "s is left alone" : "and saved");
    check_resumes_exactly(2, was_busy ? "s.stalled" : "s");
}

Test(command, so_is_the_first_under_open_mpi) {
    use_open_mpi();
    expect_once(check_stall(3, 0, "-D batch=1"), "and saved");
    check_resumes_exactly(3, "s");
}

Test(command, a_stall_leaves_the_weights_of_a_sharded_run) {
    expect_once(check_stall(2, 1, "-D optimizer_shards=2"), "--weights s.stalled");
    run(1, "test -e s");
    run(0, "$RANKS 2 " TRAIN "--data data --weights s.stalled");
}

// The last element is rank 1's, and the first window takes it to -4.
Test(command, a_bad_index_in_one_share_of_the_update_stops_all) {
    run(0, "sed -i 's/zeros(.1.)/zeros([64])/; s/w \\* x/w[63] * x/; "
           "s/return sgd.*/return p - g * take(ones([4]), cast(-p, i32))/' mean.ir");
    write_tensors("fours", "x F32 [8] 4 4 4 4 4 4 4 4");
    expect_once(
        run(1, "$RANKS 2 ampc train mean.ir -D optimizer_shards=2 --data fours --save s").err,
        "window 2 was skipped: in its update: an index is out of range");
    expect_text(read_tensor("s", "ampc.step"), "I32[] 1");
}

Test(command, ranks_share_the_cores_that_they_may_use) {
    compile("mean.ir", "");
    const char *train = "ampc train step.bin " FIVE "2>&1 | grep -o '[0-9]* thread'";
    long alone = strtol(run(0, "%s", train).out, NULL, 10);
    long shared = strtol(run(0, "$RANKS 2 %s", train).out, NULL, 10);
    cr_expect(alone >= 1 && shared == max_of(alone / 2, 1));
}
