// Runs shell commands in a folder of each test's own, with build/ampc on the PATH and no real GPU.
//
// The folder starts with mean.ir, whose gradient is the mean of its input `x`, and with
// five.safetensors, in which `x` is 1, 2, 3, 4, 5.
#pragma once

#include "base/integer.h"

#include <criterion/criterion.h>
#include <jansson.h>

void enter_folder(void);
void leave_folder(void);

#define CLI_SUITE(name) TestSuite(name, .init = enter_folder, .fini = leave_folder, .timeout = 300)

// Strings and JSON values live until the test ends.
typedef struct {
    const char *out, *err;
} Printed;

// Fails the test unless the command exits with this status.
__attribute__((format(printf, 2, 3))) Printed run(int status, const char *format, ...);
// Gives what a command, which must succeed and print little, wrote to a terminal.
const char *run_on_terminal(const char *command);

typedef struct {
    const char *command;
    int status;
    const char *words; // Standard error must hold each of these, which '|' separates.
} Refusal;

// Each command must also print no result, and leave the folder's files as they were.
void expect_refusals(const Refusal *refusals, int count);
#define EXPECT_REFUSALS(...) \
    expect_refusals((const Refusal[]){__VA_ARGS__}, COUNT_OF(((const Refusal[]){__VA_ARGS__})))

// Takes `words` as in a Refusal.
void expect_words(const char *text, const char *words);
void expect_no_word(const char *text, const char *word);
void expect_text(const char *text, const char *expected);
// Within 1e-6, relative.
void expect_number(double value, double expected);

void write_bytes(const char *path, const void *data, size_t size);
void write_text(const char *path, const char *text);
// Each tensor is written as "x F32 [2,2] 1 2 3 4", and ';' separates them.
void write_tensors(const char *path, const char *tensors);
// One tensor, as "F32[2,2] 1 2 3 4".
const char *read_tensor(const char *path, const char *name);

json_t *parse_json(const char *text);
// Follows a path such as "targets/cpu/memory_bytes", which must lead to a value.
json_t *json_at(json_t *value, const char *path);
double number_at(json_t *value, const char *path);
// One field of every record of a log, as "1 2 null".
const char *log_column(const char *path, const char *field);
