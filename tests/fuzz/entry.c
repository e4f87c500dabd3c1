// libFuzzer's way into a target.
#include "tests/fuzz/targets.h"

#ifndef TARGET
#define TARGET fuzz_program
#endif

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    TARGET(data, size);
    return 0;
}
