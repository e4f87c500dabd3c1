// Every rule here holds for all integers in the operands' ranges, with division rounding down.
// The aim is that a quotient and a remainder, which a reshape takes apart, fall together again.
#include "passes/index.h"

#include "base/integer.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

// An index being put together. Its terms are sorted, distinct and not 0.
typedef struct {
    int64_t constant;
    ARRAY(Term) terms;
} Sum;

const Index *index_at(const Indices *indices, IndexId id) {
    return &indices->all.items[id];
}

static int64_t compare_terms(Term a, Term b) {
    if (a.kind != b.kind) {
        return (int64_t)a.kind - (int64_t)b.kind;
    }
    return a.operand != b.operand ? a.operand - b.operand : a.size - b.size;
}

static void add_term(Indices *indices, Sum *sum, Term term) {
    int at = 0;
    while (at < sum->terms.count && compare_terms(sum->terms.items[at], term) < 0) {
        at++;
    }
    if (at == sum->terms.count || compare_terms(sum->terms.items[at], term) != 0) {
        PUSH(indices->arena, sum->terms, term);
        Term *place = &sum->terms.items[at];
        memmove(place + 1, place, (size_t)(sum->terms.count - 1 - at) * sizeof term);
        *place = term;
    } else {
        sum->terms.items[at].coefficient += term.coefficient;
    }
    Term *place = &sum->terms.items[at];
    if (place->coefficient == 0) {
        memmove(place, place + 1, (size_t)(--sum->terms.count - at) * sizeof term);
    }
}

static void add_index(Indices *indices, Sum *sum, IndexId id, int64_t factor) {
    Index index = *index_at(indices, id);
    sum->constant += factor * index.constant;
    for (int i = 0; i < index.term_count; i++) {
        Term term = index.terms[i];
        term.coefficient *= factor;
        add_term(indices, sum, term);
    }
}

static unsigned term_depends(const Indices *indices, Term term) {
    if (term.kind == TERM_LOOP) {
        return 1U << term.operand;
    }
    return term.kind == TERM_VALUE ? (unsigned)indices->value_depends.items[term.operand]
                                   : index_at(indices, term.operand)->depends;
}

static IndexId intern(Indices *indices, Sum sum) {
    size_t bytes = sizeof sum.constant + (size_t)sum.terms.count * sizeof(Term);
    int64_t *key = arena_allocate(indices->arena, bytes, 1);
    Term *terms = (Term *)(key + 1);
    key[0] = sum.constant;
    Index index = {sum.constant, sum.terms.count, terms, sum.constant, sum.constant, 0, false};
    for (int i = 0; i < sum.terms.count; i++) {
        Term term = terms[i] = sum.terms.items[i];
        // A dividend's least value is below the divisor, so every term starts at 0.
        int64_t most = term.kind == TERM_QUOTIENT ? index_at(indices, term.operand)->max / term.size
                                                  : term.size - 1;
        *(term.coefficient < 0 ? &index.min : &index.max) += term.coefficient * most;
        index.depends |= term_depends(indices, term);
        bool divides = term.kind == TERM_QUOTIENT || term.kind == TERM_REMAINDER;
        index.is_guarded |=
            divides ? index_at(indices, term.operand)->is_guarded : term.kind == TERM_GUARDED;
    }
    IndexId id = table_get(&indices->interned, key, bytes);
    if (id == NONE) {
        id = indices->all.count;
        PUSH(indices->arena, indices->all, index);
        table_set(indices->arena, &indices->interned, key, bytes, id);
    }
    return id;
}

static IndexId single_term(Indices *indices, TermKind kind, int32_t operand, int64_t size) {
    Term term = {kind, operand, size, 1};
    return intern(indices, (Sum){.terms = {&term, 1, 1}});
}

IndexId index_constant(Indices *indices, int64_t constant) {
    return intern(indices, (Sum){.constant = constant});
}

IndexId index_loop(Indices *indices, Loop loop, int64_t extent) {
    return extent == 1 ? index_constant(indices, 0)
                       : single_term(indices, TERM_LOOP, (int32_t)loop, extent);
}

IndexId index_value(Indices *indices, int32_t value, unsigned depends, int64_t extent) {
    while (indices->value_depends.count <= value) {
        PUSH(indices->arena, indices->value_depends, 0);
    }
    indices->value_depends.items[value] = (int32_t)depends;
    return extent == 1 ? index_constant(indices, 0)
                       : single_term(indices, TERM_VALUE, value, extent);
}

IndexId index_guarded(Indices *indices, IndexId a, int64_t extent) {
    if (index_at(indices, a)->min >= 0 && index_at(indices, a)->max < extent) {
        return a;
    }
    return extent == 1 ? index_constant(indices, 0) : single_term(indices, TERM_GUARDED, a, extent);
}

static Term negative(Term term) {
    term.coefficient = -term.coefficient;
    return term;
}

// With `low` as k (y % c), looks for k c (y / c), which makes k y, or for k c (y / c % a), which
// makes k (y % (c a)).
static bool join_remainder(Indices *indices, Sum *sum, Term low) {
    IndexId quotient = index_quotient(indices, low.operand, low.size);
    Index upper = *index_at(indices, quotient);
    for (int i = 0; i < sum->terms.count; i++) {
        Term high = sum->terms.items[i];
        if (high.coefficient % low.size != 0 || high.coefficient / low.size != low.coefficient) {
            continue;
        }
        bool is_quotient = upper.term_count == 1 && upper.constant == 0 &&
                           upper.terms[0].coefficient == 1 &&
                           compare_terms(upper.terms[0], high) == 0;
        if (is_quotient) {
            add_index(indices, sum, low.operand, low.coefficient);
        } else if (high.kind == TERM_REMAINDER && high.operand == quotient) {
            add_term(indices, sum,
                     (Term){TERM_REMAINDER, low.operand, low.size * high.size, low.coefficient});
        } else {
            continue;
        }
        add_term(indices, sum, negative(low));
        add_term(indices, sum, negative(high));
        return true;
    }
    return false;
}

IndexId index_multiply_add(Indices *indices, IndexId a, int64_t factor, IndexId b) {
    Sum sum = {0};
    add_index(indices, &sum, a, factor);
    add_index(indices, &sum, b, 1);
    for (int i = 0; i < sum.terms.count && sum.terms.count > 1; i++) {
        Term term = sum.terms.items[i];
        if (term.kind == TERM_REMAINDER && join_remainder(indices, &sum, term)) {
            i = -1;
        }
    }
    return intern(indices, sum);
}

IndexId index_offset(Indices *indices, IndexId a, int64_t constant) {
    Sum sum = {.constant = constant};
    add_index(indices, &sum, a, 1);
    return intern(indices, sum);
}

// a = high * divisor + low, where the least value of `low` is in 0..divisor.
typedef struct {
    IndexId high, low;
    bool
        exact; // Whether all values of `low` are, so that these are the quotient and the remainder.
} Parts;

static Parts split(Indices *indices, IndexId a, int64_t divisor) {
    Index index = *index_at(indices, a);
    Sum high = {0};
    Sum low = {.constant = index.constant};
    for (int i = 0; i < index.term_count; i++) {
        Term term = index.terms[i];
        bool divides = term.coefficient % divisor == 0;
        term.coefficient /= divides ? divisor : 1;
        add_term(indices, divides ? &high : &low, term);
    }
    IndexId rest = intern(indices, low);
    high.constant = floor_divide(index_at(indices, rest)->min, divisor);
    rest = index_offset(indices, rest, -high.constant * divisor);
    return (Parts){intern(indices, high), rest, index_at(indices, rest)->max < divisor};
}

// A factor of the divisor at which `a` splits exactly, or 1.
static int64_t find_factor(Indices *indices, IndexId a, int64_t divisor, Parts *parts) {
    Index index = *index_at(indices, a);
    for (int i = 0; i < index.term_count; i++) {
        int64_t factor = common_divisor(index.terms[i].coefficient, divisor);
        if (factor > 1) {
            *parts = split(indices, a, factor);
            if (parts->exact) {
                return factor;
            }
        }
    }
    return 1;
}

// Whether the index is one term of this kind, plus a constant.
static bool is_term(Index index, TermKind kind) {
    return index.term_count == 1 && index.terms[0].kind == kind && index.terms[0].coefficient == 1;
}

// Of a `low` that is not exact.
static IndexId divide_rest(Indices *indices, IndexId a, int64_t divisor) {
    Parts parts;
    int64_t factor = find_factor(indices, a, divisor, &parts);
    if (factor > 1) {
        return index_quotient(indices, parts.high, divisor / factor);
    }
    Index index = *index_at(indices, a);
    Term inner = index.terms[0];
    if (is_term(index, TERM_QUOTIENT)) {
        IndexId dividend = index_offset(indices, inner.operand, index.constant * inner.size);
        return index_quotient(indices, dividend, inner.size * divisor);
    }
    if (is_term(index, TERM_REMAINDER) && index.constant == 0 && inner.size % divisor == 0) {
        IndexId quotient = index_quotient(indices, inner.operand, divisor);
        return index_remainder(indices, quotient, inner.size / divisor);
    }
    return single_term(indices, TERM_QUOTIENT, a, divisor);
}

IndexId index_quotient(Indices *indices, IndexId a, int64_t divisor) {
    assert(divisor > 0);
    Parts parts = split(indices, a, divisor);
    if (parts.exact) {
        return parts.high;
    }
    return index_multiply_add(indices, divide_rest(indices, parts.low, divisor), 1, parts.high);
}

IndexId index_remainder(Indices *indices, IndexId a, int64_t divisor) {
    assert(divisor > 0);
    Parts parts = split(indices, a, divisor);
    if (parts.exact) {
        return parts.low;
    }
    IndexId rest = parts.low;
    int64_t factor = find_factor(indices, rest, divisor, &parts);
    if (factor > 1) {
        IndexId high = index_remainder(indices, parts.high, divisor / factor);
        return index_multiply_add(indices, high, factor, parts.low);
    }
    Index index = *index_at(indices, rest);
    if (is_term(index, TERM_REMAINDER) && index.terms[0].size % divisor == 0) {
        IndexId dividend = index_offset(indices, index.terms[0].operand, index.constant);
        return index_remainder(indices, dividend, divisor);
    }
    return single_term(indices, TERM_REMAINDER, rest, divisor);
}

bool index_stride(const Indices *indices, IndexId id, Loop loop, int64_t *stride) {
    const Index *index = index_at(indices, id);
    *stride = 0;
    for (int i = 0; i < index->term_count; i++) {
        Term term = index->terms[i];
        if (!(term_depends(indices, term) & (1U << loop))) {
            continue;
        }
        int64_t inner = 1;
        if (term.kind != TERM_LOOP &&
            (term.kind != TERM_GUARDED || !index_stride(indices, term.operand, loop, &inner))) {
            return false;
        }
        *stride += term.coefficient * inner;
    }
    return true;
}

static bool is_loop(const Index *index) {
    return !index->constant && is_term(*index, TERM_LOOP);
}

static bool find_step(const Indices *indices, IndexId id, Loop loop, int64_t *run, int64_t *step) {
    const Index *index = index_at(indices, id);
    *step = 0;
    for (const Term *term = index->terms; term < index->terms + index->term_count; term++) {
        if (!(term_depends(indices, *term) & (1U << loop))) {
            continue;
        }
        bool divides = term->kind == TERM_QUOTIENT || term->kind == TERM_REMAINDER;
        int64_t inner = 1;
        if (divides && is_loop(index_at(indices, term->operand))) {
            *run = common_divisor(*run, term->size);
            inner = term->kind == TERM_REMAINDER;
        } else if (term->kind != TERM_LOOP &&
                   (!divides || !find_step(indices, term->operand, loop, run, &inner) || inner)) {
            return false;
        }
        *step += term->coefficient * inner;
    }
    return true;
}

bool index_runs_on(const Indices *indices, IndexId id, Loop loop, int64_t *run) {
    int64_t step = 0;
    return find_step(indices, id, loop, run, &step) && step == 1;
}

int64_t index_column_period(const Indices *indices, IndexId id) {
    const Index *index = index_at(indices, id);
    int64_t period = 0;
    for (int i = 0; i < index->term_count; i++) {
        Term term = index->terms[i];
        if (term.kind == TERM_LOOP || term.kind == TERM_VALUE ||
            !(term_depends(indices, term) & ON_COLUMN)) {
            continue;
        }
        period = common_divisor(period, index_column_period(indices, term.operand));
        period = term.kind == TERM_GUARDED ? period : common_divisor(period, term.size);
    }
    return period;
}

int64_t index_alignment(const Indices *indices, IndexId id, int64_t lanes) {
    const Index *index = index_at(indices, id);
    int64_t alignment = index->constant;
    for (int i = 0; i < index->term_count; i++) {
        Term term = index->terms[i];
        int64_t inner = term.kind == TERM_LOOP && term.operand == LOOP_COLUMN ? lanes : 1;
        if (term.kind == TERM_GUARDED) {
            inner = index_alignment(indices, term.operand, lanes);
        } else if (term.kind == TERM_REMAINDER) {
            inner = common_divisor(index_alignment(indices, term.operand, lanes), term.size);
        }
        alignment = common_divisor(alignment, term.coefficient * inner);
    }
    return common_divisor(alignment, 0);
}

static void print_term(const Indices *indices, Term term, Text *text) {
    static const char *const loops[] = {"row", "column", "serial"};
    switch (term.kind) {
    case TERM_LOOP:
        text_print(text, "%s", loops[term.operand]);
        break;
    case TERM_VALUE:
        text_print(text, "v%d", term.operand);
        break;
    case TERM_GUARDED:
        text_print(text, "guarded(");
        index_print(indices, term.operand, text);
        text_print(text, ")");
        break;
    case TERM_QUOTIENT:
    case TERM_REMAINDER:
        text_print(text, term.kind == TERM_QUOTIENT ? "div(" : "mod(");
        index_print(indices, term.operand, text);
        text_print(text, ", %" PRId64 ")", term.size);
        break;
    }
}

void index_print(const Indices *indices, IndexId id, Text *text) {
    const Index *index = index_at(indices, id);
    for (int i = 0; i < index->term_count; i++) {
        text_print(text, "%s", i ? " + " : "");
        if (index->terms[i].coefficient != 1) {
            text_print(text, "%" PRId64 " ", index->terms[i].coefficient);
        }
        print_term(indices, index->terms[i], text);
    }
    if (index->constant || !index->term_count) {
        text_print(text, "%s%" PRId64, index->term_count ? " + " : "", index->constant);
    }
}
