// What an expression gives: something known at compile time, or a tensor, which is a node of the
// region being built.
#pragma once

#include "ir/program.h"

typedef struct Expander Expander;

typedef enum {
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_STRING,
    VALUE_TYPE,
    VALUE_LIST,
    VALUE_LOSS_SCALE,
    VALUE_CLIP,
    VALUE_TENSOR,
} ValueKind;

// Values never change, so they share what they point to.
typedef struct {
    ValueKind kind;
    union {
        int64_t integer; // Also of a bool: 0 or 1.
        double real;
        const char *string;
        DType dtype;
        const struct List *list;
        const LossScale *loss_scale;
        const Clip *clip;
        NodeId node;
        const char
            *lacks_return; // Of none: the function that gave it for want of a result, or NULL.
    };
} Value;

typedef struct List {
    const Value *items;
    int32_t count;
    int32_t total, depth; // With the lists within. They bound the cost of a walk.
} List;

Value none_value(void);
Value bool_value(bool truth);
Value integer_value(int64_t integer);
Value real_value(double real);
Value tensor_value(NodeId node);
Value string_value(Expander *expander, const char *string);
// Keeps the items, which must lie in the arena.
Value list_value(Expander *expander, const Value *items, int64_t count);
// Room for the items of a list.
Value *new_items(Expander *expander, int64_t count);

// A compile-time bool, integer or real.
bool is_number(Value value);
// A number or a tensor.
bool is_numeric(Value value);
double number_as_real(Value value);
// The type that a numeric value has as a tensor.
Type value_type(Expander *expander, Value value);

// As `{EXPR}` inserts it.
const char *value_text(Expander *expander, Value value);
// For messages: "the integer 3", "a tensor f32[8,20]".
const char *describe_value(Expander *expander, Value value);

// These fail with "WHAT must be ..., not ...".
_Noreturn void refuse_value(Expander *expander, Value value, const char *what, const char *wanted);
bool expect_bool(Expander *expander, Value value, const char *what);
int64_t expect_integer(Expander *expander, Value value, const char *what);
int64_t expect_within(Expander *expander, Value value, const char *what, int64_t least,
                      int64_t most);
double expect_real(Expander *expander, Value value, const char *what);
const char *expect_string(Expander *expander, Value value, const char *what);
DType expect_dtype(Expander *expander, Value value, const char *what);
const List *expect_list(Expander *expander, Value value, const char *what);
// f16, bf16 or f32.
DType expect_precision(Expander *expander, Value value);
// Counts a negative axis from the end.
int expect_axis(Expander *expander, Value value, Type of);
// A list of sizes, as an f32 type within the limits. With `elements` above 0, one size may be -1.
Type expect_shape(Expander *expander, Value value, int64_t elements);
