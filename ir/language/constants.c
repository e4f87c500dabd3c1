// The operators on compile-time values. They give what Python's do, but integers have 64 bits, and
// an overflow is an error.
#include "base/integer.h"
#include "ir/language/expander.h"

#include <math.h>
#include <string.h>

static _Noreturn void refuse_operands(Expander *expander, Operator operation, Value a, Value b) {
    fail_here(expander, "cannot apply '%s' to %s and %s", operator_text(operation),
              describe_value(expander, a), describe_value(expander, b));
}

// Returns -1, 0, 1, or NaN where either is.
static double order_of(Value a, Value b) {
    if (a.kind != VALUE_REAL && b.kind != VALUE_REAL) {
        return (a.integer > b.integer) - (a.integer < b.integer);
    }
    double x = number_as_real(a);
    double y = number_as_real(b);
    return isunordered(x, y) ? (double)NAN : (x > y) - (x < y);
}

static bool are_equal(Expander *expander, Value a, Value b) {
    count_steps(expander, 1);
    if (is_number(a) && is_number(b)) {
        return order_of(a, b) == 0;
    }
    if (a.kind != b.kind) {
        return false;
    }
    if (a.kind == VALUE_LIST) {
        bool equal = a.list->count == b.list->count;
        for (int32_t i = 0; equal && i < a.list->count; i++) {
            equal = are_equal(expander, a.list->items[i], b.list->items[i]);
        }
        return equal;
    }
    if (a.kind == VALUE_STRING) {
        return strcmp(a.string, b.string) == 0;
    }
    if (a.kind != VALUE_TYPE && a.kind != VALUE_NONE) {
        refuse_operands(expander, OPERATOR_EQUAL, a, b);
    }
    return a.kind == VALUE_NONE || a.dtype == b.dtype;
}

static bool checked_power(int64_t base, int64_t exponent, int64_t *power) {
    for (*power = 1; exponent; exponent /= 2) {
        if ((exponent % 2 && !checked_multiply(*power, base, power)) ||
            (exponent > 1 && !checked_multiply(base, base, &base))) {
            return false;
        }
    }
    return true;
}

// Returns false on overflow. The divisor is not 0, and the exponent not negative.
static bool compute_integer(Operator operation, int64_t a, int64_t b, int64_t *result) {
    if (operation == OPERATOR_ADD) {
        return checked_add(a, b, result);
    }
    if (operation == OPERATOR_SUBTRACT) {
        return !__builtin_sub_overflow(a, b, result);
    }
    if (operation == OPERATOR_MULTIPLY || (operation == OPERATOR_FLOOR_DIVIDE && b == -1)) {
        return checked_multiply(a, b, result);
    }
    if (operation == OPERATOR_POWER) {
        return checked_power(a, b, result);
    }
    if (operation == OPERATOR_FLOOR_DIVIDE) {
        *result = floor_divide(a, b);
    } else if (operation == OPERATOR_REMAINDER) {
        int64_t rest = b == -1 ? 0 : a % b;
        *result = rest && (rest < 0) != (b < 0) ? rest + b : rest;
    } else {
        *result = operation == OPERATOR_MAXIMUM ? max_of(a, b) : min_of(a, b);
    }
    return true;
}

static double real_remainder(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static Value apply_to_numbers(Operator operation, Value left, Value right) {
    double a = number_as_real(left);
    double b = number_as_real(right);
    double order = order_of(left, right);
    switch (operation) {
    case OPERATOR_OR:
        return bool_value(left.integer || right.integer);
    case OPERATOR_AND:
        return bool_value(left.integer && right.integer);
    case OPERATOR_EQUAL:
        return bool_value(order == 0);
    case OPERATOR_NOT_EQUAL:
        return bool_value(order != 0);
    case OPERATOR_LESS:
        return bool_value(order < 0);
    case OPERATOR_LESS_EQUAL:
        return bool_value(order <= 0);
    case OPERATOR_GREATER:
        return bool_value(order > 0);
    case OPERATOR_GREATER_EQUAL:
        return bool_value(order >= 0);
    case OPERATOR_ADD:
        return real_value(a + b);
    case OPERATOR_SUBTRACT:
        return real_value(a - b);
    case OPERATOR_MULTIPLY:
        return real_value(a * b);
    case OPERATOR_DIVIDE:
        return real_value(a / b);
    case OPERATOR_FLOOR_DIVIDE:
        return real_value(round((a - real_remainder(a, b)) / b));
    case OPERATOR_REMAINDER:
        return real_value(real_remainder(a, b));
    case OPERATOR_POWER:
        return real_value(pow(a, b));
    case OPERATOR_MAXIMUM:
        return real_value(isnan(order) ? order : fmax(a, b));
    case OPERATOR_MINIMUM:
        break;
    }
    return real_value(isnan(order) ? order : fmin(a, b));
}

// `+` joins two strings or two lists, and `*` repeats a list.
static Value apply_to_sequences(Expander *expander, Operator operation, Value a, Value b) {
    if (operation == OPERATOR_ADD && a.kind == VALUE_STRING && b.kind == VALUE_STRING) {
        return string_value(expander, arena_format(expander->arena, "%s%s", a.string, b.string));
    }
    if (operation == OPERATOR_MULTIPLY && a.kind == VALUE_INTEGER && b.kind == VALUE_LIST) {
        return apply_to_sequences(expander, operation, b, a);
    }
    bool joins = operation == OPERATOR_ADD && b.kind == VALUE_LIST;
    bool repeats = operation == OPERATOR_MULTIPLY && b.kind == VALUE_INTEGER;
    if (a.kind != VALUE_LIST || !(joins || repeats)) {
        refuse_operands(expander, operation, a, b);
    }
    int64_t first = a.list->count;
    int64_t count =
        joins ? first + b.list->count : first * min_of(max_of(b.integer, 0), MAX_LIST_ITEMS + 1);
    Value *items = new_items(expander, count);
    for (int64_t i = 0; i < count; i++) {
        if (i < first) {
            items[i] = a.list->items[i];
        } else {
            items[i] = joins ? b.list->items[i - first] : items[i - first];
        }
    }
    return list_value(expander, items, count);
}

Value apply_to_constants(Expander *expander, Operator operation, Value a, Value b) {
    if (operation == OPERATOR_EQUAL || operation == OPERATOR_NOT_EQUAL) {
        return bool_value(are_equal(expander, a, b) == (operation == OPERATOR_EQUAL));
    }
    if (!is_number(a) || !is_number(b)) {
        return apply_to_sequences(expander, operation, a, b);
    }
    bool divides = operation >= OPERATOR_DIVIDE && operation <= OPERATOR_REMAINDER;
    bool inverts = operation == OPERATOR_POWER && number_as_real(b) < 0;
    if ((divides && number_as_real(b) == 0) || (inverts && number_as_real(a) == 0)) {
        fail_here(expander, "division by zero");
    }
    if (operator_level(operation) <= LEVEL_COMPARISON || operation == OPERATOR_DIVIDE || inverts ||
        a.kind == VALUE_REAL || b.kind == VALUE_REAL) {
        return apply_to_numbers(operation, a, b);
    }
    int64_t result;
    if (!compute_integer(operation, a.integer, b.integer, &result)) {
        fail_here(expander, "%s %s %s does not fit in 64 bits", value_text(expander, a),
                  operator_text(operation), value_text(expander, b));
    }
    return integer_value(result);
}
