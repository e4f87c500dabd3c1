// Compiling, and recompiling from the source that a step.bin holds.
#include "tests/cli/harness.h"

#include "base/file.h"
#include "runtime/step_format.h"

#include <stdlib.h>
#include <zlib.h>

CLI_SUITE(compile);

#define FIXTURES SOURCE_DIR "/tests/cli/fixtures"

// Makes a step.bin look as if another release had written it: its plan means nothing to this one.
static void copy_as_version(const char *from, const char *to, uint32_t version) {
    char *data;
    size_t size;
    Error error;
    cr_assert(file_read(from, 1 << 26, &data, &size, &error), "%s", error.message);
    for (size_t at = sizeof(StepHeader); at < size;) {
        StepSection *section = (StepSection *)(data + at);
        section->tag += section->tag == SECTION_SOURCE ? 0 : 1000;
        at += sizeof *section + (size_t)round_up((int64_t)section->size, 8);
    }
    StepHeader *header = (StepHeader *)data;
    header->version = version;
    header->checksum =
        (uint32_t)crc32_z(0, (Bytef *)&header->version, size - offsetof(StepHeader, version));
    write_bytes(to, data, size);
    free(data);
}

Test(compile, emits_each_form) {
    expect_words(run(0, "ampc mean.ir --emit ir -D loss_scale=8").out, "micro|close|unscale");
    expect_no_word(run(0, "ampc mean.ir --emit ir -D loss_scale=8 --after expand").out, "unscale");
    expect_words(run(0, "ampc mean.ir --emit llvm --target cpu").out, "x86_64|define ");
    expect_text(run(0, "ampc mean.ir --emit ptx -o mean.ptx").out, "");
    expect_words(run(0, "cat mean.ptx").out, ".target sm_|.entry");
}

Test(compile, depfile_names_the_imports) {
    run(0, "mv mean.ir 'a #$.ir' && cp 'a #$.ir' 'b\\c.ir'");
    write_text("top.ir", "import \"a #$.ir\"\n");
    expect_text(run(0, "ampc top.ir --emit ir -o out --depfile out.d && cat out.d").out,
                "out: a\\ \\#$$.ir top.ir\na\\ \\#$$.ir:\n");
    EXPECT_REFUSALS({"ampc top.ir --emit ir --depfile new.d", 2, "--depfile needs -o"},
                    {"ampc top.ir --emit ir -o new --depfile 'a #$.ir'", 1, "would overwrite"},
                    {"ampc 'b\\c.ir' --emit ir -o new --depfile new.d", 1, "backslash"});
}

Test(compile, lowered_text_trains_like_its_model) {
    run(0, "ampc mean.ir --emit ir -o lowered.ir && ampc lowered.ir -o a.bin --target cpu");
    run(0, "ampc a.bin -o b.bin --no-fuse");
    run(0, "ampc train b.bin --data five.safetensors --no-shuffle --export w");
    expect_text(read_tensor("w", "w"), "F32[1] -10");
}

Test(compile, bad_programs) {
    write_text("typo.ir",
               "const batch = 2\ninput x : f32[batch]\nforward {\n  loss = rleu(x)\n}\n");
    run(0, "ampc mean.ir -o a.bin --target cpu && head -c 200 a.bin >cut.bin && : >empty.bin");
    run(0, "cp a.bin changed.bin && printf '#' | dd of=changed.bin bs=1 seek=80 conv=notrunc");
    EXPECT_REFUSALS({"ampc typo.ir -o b.bin", 1, "typo.ir:4:10: error: |loss = rleu(x)|^|relu"},
                    {"ampc nothing.ir -o b.bin", 1, "cannot read nothing.ir: No such file"},
                    {"ampc . -o b.bin", 1, "Is a directory"},
                    {"ampc mean.ir -o b.bin -D bacth=1", 1, "bacth"},
                    {"ampc mean.ir -o b.bin --cpu abacus", 1, "abacus"},
                    {"ampc mean.ir --emit ir --after fsue", 1, "fsue|fuse"},
                    {"ampc five.safetensors -o b.bin", 1, "not a step.bin or a model"},
                    {"ampc inspect empty.bin", 1, "empty.bin: it is empty"},
                    {"ampc inspect cut.bin", 1, "cut.bin: the file is damaged"},
                    {"ampc changed.bin -o b.bin", 1, "changed.bin|checksum"},
                    {"ampc train changed.bin --data five.safetensors", 1, "changed.bin|checksum"});
}

Test(compile, recompiling_needs_no_other_file) {
    run(0, "mkdir -p model/parts && mv mean.ir model/parts");
    write_text("model/top.ir", "import \"parts/mean.ir\"\n");
    run(0, "ampc model/top.ir -o a.bin -D lr=2 --target cpu --no-fuse");
    run(0, "cd model && ampc top.ir -o ../b.bin -D lr=2 -D lr=3 --target cpu --no-fuse");
    run(0, "rm -r model && ampc a.bin -o same.bin && cmp a.bin same.bin");
    run(0, "ampc a.bin -o c.bin -D lr=3 && cmp b.bin c.bin");
    run(0, "ampc a.bin -o d.bin --target cuda");
    json_t *targets = json_at(parse_json(run(0, "ampc inspect d.bin --json").out), "targets");
    cr_expect(json_object_get(targets, "cuda") && !json_object_get(targets, "cpu"));
}

Test(compile, a_target_may_name_one_gpu) {
    run(0, "ampc mean.ir -o a.bin --target sm_80 && ampc a.bin -o b.bin && cmp a.bin b.bin");
    const char *targets = run(0, "ampc inspect b.bin").out;
    expect_words(targets, "sm_80");
    expect_no_word(targets, "x86");
    expect_words(run(0, "ampc inspect b.bin --target cpu,cuda").out, "x86|sm_75");
    write_text("brain.ir", "input x : bf16[2]\nforward {\n output y = x + x\n}\n");
    EXPECT_REFUSALS({"ampc brain.ir -o c.bin --target sm_75", 1, "bf16|needs sm_80"},
                    {"ampc mean.ir -o c.bin --target sm_90", 2, "--target takes"});
}

Test(compile, options_apply_to_a_step_too) {
    run(0, "ampc mean.ir -o a.bin --target cpu");
    const char *train = "ampc train a.bin --data five.safetensors --log log";
    expect_no_word(run(0, "%s", train).err, "recompiling");
    expect_words(run(0, "%s -D lr=0.5", train).err, "recompiling a.bin");
    expect_text(log_column("log", "lr"), "0.5 0.5 0.5");
    expect_words(run(0, "ampc inspect a.bin --no-fuse").out, "unfused");
}

Test(compile, another_version_is_recompiled) {
    run(0, "ampc mean.ir -o a.bin -D lr=2 --target cpu && rm mean.ir");
    copy_as_version("a.bin", "other.bin", STEP_VERSION + 7);
    run(0, "ampc other.bin -o b.bin && cmp a.bin b.bin");
    const char *commands[] = {
        "train other.bin --data five.safetensors --no-shuffle --export w",
        "eval other.bin --data five.safetensors",
        "inspect other.bin",
        "bench other.bin -D lr=0",
    };
    for (int i = 0; i < COUNT_OF(commands); i++) {
        expect_words(run(0, "ampc %s", commands[i]).err, "plan version|ampc other.bin -o new.bin");
    }
    expect_text(read_tensor("w", "w"), "F32[1] -20");
}

// format1.bin was written by release 0.1.0, and is never made again:
//   ampc format1.ir -o format1.bin -D rate=0.25
// Its windows have the gradients 2.5 and 5, so the rule of halving.ir gives 1, -0.125, -1.3125.
Test(compile, the_first_format_still_trains) {
    run(0, "cp " FIXTURES "/format1.bin . && ampc format1.bin -o new.bin");
    const char *programs[] = {"format1.bin", "new.bin", FIXTURES "/format1.ir -D rate=0.25"};
    for (int i = 0; i < COUNT_OF(programs); i++) {
        run(0, "ampc train %s --data five.safetensors --no-shuffle --log log --export w",
            programs[i]);
        expect_text(log_column("log", "loss"), "2.5 -0.625");
        expect_text(read_tensor("w", "w"), "F32[1,1] -1.3125");
    }
}
