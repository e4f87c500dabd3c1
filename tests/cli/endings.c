// How a run ends: early, without an update, or with an output that fails; and what it may replace.
#include "tests/cli/harness.h"

#include <stdlib.h>

CLI_SUITE(endings);

#define STEP "ampc train step.bin --device cpu --threads 1 --no-shuffle --data five.safetensors "
#define AWAIT_LOG "for i in {1..6000}; do test -s log && break; sleep 0.01; done; "

static void compile_mean(void) {
    run(0, "ampc mean.ir -o step.bin --target cpu");
}

static double windows_in(const char *path) {
    return number_at(parse_json(run(0, "ampc inspect %s --json", path).out), "checkpoint/window");
}

// w goes from 0 to 1, 2, 3 and so on, and is nearest to the goal after window 2.
Test(endings, the_best_is_chosen_by_a_metric_and_exported) {
    write_text("walk.ir", "const batch = 1\ninput x : f32[batch]\nparam w = zeros([1])\n"
                          "forward {\n loss = -w * x\n metric top1_error = abs(w - 2) * x\n"
                          " metric accuracy = -abs(w - 3) * x\n metric reach = w * x\n}\n"
                          "optimizer (p, g, lr) {\n return sgd(p, g, lr)\n}\n"
                          "train {\n precision = f32\n lr = 1\n}\n");
    write_tensors("one", "x F32 [1] 1");
    run(0, "ampc walk.ir -o step.bin --target cpu");
    const char *train = "ampc train step.bin --data one --val one --epochs 9 --log log --overwrite";
    Printed printed = run(0, "%s --best-by top1_error --save-best a/b/best --export c/w", train);
    expect_words(printed.out, "best validation top1_error 0, after window 2");
    expect_words(printed.err, "exporting the best weights, from after window 2");
    expect_text(read_tensor("c/w", "w"), "F32[1] 2");
    expect_words(run(0, "%s --best-by reach:min", train).out, "reach 1, after window 1");
    expect_words(run(0, "%s --best-by reach:max", train).out, "reach 9, after window 9");

    printed =
        run(0, "%s --best-by accuracy --patience 2 --save run --save-every 1 --keep 9", train);
    expect_words(printed.err, "stopping early|2 validations");
    expect_text(log_column("log", "window"), "1 1 2 2 3 3 4 4 5 5");
    run(0,
        "for i in 2 3 4 5; do %s --best-by accuracy --patience 2 --resume run.window-00000$i "
        "--save again && cmp again run || exit 1; done",
        train);
    EXPECT_REFUSALS(
        {"ampc train step.bin --data one --val one --best-by reach", 2, "reach:max|reach:min"},
        {"ampc train step.bin --data one --val one --best-by acc", 1, "no metric `acc`|`accuracy`"},
        {"ampc train step.bin --data one --patience 2 --save d/e/run", 2, "needs --val"});
}

Test(endings, a_run_without_an_update_has_failed) {
    write_tensors("huge", "x F32 [4] 1e38 1e38 1e38 1e38");
    expect_words(run(3, "ampc train mean.ir --data huge -D 'loss_scale=dynamic()' --export w").err,
                 "applied no update|2 windows ended in overflow");
    write_tensors("nan", "x F32 [2] nan 1");
    expect_words(run(3, "ampc train mean.ir --data nan --export w").err,
                 "applied no update|1 window ended in nonfinite_loss");
    run(0, "test ! -e w");
}

Test(endings, divergence_saves_sound_weights_and_spares_a_good_checkpoint) {
    write_tensors("late", "x F32 [10] 1 3 nan 1 nan 1 nan 1 nan 1");
    run(3, "ampc train mean.ir --no-shuffle --data late -D max_skips=3 --save run");
    expect_text(read_tensor("run", "w"), "F32[1] -2");

    // The fourth update makes w so large that no later loss is finite, and the run ends soon after.
    write_tensors("ten", "x F32 [1] 10");
    expect_words(run(3, "ampc train mean.ir --data ten --windows 6 --save big --save-every 3 "
                        "-D 'lr=where(step < 3, 1, 1e37)' --export w")
                     .err,
                 "diverged|window 4|big.diverged");
    expect_text(read_tensor("big", "w"), "F32[1] -30");
    expect_number(windows_in("big.diverged"), 6);
    run(0, "test ! -e w");
}

Test(endings, one_output_costs_no_other) {
    compile_mean();
    expect_words(run(1, STEP "--log /dev/full --save run --export w").err,
                 "error: cannot write /dev/full: No space left");
    expect_text(read_tensor("w", "w"), "F32[1] -10");
    expect_number(windows_in("run"), 3);
    run(0, "rm run; " STEP "--windows 9999 --save run --log /dev/stdout 2>&1 | head -1");
    expect_number(windows_in("run"), 9999);
    run(1, "rm run; " STEP "--val five.safetensors --save run --log log <&- >&- 2>&-");
    expect_text(log_column("log", "window"), "1 2 3 3");
    expect_number(windows_in("run"), 3);

    // The folder of the checkpoint goes while the run lasts.
    expect_words(run(1,
                     "rm log; mkdir spare; TMPDIR=spare " STEP "--windows 99999999 --save gone/run "
                     "--log log & " AWAIT_LOG "rm -r gone; kill $!; wait $!")
                     .err,
                 "cannot write gone/run|saved elsewhere|--resume spare/ampc-");
    run(0, "test $(wc -l <log) -gt 0");
    expect_number(windows_in("spare/*"), strtod(run(0, "wc -l <log").out, NULL));
}

Test(endings, nothing_is_replaced_unasked) {
    compile_mean();
    const char *job = STEP "--val five.safetensors --save 'my $run' --save-best best --log log";
    expect_words(run(0, "%s --resume './my $run'", job).err, "does not exist yet");
    run(0, "chmod 640 my*; %s --resume 'my $run' --epochs 2", job);
    expect_text(run(0, "stat -c %%a my*").out, "640\n");
    expect_number(windows_in("my*"), 6);
    write_tensors("other", "x F32 [5] 1 2 3 4 6");
    write_tensors("wider", "x F64 [5] 1 2 3 4 5");
    EXPECT_REFUSALS({job, 1, "--overwrite|--resume 'my $run'"},
                    {STEP "--val other --save-best best", 1, "--save-best would replace best"},
                    {STEP "--resume missing --save new", 1, "missing"},
                    {"ampc train step.bin --no-shuffle --data other --resume best", 1,
                     "other data for `x`|--accept-changes"});
    run(0, "ampc train step.bin --no-shuffle --data wider --resume best --epochs 3");
    run(0,
        "ampc train step.bin --no-shuffle --data other --resume best --epochs 3 --accept-changes");
    run(0, "%s --overwrite", job);
    expect_number(windows_in("my*"), 3);
}

Test(endings, two_live_runs_share_no_output) {
    compile_mean();
    Printed printed =
        run(137, "ln -s log link; " STEP "--windows 99999999 --log log --save run & " AWAIT_LOG STEP
                 "--log link; " STEP "--export ./run; kill -KILL $!; wait $!");
    expect_words(printed.err, "another run is writing link|another run is writing ./run");
    run(0, STEP "--log log --save run && test -z \"$(ls -A | grep lock)\"");
}

Test(endings, fit_leaves_a_batch_norm_its_rows) {
    write_text("norm.ir",
               "const batch = 8\ninput x : f32[batch, 4096]\n"
               "forward {\n loss = batch_norm@norm(x) ** 2\n}\n"
               "optimizer (p, g, lr) {\n return sgd(p, g, lr)\n}\ntrain {\n lr = 1\n}\n");
    EXPECT_REFUSALS(
        {"ampc inspect norm.ir --fit 1K --target cpu", 1, "with batch = 8|rows interact"});
}

Test(endings, a_depfile_reaches_make_whatever_the_names) {
    run(0, "for name in lr=0.1 'a|b' 50%% 'a[1]' 'a b#$c' 'a*' 'a&'; do cp mean.ir \"$name\"; "
           "echo \"import \\\"$name\\\"\" >top.ir; "
           "ampc top.ir --emit ir -o out --depfile out.d || exit 1; "
           "printf 'out:\\n\\ttouch out\\n-include out.d\\n' >Makefile; make -q || exit 2; "
           "touch -d tomorrow \"$name\"; make -q; (($? == 1)) || exit 3; "
           "rm \"$name\"; make -q; (($? == 1)) || exit 4; done");
    run(0, "cp mean.ir 'a;b=c'");
    EXPECT_REFUSALS({"ampc 'a;b=c' --emit ir -o new --depfile new.d", 1, "semicolon"});
    expect_text(run(0, "ampc 'a;b=c' --emit ir -o new --depfile d --depfile-for ninja; cat d").out,
                "new: a;b=c\n");
}
