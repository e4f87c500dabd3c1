// Reads and writes a parameter that is kept as NF4, by way of its codes and its scales.
#include "runtime/packed.h"

#include "base/nf4.h"

#include <stdlib.h>
#include <string.h>

enum {
    RUN_ELEMENTS = 1 << 18 // That are written at a time.
};

// Elements of the packed order, from the start of a block on, and a copy of them on the host.
typedef struct {
    int64_t first, count;
    Nf4 held;
} Run;

typedef struct {
    const StepVariable *parameter, *codes, *scales;
    int64_t elements;
} Parts;

static bool find_parts(const StepFile *file, const StepVariable *parameter, Parts *parts,
                       Failure *failure) {
    const char *name = step_string(file, parameter->name);
    *parts =
        (Parts){parameter, step_find_variable(file, CODES_PREFIX, name, ""),
                step_find_variable(file, SCALES_PREFIX, name, ""), type_elements(parameter->type)};
    return (parts->codes && parts->codes->role == ROLE_PACKED &&
            type_equal(parts->codes->type, nf4_codes_type(parts->elements)) && parts->scales &&
            parts->scales->role == ROLE_PACKED &&
            type_equal(parts->scales->type, nf4_scales_type(parts->elements))) ||
           FAIL_AS(failure, AMPC_BAD_FILE, "the step is damaged: `%s` lacks its codes or scales",
                   name);
}

static Span span_of_codes(const Parts *parts, const Run *run) {
    return (Span){parts->codes->offset + run->first / 2, type_bytes(nf4_codes_type(run->count))};
}

static Span span_of_scales(const Parts *parts, const Run *run) {
    return (Span){parts->scales->offset + run->first / NF4_BLOCK * dtype_size(DTYPE_F32),
                  type_bytes(nf4_scales_type(run->count))};
}

static bool hold(Run *run, Failure *failure) {
    run->held.codes = malloc((size_t)type_bytes(nf4_codes_type(run->count)));
    run->held.scales = malloc((size_t)type_bytes(nf4_scales_type(run->count)));
    return (run->held.codes && run->held.scales) || OUT_OF_MEMORY(failure);
}

static void release(const Run *run) {
    free(run->held.codes);
    free(run->held.scales);
}

// Where the transposition of a matrix has the element that the matrix has at `position`.
static int64_t transposed_position(int64_t position, int64_t rows, int64_t columns) {
    return position % columns * rows + position / columns;
}

bool packed_read(ampc_trainer *trainer, Elements elements, void *singles, Failure *failure) {
    Parts parts;
    if (!find_parts(&trainer->file, elements.variable, &parts, failure)) {
        return false;
    }
    bool is_transposed = elements.variable->packing == PACKED_NF4_TRANSPOSED;
    const int64_t *sizes = elements.variable->type.sizes;
    Run run = {.first = is_transposed ? 0 : elements.first - elements.first % NF4_BLOCK};
    run.count = is_transposed ? parts.elements : elements.first + elements.count - run.first;
    bool read = hold(&run, failure) &&
                DEVICE_CALL(trainer, read, span_of_codes(&parts, &run), run.held.codes, failure) &&
                DEVICE_CALL(trainer, read, span_of_scales(&parts, &run), run.held.scales, failure);
    for (int64_t i = 0; read && i < elements.count; i++) {
        int64_t at = elements.first + i;
        float value = nf4_decode(
            run.held, is_transposed ? transposed_position(at, sizes[0], sizes[1]) : at - run.first);
        memcpy((char *)singles + i * (int64_t)sizeof value, &value, sizeof value);
    }
    release(&run);
    return read;
}

// `whole` is NULL, or holds the tensor if its transposition is to be encoded.
static bool encode(const StoredTensor *stored, const float *whole, const Run *run, float *values,
                   Error *error) {
    if (stored->type == STORED_NF4) {
        return stored_tensor_read_nf4(stored, run->first, run->count, run->held, error);
    }
    for (int64_t i = 0; whole && i < run->count; i++) {
        values[i] = whole[transposed_position(run->first + i, stored->sizes[1], stored->sizes[0])];
    }
    if (!whole &&
        !stored_tensor_convert(stored, run->first, run->count, DTYPE_F32, values, error)) {
        return false;
    }
    nf4_encode(values, run->count, run->held);
    return true;
}

static bool write_runs(ampc_trainer *trainer, const Parts *parts, const StoredTensor *stored,
                       const float *whole, Failure *failure) {
    Run run = {.count = min_of(parts->elements, RUN_ELEMENTS)};
    float *values = malloc((size_t)run.count * sizeof *values);
    bool written = hold(&run, failure) && (values || OUT_OF_MEMORY(failure));
    for (; written && run.first < parts->elements; run.first += RUN_ELEMENTS) {
        run.count = min_of(parts->elements - run.first, RUN_ELEMENTS);
        written =
            FILE_CALL(failure, encode(stored, whole, &run, values, &failure->error)) &&
            DEVICE_CALL(trainer, write, span_of_codes(parts, &run), run.held.codes, failure) &&
            DEVICE_CALL(trainer, write, span_of_scales(parts, &run), run.held.scales, failure);
    }
    release(&run);
    free(values);
    return written;
}

bool packed_write(ampc_trainer *trainer, const StoredTensor *stored, const StepVariable *variable,
                  Failure *failure) {
    Parts parts;
    if (!find_parts(&trainer->file, variable, &parts, failure)) {
        return false;
    }
    if (variable->packing != PACKED_NF4_TRANSPOSED || stored->type == STORED_NF4) {
        return write_runs(trainer, &parts, stored, NULL, failure);
    }
    float *whole = malloc((size_t)parts.elements * sizeof *whole);
    bool written = (whole || OUT_OF_MEMORY(failure)) &&
                   FILE_CALL(failure, stored_tensor_convert(stored, 0, parts.elements, DTYPE_F32,
                                                            whole, &failure->error)) &&
                   write_runs(trainer, &parts, stored, whole, failure);
    free(whole);
    return written;
}
