// Index arithmetic, to which all layout ops reduce: a constant plus constant multiples of terms.
// Expressions are simplified as they are made and interned, so equal forms have equal ids.
#pragma once

#include "base/table.h"
#include "base/text.h"

#include <stdbool.h>

typedef int32_t IndexId;

// A kernel's loop variables.
typedef enum {
    LOOP_ROW,
    LOOP_COLUMN,
    LOOP_SERIAL,
} Loop;

// Sets of loops, for saying what a value depends on.
enum {
    ON_ROW = 1 << LOOP_ROW,
    ON_COLUMN = 1 << LOOP_COLUMN,
    ON_SERIAL = 1 << LOOP_SERIAL
};

typedef enum {
    TERM_LOOP,      // The Loop `operand`, in 0..size.
    TERM_QUOTIENT,  // The index `operand` / size. The dividend is not negative.
    TERM_REMAINDER, // The index `operand` % size, likewise.
    TERM_GUARDED,   // The index `operand`, which is in 0..size wherever the enclosing guard holds.
                  // Where it fails, an index with this term means nothing and must not be read at.
    TERM_VALUE, // The kernel's i32 value `operand`, which is in 0..size.
} TermKind;

typedef struct {
    TermKind kind;
    int32_t operand;
    int64_t size;
    int64_t coefficient;
} Term;

typedef struct {
    int64_t constant;
    int32_t term_count;
    const Term *terms;
    int64_t min, max; // Inclusive.
    unsigned depends;
    bool is_guarded; // Whether it has a guarded term, at any depth.
} Index;

// Starts as {.arena = arena}.
typedef struct {
    Arena *arena;
    ARRAY(Index) all;
    Table interned;
    Ids value_depends; // By kernel value, for those that are terms.
} Indices;

// Valid until the next index is made.
const Index *index_at(const Indices *indices, IndexId id);

IndexId index_constant(Indices *indices, int64_t constant);
IndexId index_loop(Indices *indices, Loop loop, int64_t extent);
IndexId index_value(Indices *indices, int32_t value, unsigned depends, int64_t extent);
IndexId index_guarded(Indices *indices, IndexId a, int64_t extent);
// a * factor + b
IndexId index_multiply_add(Indices *indices, IndexId a, int64_t factor, IndexId b);
IndexId index_offset(Indices *indices, IndexId a, int64_t constant);
// These two round down, and the divisor is positive.
IndexId index_quotient(Indices *indices, IndexId a, int64_t divisor);
IndexId index_remainder(Indices *indices, IndexId a, int64_t divisor);

// Whether the index is `stride` times the loop variable plus a part that does not depend on it.
bool index_stride(const Indices *indices, IndexId id, Loop loop, int64_t *stride);
// Whether the index goes up by 1 with the loop variable, within aligned runs of some length. It
// makes `*run` a divisor of that length too; 0 stands for one run of any length.
bool index_runs_on(const Indices *indices, IndexId id, Loop loop, int64_t *run);
// Within aligned runs of this many columns, no division in the index steps; 0 if none ever does.
// It is a guide to speed, and holds only where the dividends begin at multiples of it.
int64_t index_column_period(const Indices *indices, IndexId id);
// A number that divides the index wherever the column is a multiple of `lanes`; 0 if it is always
// 0.
int64_t index_alignment(const Indices *indices, IndexId id, int64_t lanes);

void index_print(const Indices *indices, IndexId id, Text *text);
