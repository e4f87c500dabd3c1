// What libFuzzer and the replay test feed bytes to. A target returns whether it accepted them, and
// aborts where a refusal has no message or a result contradicts itself.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A model or lowered text, through the passes and into a plan. No import is read from disk.
bool fuzz_program(const uint8_t *data, size_t size);
// A step.bin or a checkpoint, whose checksum is put right first, or a data file of any format.
// The machine code of a step.bin never runs.
bool fuzz_file(const uint8_t *data, size_t size);
