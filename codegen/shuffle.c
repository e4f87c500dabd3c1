// Builds each movement out of shuffles that x86 has an instruction for.
#include "codegen/shuffle.h"

#include "codegen/instructions.h"

#include <assert.h>

static int lanes_of(LLVMValueRef vector) {
    return (int)LLVMGetVectorSize(LLVMTypeOf(vector));
}

// `picks` numbers the lanes of a and then those of b.
static LLVMValueRef shuffle(Unit *unit, LLVMValueRef a, LLVMValueRef b, const int *picks,
                            int count) {
    assert(count <= MOST_LANES);
    LLVMValueRef mask[MOST_LANES];
    for (int i = 0; i < count; i++) {
        mask[i] = whole_of(LLVMInt32TypeInContext(unit->context), picks[i]);
    }
    return LLVMBuildShuffleVector(unit->builder, a, b, LLVMConstVector(mask, (unsigned)count), "");
}

// Lanes first, first + step, ... of a and then b.
static LLVMValueRef every(Unit *unit, LLVMValueRef a, LLVMValueRef b, int first, int step,
                          int count) {
    int picks[MOST_LANES];
    for (int i = 0; i < count; i++) {
        picks[i] = first + i * step;
    }
    return shuffle(unit, a, b, picks, count);
}

LLVMValueRef shuffle_slice(Unit *unit, LLVMValueRef value, int first, int count) {
    if (LLVMGetTypeKind(LLVMTypeOf(value)) != LLVMVectorTypeKind) {
        value = convert(unit, LLVMBitCast, value, LLVMVectorType(LLVMTypeOf(value), 1));
    }
    int lanes = lanes_of(value);
    if (first == 0 && count == lanes) {
        return value;
    }
    int picks[MOST_LANES];
    for (int i = 0; i < count; i++) {
        picks[i] = first + i < lanes ? first + i : lanes;
    }
    return shuffle(unit, value, LLVMConstNull(LLVMTypeOf(value)), picks, count);
}

LLVMValueRef shuffle_window(Unit *unit, const LLVMValueRef *vectors, int first, int count) {
    int lanes = lanes_of(vectors[0]);
    return every(unit, vectors[first / lanes], vectors[(first + count - 1) / lanes], first % lanes,
                 1, count);
}

// In each granule, takes runs of `run` lanes from a and b in turn, from its low or its high half.
static LLVMValueRef interleave(Unit *unit, LLVMValueRef a, LLVMValueRef b, int granule, int run,
                               int half) {
    int lanes = lanes_of(a);
    int picks[MOST_LANES];
    for (int i = 0; i < lanes; i++) {
        int turn = i % granule / run;
        int source = i - i % granule + half * granule / 2 + turn / 2 * run + i % run;
        picks[i] = source + turn % 2 * lanes;
    }
    return shuffle(unit, a, b, picks, lanes);
}

void shuffle_transpose(Unit *unit, LLVMValueRef *rows, int count) {
    int granule = lanes_of(rows[0]);
    // Joining granules costs no shuffle where they come from memory.
    for (int half = count / 2; half >= granule; half /= 2) {
        int distance = count / 2 / half * granule;
        for (int i = 0; i < count; i++) {
            if (i % (2 * distance) < granule) {
                rows[i] = every(unit, rows[i], rows[i + distance], 0, 1, 2 * distance);
            }
        }
    }
    // What is left is a square in each granule. A round doubles the runs that belong to one column.
    for (int run = 1; run < granule; run *= 2) {
        LLVMValueRef next[MOST_LANES];
        for (int i = 0; i < granule; i++) {
            int first = i - i % (2 * run) + i % (2 * run) / 2;
            next[i] = interleave(unit, rows[first], rows[first + run], granule, run, i % 2);
        }
        for (int i = 0; i < granule; i++) {
            rows[i] = next[i];
        }
    }
}

void shuffle_totals(Unit *unit, LLVMValueRef *vectors, int count) {
    int lanes = lanes_of(vectors[0]);
    // A round adds neighbouring lanes, so that two vectors fit in one.
    for (int left = lanes; left > 1; left /= 2) {
        for (int i = 0; i < count; i += 2) {
            LLVMValueRef a = vectors[i];
            LLVMValueRef b = vectors[i + 1 < count ? i + 1 : i];
            LLVMValueRef even = every(unit, a, b, 0, 2, lanes);
            vectors[i / 2] = binary(unit, LLVMFAdd, even, every(unit, a, b, 1, 2, lanes));
        }
        count = (count + 1) / 2;
    }
}
