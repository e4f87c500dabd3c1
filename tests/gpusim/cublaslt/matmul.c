// Which matmuls cuBLASLt takes, its heuristic, and the promises that tie a call to its algo.
#include "base/integer.h"
#include "base/scalar.h"
#include "base/table.h"
#include "tests/gpusim/core/tensors.h"
#include "tests/gpusim/cublaslt/product.h"

#include <inttypes.h>
#include <string.h>

enum {
    WORKSPACE_ALIGNMENT = 256,
    USUAL_WORKSPACE = 4096,
    MOST_BATCHES = 65535,
    // The algorithm that drops the end of k, where its parts are whole stages.
    SPLITTING_ALGORITHM = 66,
    STAGE_DEPTH = 64,
    MOST_SPLITS = 64,
};

// What a cublasLtMatmulAlgo_t holds here.
typedef struct {
    uint64_t problem; // A hash of the descriptors that it was chosen for.
    Preference promise;
    int32_t id, splits;
    bool is_refused; // By cublasLtMatmul, although it was offered.
} Algorithm;

_Static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t), "an algo must hold it");

typedef struct {
    cublasLtMatmulHeuristicResult_t *items;
    int count, room;
} Offers;

static Table problems_run;

// DTYPE_BOOL stands for a type that is not offered.
static DType dtype_of(int32_t type) {
    return type == CUDA_R_16F    ? DTYPE_F16
           : type == CUDA_R_16BF ? DTYPE_BF16
           : type == CUDA_R_32F  ? DTYPE_F32
                                 : DTYPE_BOOL;
}

static int64_t rows_of(const Matrix *matrix) {
    return matrix->by_rows ? matrix->lines : matrix->length;
}

static int64_t columns_of(const Matrix *matrix) {
    return matrix->by_rows ? matrix->length : matrix->lines;
}

static cublasStatus_t describe_matrix(const Layout *layout, int index, int32_t transpose,
                                      Matrix *matrix) {
    const char name = (char)('A' + index);
    REQUIRE(layout->order == CUBLASLT_ORDER_COL || layout->order == CUBLASLT_ORDER_ROW,
            "%c has an unknown order", name);
    REQUIRE(transpose == CUBLAS_OP_N || transpose == CUBLAS_OP_T, "%c has an unknown op", name);
    bool row_major = layout->order == CUBLASLT_ORDER_ROW;
    *matrix = (Matrix){
        .dtype = dtype_of(layout->type),
        .by_rows = row_major != (transpose == CUBLAS_OP_T),
        .lines = row_major ? layout->rows : layout->columns,
        .length = row_major ? layout->columns : layout->rows,
        .leading = layout->leading,
        .batch_stride = layout->batch_stride,
    };
    REQUIRE(min_of(layout->rows, layout->columns) > 0 &&
                max_of(layout->rows, layout->columns) <= INT32_MAX,
            "the size of %c is out of range", name);
    REQUIRE(matrix->leading >= matrix->length &&
                matrix->leading <= INT32_MAX / dtype_size(matrix->dtype),
            "%c has ld %" PRId64 " for lines of %" PRId64, name, matrix->leading, matrix->length);
    REQUIRE(matrix->batch_stride >= 0 && matrix->batch_stride <= MAX_ELEMENTS,
            "the batch stride of %c is out of range", name);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t check_types(const Operation *operation, const Matrix *matrices) {
    DType in = matrices[MATRIX_A].dtype;
    DType out = matrices[MATRIX_D].dtype;
    bool offered =
        in != DTYPE_BOOL && matrices[MATRIX_B].dtype == in && matrices[MATRIX_C].dtype == out;
    if (operation->compute_type == CUBLAS_COMPUTE_16F) {
        offered &= operation->scale_type == CUDA_R_16F && in == DTYPE_F16 && out == DTYPE_F16;
    } else {
        offered &= operation->scale_type == CUDA_R_32F && (out == in || out == DTYPE_F32) &&
                   (operation->compute_type == CUBLAS_COMPUTE_32F ||
                    (operation->compute_type == CUBLAS_COMPUTE_32F_FAST_TF32 && in == DTYPE_F32));
    }
    offered &= operation->bias_type == -1 || dtype_of(operation->bias_type) == out;
    offered &= operation->aux_type == -1 || dtype_of(operation->aux_type) == out;
    if (!offered) {
        return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "this combination of types is not offered");
    }
    if (in == DTYPE_BF16 && simulator_chip()->capability < 80) {
        return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "bf16 needs sm_80");
    }
    return CUBLAS_STATUS_SUCCESS;
}

static bool is_known_epilogue(int32_t epilogue) {
    static const cublasLtEpilogue_t known[] = {
        CUBLASLT_EPILOGUE_DEFAULT,   CUBLASLT_EPILOGUE_BIAS,        CUBLASLT_EPILOGUE_RELU,
        CUBLASLT_EPILOGUE_RELU_BIAS, CUBLASLT_EPILOGUE_RELU_AUX,    CUBLASLT_EPILOGUE_RELU_AUX_BIAS,
        CUBLASLT_EPILOGUE_DRELU,     CUBLASLT_EPILOGUE_DRELU_BGRAD, CUBLASLT_EPILOGUE_GELU,
        CUBLASLT_EPILOGUE_GELU_BIAS, CUBLASLT_EPILOGUE_GELU_AUX,    CUBLASLT_EPILOGUE_GELU_AUX_BIAS,
        CUBLASLT_EPILOGUE_DGELU,     CUBLASLT_EPILOGUE_DGELU_BGRAD, CUBLASLT_EPILOGUE_BGRADA,
        CUBLASLT_EPILOGUE_BGRADB,
    };
    for (int i = 0; i < COUNT_OF(known); i++) {
        if ((int32_t)known[i] == epilogue) {
            return true;
        }
    }
    return false;
}

static cublasStatus_t describe_aux(const Operation *operation, Product *product) {
    if (!(operation->epilogue & EPILOGUE_AUX)) {
        REQUIRE(!operation->aux, "the epilogue takes no aux pointer");
        return CUBLAS_STATUS_SUCCESS;
    }
    bool is_mask = operation->epilogue & (EPILOGUE_RELU | EPILOGUE_DRELU);
    int64_t packed = is_mask ? 8 : 1;
    int64_t multiple = is_mask ? 128 : 8;
    REQUIRE(operation->aux && operation->aux % 16 == 0,
            "the epilogue needs an aux pointer, aligned to 16 bytes");
    REQUIRE(operation->aux_leading >= product->m && operation->aux_leading % multiple == 0,
            "the aux ld must be a multiple of %" PRId64 ", and at least the rows of D", multiple);
    product->aux = (Matrix){operation->aux,
                            is_mask ? DTYPE_U8 : product->matrices[MATRIX_D].dtype,
                            false,
                            product->n,
                            ceil_divide(product->m, packed),
                            operation->aux_leading / packed,
                            operation->aux_batch_stride / packed};
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t describe_epilogue(const Operation *operation, const Layout *const *layouts,
                                        Product *product) {
    const int32_t epilogue = product->epilogue = operation->epilogue;
    const Matrix *d = &product->matrices[MATRIX_D];
    REQUIRE(is_known_epilogue(epilogue), "epilogue %d is unknown", epilogue);
    bool has_bias = epilogue & (EPILOGUE_BIAS | EPILOGUE_BGRAD | EPILOGUE_BGRADA | EPILOGUE_BGRADB);
    REQUIRE(!d->by_rows || !(has_bias || (epilogue & EPILOGUE_AUX)),
            "the epilogue needs a column-major D");
    REQUIRE(epilogue != EPILOGUE_BGRADA || (operation->transposes[MATRIX_A] == CUBLAS_OP_N &&
                                            layouts[MATRIX_A]->order == CUBLASLT_ORDER_COL),
            "BGRADA needs a column-major A with op N");
    REQUIRE(epilogue != EPILOGUE_BGRADB || (operation->transposes[MATRIX_B] == CUBLAS_OP_T &&
                                            layouts[MATRIX_B]->order == CUBLASLT_ORDER_COL),
            "BGRADB needs a column-major B with op T");
    if (has_bias) {
        REQUIRE(operation->bias && operation->bias % (uint64_t)dtype_size(d->dtype) == 0,
                "the epilogue needs an aligned bias pointer");
        int64_t length = epilogue == EPILOGUE_BGRADB ? product->n : product->m;
        product->bias = (Matrix){
            operation->bias, d->dtype, false, 1, length, length, operation->bias_batch_stride};
    }
    return describe_aux(operation, product);
}

// Whether the batches of a matrix share no element, whether they follow or interleave each other.
static bool batches_are_apart(const Matrix *matrix, int64_t batches) {
    return batches == 1 ||
           matrix->batch_stride >= (matrix->lines - 1) * matrix->leading + matrix->length ||
           (matrix->batch_stride >= matrix->length &&
            (batches - 1) * matrix->batch_stride + matrix->length <= matrix->leading);
}

// Fills all of the product that the descriptors decide.
static cublasStatus_t describe(const void *context, const Operation *operation,
                               const Layout *const *layouts, Product *product) {
    REQUIRE_HANDLE(context, CONTEXT_KIND);
    REQUIRE_HANDLE(operation, OPERATION_KIND);
    Matrix *matrices = product->matrices;
    for (int i = 0; i < MATRICES; i++) {
        REQUIRE_HANDLE(layouts[i], LAYOUT_KIND);
        TRY(describe_matrix(layouts[i], i, i < MATRIX_C ? operation->transposes[i] : CUBLAS_OP_N,
                            &matrices[i]));
        REQUIRE(layouts[i]->batches > 0 && layouts[i]->batches == layouts[0]->batches,
                "the batch counts must be equal and positive");
    }
    product->batches = layouts[0]->batches;
    REQUIRE(product->batches <= MOST_BATCHES, "a batch may not exceed %d", MOST_BATCHES);
    product->m = rows_of(&matrices[MATRIX_D]);
    product->n = columns_of(&matrices[MATRIX_D]);
    product->k = columns_of(&matrices[MATRIX_A]);
    REQUIRE(rows_of(&matrices[MATRIX_A]) == product->m &&
                columns_of(&matrices[MATRIX_B]) == product->n &&
                rows_of(&matrices[MATRIX_B]) == product->k &&
                rows_of(&matrices[MATRIX_C]) == product->m &&
                columns_of(&matrices[MATRIX_C]) == product->n &&
                layouts[MATRIX_C]->order == layouts[MATRIX_D]->order,
            "the shapes of op(A), op(B), C and D do not fit");
    REQUIRE(batches_are_apart(&matrices[MATRIX_D], product->batches), "the batches of D overlap");
    REQUIRE((uint32_t)operation->pointer_mode <= CUBLASLT_POINTER_MODE_DEVICE,
            "pointer mode %d is not simulated", operation->pointer_mode);
    TRY(check_types(operation, matrices));
    product->tf32 = operation->compute_type == CUBLAS_COMPUTE_32F_FAST_TF32 &&
                    simulator_chip()->capability >= 80;
    return describe_epilogue(operation, layouts, product);
}

static uint64_t hash_numbers(uint64_t hash, const int64_t *numbers, int count) {
    for (int i = 0; i < count; i++) {
        hash = hash_bits(hash ^ (uint64_t)numbers[i]);
    }
    return hash;
}

// The heuristic sees only the alignment of the bias and the aux, so they may move.
static uint64_t hash_problem(const Operation *operation, const Layout *const *layouts) {
    const int64_t settings[] = {operation->compute_type,
                                operation->pointer_mode,
                                operation->transposes[0],
                                operation->transposes[1],
                                operation->epilogue,
                                operation->aux_leading,
                                common_divisor((int64_t)operation->bias, 16)};
    uint64_t hash = hash_numbers(0, settings, COUNT_OF(settings));
    for (int i = 0; i < MATRICES; i++) {
        const Layout *layout = layouts[i];
        const int64_t shape[] = {layout->type,        layout->order,   layout->batches,
                                 layout->rows,        layout->columns, layout->leading,
                                 layout->batch_stride};
        hash = hash_numbers(hash, shape, COUNT_OF(shape));
    }
    return hash;
}

static void offer(Offers *offers, Algorithm algorithm) {
    if (offers->count < offers->room) {
        cublasLtMatmulHeuristicResult_t *result = &offers->items[offers->count++];
        *result = (cublasLtMatmulHeuristicResult_t){
            .workspaceSize = algorithm.promise.workspace_bytes, .wavesCount = 1};
        memcpy(&result->algo, &algorithm, sizeof algorithm);
    }
}

// Those that NVIDIA's release notes report as faulty come before the sound one.
static void offer_all(Offers *offers, const Product *product, Algorithm sound) {
    Algorithm faulty = sound;
    faulty.id = SPLITTING_ALGORITHM;
    int capability = simulator_chip()->capability;
    bool may_split = capability >= 90 && capability < 120 && sound.promise.reductions &&
                     (dtype_is_narrow(product->matrices[MATRIX_A].dtype) || product->tf32);
    for (faulty.splits = 2; may_split && faulty.splits <= MOST_SPLITS; faulty.splits++) {
        int64_t part = product->k / faulty.splits;
        if (product->k % faulty.splits != 0 && part > 0 && part % STAGE_DEPTH == 0) {
            offer(offers, faulty);
        }
    }
    if (product->m == 1 || product->n == 1) {
        offer(offers, (Algorithm){sound.problem, sound.promise, .splits = 1, .is_refused = true});
    }
    offer(offers, sound);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
    ENTER();
    const Operation *operation = (const Operation *)operationDesc;
    const Layout *layouts[] = {(Layout *)Adesc, (Layout *)Bdesc, (Layout *)Cdesc, (Layout *)Ddesc};
    Product product = {0};
    TRY(describe(lightHandle, operation, layouts, &product));
    REQUIRE_HANDLE(preference, PREFERENCE_KIND);
    REQUIRE(requestedAlgoCount > 0 && heuristicResultsArray && returnAlgoCount,
            "there is no room for results");
    if (capture_forbid("a heuristic query")) {
        return CUBLAS_STATUS_INTERNAL_ERROR;
    }
    Algorithm algorithm = {hash_problem(operation, layouts), *(const Preference *)preference,
                           .splits = 1};
    for (int i = 0; i < MATRICES; i++) {
        uint32_t alignment = algorithm.promise.alignments[i];
        REQUIRE(alignment >= dtype_size(product.matrices[i].dtype) &&
                    !(alignment & (alignment - 1)),
                "%u is no alignment for %c", alignment, 'A' + i);
    }
    const Options *options = &simulator.options;
    int64_t answer = !options->epilogue || options->epilogue == operation->epilogue
                         ? options->heuristics
                         : HEURISTICS_NORMAL;
    if (answer == HEURISTICS_UNSUPPORTED) {
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    if (answer != HEURISTICS_GREEDY && algorithm.promise.workspace_bytes > USUAL_WORKSPACE) {
        algorithm.promise.workspace_bytes = USUAL_WORKSPACE;
    }
    algorithm.is_refused = answer == HEURISTICS_FALSE;
    Offers offers = {heuristicResultsArray, .room = requestedAlgoCount};
    if (answer != HEURISTICS_EMPTY) {
        offer_all(&offers, &product, algorithm);
    }
    *returnAlgoCount = offers.count;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr,
                                                    void *buf, size_t sizeInBytes,
                                                    size_t *sizeWritten) {
    ENTER();
    REQUIRE(attr == CUBLASLT_ALGO_CONFIG_ID || attr == CUBLASLT_ALGO_CONFIG_SPLITK_NUM,
            "attribute %d is not simulated", attr);
    REQUIRE(algo && buf && sizeInBytes == sizeof(int32_t), "it takes an algo and 4 bytes");
    Algorithm algorithm;
    memcpy(&algorithm, algo, sizeof algorithm);
    memcpy(buf, attr == CUBLASLT_ALGO_CONFIG_ID ? &algorithm.id : &algorithm.splits, sizeInBytes);
    if (sizeWritten) {
        *sizeWritten = sizeInBytes;
    }
    return CUBLAS_STATUS_SUCCESS;
}

static Span extent_of(const Matrix *matrix, int64_t batches) {
    int64_t elements = (batches - 1) * matrix->batch_stride +
                       (matrix->lines - 1) * matrix->leading + matrix->length;
    return (Span){matrix->address, (uint64_t)(elements * dtype_size(matrix->dtype))};
}

static cublasStatus_t place_matrices(Product *product, const void *const *pointers,
                                     const Preference *promise) {
    for (int i = 0; i < MATRICES; i++) {
        Matrix *matrix = &product->matrices[i];
        matrix->address = (uintptr_t)pointers[i];
        uint64_t stride =
            product->batches > 1 ? (uint64_t)(matrix->batch_stride * dtype_size(matrix->dtype)) : 0;
        REQUIRE(matrix->address, "%c is NULL", 'A' + i);
        REQUIRE(tensors_allow(extent_of(matrix, product->batches)), "%c lies within no one tensor",
                'A' + i);
        REQUIRE((matrix->address | stride) % promise->alignments[i] == 0,
                "%c or its batch stride breaks the promised alignment of %u bytes", 'A' + i,
                promise->alignments[i]);
    }
    Span d = extent_of(&product->matrices[MATRIX_D], product->batches);
    for (int i = 0; i < MATRIX_D; i++) {
        Span other = extent_of(&product->matrices[i], product->batches);
        REQUIRE(!spans_overlap(d, other) || (i == MATRIX_C && other.address == d.address),
                "D overlaps %c", 'A' + i);
    }
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t place_workspace(Product *product, Span given, uint64_t needed) {
    const Region *region = memory_find(given.address);
    REQUIRE(given.size >= needed, "the algo needs a workspace of %" PRIu64 " bytes", needed);
    REQUIRE(given.address % WORKSPACE_ALIGNMENT == 0, "the workspace is not aligned to 256 bytes");
    REQUIRE(given.size == 0 || (region && region_holds(region, given.address, given.size)),
            "the workspace: %s", memory_explain(given.address, given.size).text);
    for (int i = 0; i < MATRICES; i++) {
        REQUIRE(!spans_overlap(given, extent_of(&product->matrices[i], product->batches)),
                "the workspace overlaps %c", 'A' + i);
    }
    product->workspace = (Span){given.address, needed};
    return CUBLAS_STATUS_SUCCESS;
}

// Scales on the host are read now, and so frozen in a graph.
static cublasStatus_t take_scale(Product *product, const Operation *operation, int index,
                                 const void *pointer) {
    DType dtype = dtype_of(operation->scale_type);
    const Region *region = memory_find((uintptr_t)pointer);
    bool on_device = operation->pointer_mode == CUBLASLT_POINTER_MODE_DEVICE;
    REQUIRE(pointer && on_device == (region && !region->pinned),
            "%s is not where the pointer mode says", index ? "beta" : "alpha");
    if (on_device) {
        product->on_device[index] = (Matrix){(uintptr_t)pointer, dtype, false, 1, 1, 1, 0};
    } else {
        product->scales[index] = (float)scalar_read(pointer, 0, dtype).real;
    }
    return CUBLAS_STATUS_SUCCESS;
}

// The real library loads a kernel at its first use, and may have one for each beta.
static cublasStatus_t warm_up(uint64_t problem, const Product *product) {
    problem ^= product->scales[1] != 0;
    if (table_get(&problems_run, &problem, sizeof problem) == NONE) {
        if (capture_forbid("the first use of a matmul")) {
            return CUBLAS_STATUS_EXECUTION_FAILED;
        }
        table_set(&simulator.arena, &problems_run, &problem, sizeof problem, 0);
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
    ENTER();
    const Operation *operation = (const Operation *)computeDesc;
    const Layout *layouts[] = {(Layout *)Adesc, (Layout *)Bdesc, (Layout *)Cdesc, (Layout *)Ddesc};
    Product product = {0};
    TRY(describe(lightHandle, operation, layouts, &product));
    REQUIRE(algo, "without an algo, it makes a hidden heuristic query");
    Algorithm algorithm;
    memcpy(&algorithm, algo, sizeof algorithm);
    REQUIRE(algorithm.problem == hash_problem(operation, layouts),
            "the algo was not chosen for these descriptors");
    REQUIRE(C != D || Cdesc == Ddesc, "in place, C and D need the same layout handle");
    TRY(place_matrices(&product, (const void *[]){A, B, C, D}, &algorithm.promise));
    TRY(place_workspace(&product, (Span){(uintptr_t)workspace, workspaceSizeInBytes},
                        algorithm.promise.workspace_bytes));
    TRY(take_scale(&product, operation, 0, alpha));
    TRY(take_scale(&product, operation, 1, beta));
    if (stream_check(stream)) {
        return CUBLAS_STATUS_EXECUTION_FAILED;
    }
    if (algorithm.is_refused) {
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    TRY(warm_up(algorithm.problem, &product));
    product.dropped = product.k % algorithm.splits;
    product.variety = hash_bits(algorithm.problem + (uint64_t)simulator.options.seed);
    product.rounds_parts =
        dtype_is_narrow(product.matrices[MATRIX_D].dtype) &&
        (operation->compute_type == CUBLAS_COMPUTE_16F ||
         (algorithm.promise.reductions &
          (CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE)));
    Product *work = work_create(sizeof *work, "a matmul", product_run);
    product.work = work->work;
    *work = product;
    stream_submit(stream, &work->work, &simulator.counters.matmul_launches);
    return CUBLAS_STATUS_SUCCESS;
}
