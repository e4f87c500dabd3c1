// bench/compare.py, as far as it goes without the peers, which -S hides from Python.
#include "tests/cli/harness.h"

CLI_SUITE(compare);

Test(compare, missing_peers_are_skipped_aloud) {
    if (*run(0, "python3 -c 'import sys; assert sys.version_info >= (3, 10)' || echo no").out) {
        cr_skip_test("Python 3.10 was not found");
    }
    Printed printed = run(0, "python3 -BS %s --ampc %s --workloads tiny --rounds 1",
                          SOURCE_DIR "/bench/compare.py", BUILD_DIR "/ampc");
    expect_words(printed.err, "SKIP  PyTorch eager|SKIP  torch.compile|SKIP  JAX");
    expect_words(printed.out, "ampc --no-fuse|tiny");
    expect_no_word(printed.out, "Fastest peer");
    json_t *tiny = json_at(parse_json(run(0, "cat comparison.json").out), "workloads/tiny");
    cr_expect(number_at(tiny, "contenders/fused/median_ms") > 0);
    expect_number(number_at(tiny, "flops"), 2 * 128 * (2 * 64 * 64 + 3 * 64 * 64 + 3 * 64 * 10));
    expect_words(run(0, "cat comparison.svg").out, ">tiny<|</svg>");
}
