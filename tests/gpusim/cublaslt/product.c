// Computes D = epilogue(alpha op(A) op(B) + beta C) on dense column-major copies in f32.
#include "tests/gpusim/cublaslt/product.h"

#include "base/integer.h"
#include "base/scalar.h"
#include "tests/gpusim/core/traffic.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_ROWS = 32
};

// One batch of a running product. After a fault, accesses do nothing.
typedef struct {
    const Product *product;
    Observer *observer;
    int64_t batch;
    Arena arena;
    Traffic *traffic; // Of all batches; NULL unless it is counted.
} Run;

// The bytes of a line that is about to be read or written.
static Span visit_line(Run *run, const Matrix *matrix, int64_t line, bool writes) {
    int64_t size = dtype_size(matrix->dtype);
    int64_t start = run->batch * matrix->batch_stride + line * matrix->leading;
    Span span = {matrix->address + (uint64_t)(start * size), (uint64_t)(matrix->length * size)};
    if (run->traffic) {
        traffic_note(run->traffic, span, writes);
    }
    return span;
}

static int64_t dense_index(const Matrix *matrix, int64_t line, int64_t at) {
    return matrix->by_rows ? at * matrix->lines + line : line * matrix->length + at;
}

static float read_element(const uint8_t *data, int64_t at, DType dtype) {
    if (dtype_is_narrow(dtype)) {
        uint16_t bits = ((const uint16_t *)data)[at];
        return dtype == DTYPE_F16 ? float_from_f16(bits) : float_from_bf16(bits);
    }
    return dtype == DTYPE_F32 ? ((const float *)data)[at] : (float)data[at];
}

// Has room for a block of rows past its end.
static float *new_dense(Run *run, int64_t count) {
    return NEW(&run->arena, float, count + BLOCK_ROWS);
}

static float *gather(Run *run, const Matrix *matrix, const char *what) {
    float *dense = new_dense(run, matrix->lines * matrix->length);
    for (int64_t line = 0; line < matrix->lines && !simulator.fault; line++) {
        const uint8_t *data =
            device_read(run->observer, visit_line(run, matrix, line, false), false, what);
        for (int64_t at = 0; data && at < matrix->length; at++) {
            dense[dense_index(matrix, line, at)] = read_element(data, at, matrix->dtype);
        }
    }
    return dense;
}

static void scatter(Run *run, const Matrix *matrix, const float *dense, const char *what) {
    for (int64_t line = 0; line < matrix->lines && !simulator.fault; line++) {
        uint8_t *data = device_write(run->observer, visit_line(run, matrix, line, true), what);
        for (int64_t at = 0; data && at < matrix->length; at++) {
            float value = dense[dense_index(matrix, line, at)];
            if (matrix->dtype == DTYPE_F32) {
                ((float *)data)[at] = value;
            } else if (matrix->dtype == DTYPE_U8) {
                data[at] = (uint8_t)value;
            } else {
                ((uint16_t *)data)[at] =
                    matrix->dtype == DTYPE_F16 ? f16_from_float(value) : bf16_from_float(value);
            }
        }
    }
}

static void round_to_tf32(float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int exponent;
        float fraction = frexpf(values[i], &exponent);
        values[i] = ldexpf(roundf(fraction * 0x1p11F), exponent - 11);
    }
}

// Adds the terms first..end of each sum to `sums`.
static void add_part(const Product *product, const float *a, const float *b, int64_t first,
                     int64_t end, float *sums) {
    const int64_t m = product->m;
    const DType kept = product->matrices[MATRIX_D].dtype;
    for (int64_t row = 0; row < m; row += BLOCK_ROWS) {
        for (int64_t column = 0; column < product->n; column++) {
            float part[BLOCK_ROWS] = {0};
            for (int64_t k = first; k < end; k++) {
                for (int i = 0; i < BLOCK_ROWS; i++) {
                    part[i] += a[k * m + row + i] * b[column * product->k + k];
                }
            }
            for (int64_t i = 0; i < min_of(BLOCK_ROWS, m - row); i++) {
                sums[column * m + row + i] +=
                    product->rounds_parts ? (float)scalar_from_double(part[i], kept).real : part[i];
            }
        }
    }
}

// Splits k in two, at a place that depends on the seed and the problem.
static float *multiply(Run *run, float *a, float *b) {
    const Product *product = run->product;
    if (product->tf32) {
        round_to_tf32(a, product->m * product->k);
        round_to_tf32(b, product->k * product->n);
    }
    float *sums = new_dense(run, product->m * product->n);
    int64_t split = product->k / 4 + (int64_t)(product->variety % (uint64_t)(product->k / 2 + 1));
    add_part(product, a, b, split, product->k - product->dropped, sums);
    add_part(product, a, b, 0, split, sums);
    return sums;
}

// The tanh approximation, or its slope.
static float gelu(double x, bool slope) {
    const double scale = sqrt(2 / M_PI);
    const double cubic = 0.044715;
    double t = tanh(scale * (x + cubic * x * x * x));
    double rise = 0.5 * x * (1 - t * t) * scale * (1 + 3 * cubic * x * x);
    return (float)(slope ? 0.5 * (1 + t) + rise : 0.5 * x * (1 + t));
}

static void apply_relu(Run *run, float *d) {
    const Product *product = run->product;
    const int64_t bytes = ceil_divide(product->m, 8);
    const bool backward = product->epilogue & EPILOGUE_DRELU;
    float *mask = backward ? gather(run, &product->aux, "a matmul's aux")
                           : new_dense(run, bytes * product->n);
    for (int64_t i = 0; i < product->m * product->n; i++) {
        float *byte = &mask[i / product->m * bytes + i % product->m / 8];
        int bit = 1 << i % product->m % 8;
        bool passes = backward ? (int)*byte & bit : !(d[i] <= 0);
        *byte = (float)((int)*byte | (passes ? bit : 0));
        d[i] = passes ? d[i] : 0;
    }
    if (!backward && (product->epilogue & EPILOGUE_AUX)) {
        scatter(run, &product->aux, mask, "a matmul's aux");
    }
}

static void apply_gelu(Run *run, float *d) {
    const Product *product = run->product;
    const float *before =
        product->epilogue & EPILOGUE_DGELU ? gather(run, &product->aux, "a matmul's aux") : NULL;
    if (!before && (product->epilogue & EPILOGUE_AUX)) {
        scatter(run, &product->aux, d, "a matmul's aux");
    }
    for (int64_t i = 0; i < product->m * product->n; i++) {
        d[i] = before ? d[i] * gelu(before[i], true) : gelu(d[i], false);
    }
}

// Stores the sums of a dense matrix's rows, or of its columns.
static void store_bias_gradient(Run *run, const float *values, int64_t rows, int64_t columns,
                                bool of_rows) {
    float *sums = new_dense(run, of_rows ? rows : columns);
    for (int64_t i = 0; i < rows * columns; i++) {
        sums[of_rows ? i % rows : i / rows] += values[i];
    }
    scatter(run, &run->product->bias, sums, "a matmul's bias gradient");
}

static void apply_epilogue(Run *run, const float *a, const float *b, float *d) {
    const Product *product = run->product;
    if (product->epilogue & EPILOGUE_BIAS) {
        const float *bias = gather(run, &product->bias, "a matmul's bias");
        for (int64_t i = 0; i < product->m * product->n; i++) {
            d[i] += bias[i % product->m];
        }
    }
    if (product->epilogue & (EPILOGUE_RELU | EPILOGUE_DRELU)) {
        apply_relu(run, d);
    } else if (product->epilogue & (EPILOGUE_GELU | EPILOGUE_DGELU)) {
        apply_gelu(run, d);
    }
    if (product->epilogue & EPILOGUE_BGRAD) {
        store_bias_gradient(run, d, product->m, product->n, true);
    } else if (product->epilogue & EPILOGUE_BGRADA) {
        store_bias_gradient(run, a, product->m, product->k, true);
    } else if (product->epilogue & EPILOGUE_BGRADB) {
        store_bias_gradient(run, b, product->k, product->n, false);
    }
}

static float read_scale(Run *run, int index) {
    const Matrix *place = &run->product->on_device[index];
    return place->address ? *gather(run, place, "a matmul's scale") : run->product->scales[index];
}

static void run_batch(Run *run) {
    const Product *product = run->product;
    float alpha = read_scale(run, 0);
    float beta = read_scale(run, 1);
    float *a = gather(run, &product->matrices[MATRIX_A], "a matmul's A");
    float *b = gather(run, &product->matrices[MATRIX_B], "a matmul's B");
    const float *c = beta != 0 ? gather(run, &product->matrices[MATRIX_C], "a matmul's C") : NULL;
    float *d = multiply(run, a, b);
    for (int64_t i = 0; i < product->m * product->n; i++) {
        d[i] = c ? alpha * d[i] + beta * c[i] : alpha * d[i];
    }
    apply_epilogue(run, a, b, d);
    scatter(run, &product->matrices[MATRIX_D], d, "a matmul's D");
}

// The workspace's first byte keeps this matmul's stamp, so that sharing it shows as a race.
static void spoil_workspace(Span workspace, Observer *observer) {
    uint8_t *data =
        workspace.size ? device_write(observer, workspace, "a matmul's workspace") : NULL;
    if (data) {
        memset(data, POISON, workspace.size);
        stamps_fill(writers_of(workspace) + 1, workspace.size - 1, STAMP_UNWRITTEN);
    }
}

void product_run(const Work *work, Observer *observer) {
    const Product *product = (const Product *)work;
    if (simulator.options.sample) {
        return;
    }
    Traffic traffic = {0};
    Run run = {product, observer, .traffic = traffic_is_wanted() ? &traffic : NULL};
    spoil_workspace(product->workspace, observer);
    for (; run.batch < product->batches && !simulator.fault; run.batch++) {
        run_batch(&run);
        arena_release(&run.arena);
    }
    if (run.traffic) {
        traffic_finish(&traffic, "\"matmul\":[%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 "]",
                       product->batches, product->m, product->n, product->k);
    }
}
