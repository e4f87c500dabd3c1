// Times ampc's f32 matrix product, through the compiler and the runtime, against oneDNN's.
//
//     build/bench/gemm [CPU]
//
// CPU is as for `ampc --cpu`, and is native if left out. Both sides take OMP_NUM_THREADS threads,
// or else one for each core. DNNL_MAX_CPU_ISA=AVX2 holds oneDNN to the instructions of x86-64-v3.
#include "base/integer.h"
#include "base/random.h"
#include "codegen/compile.h"
#include "runtime/ampc.h"

#include <math.h>
#include <oneapi/dnnl/dnnl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum {
    ROUNDS = 9,
    // Before each turn, so that the other side's threads have stopped spinning.
    PAUSE_NANOSECONDS = 30 * 1000 * 1000,
    HUGE_PAGE_BYTES = 2 << 20,
};

#define WARM_SECONDS 0.01
#define TIMED_SECONDS 0.02

typedef struct {
    int64_t m, n, k;
} Shape;

typedef struct {
    Shape shape;
    bool transposed; // Whether the right side lies as [n, k], like the weight of a linear layer.
    float *left, *right, *their_result, *our_result;
    ampc_trainer *trainer;
} Contest;

typedef bool Multiply(const Contest *contest);

static bool multiply_ours(const Contest *contest) {
    return ampc_eval(contest->trainer, 1, AMPC_EVAL_OUTPUTS) == AMPC_OK;
}

static bool multiply_theirs(const Contest *contest) {
    Shape shape = contest->shape;
    return dnnl_sgemm('N', contest->transposed ? 'T' : 'N', shape.m, shape.n, shape.k, 1,
                      contest->left, shape.k, contest->right,
                      contest->transposed ? shape.k : shape.n, 0, contest->their_result,
                      shape.n) == dnnl_success;
}

static size_t bytes_of(int64_t rows, int64_t columns) {
    return (size_t)(rows * columns) * sizeof(float);
}

// On huge pages, as the runtime's memory is. Its values are in -1..1.
static float *new_matrix(Arena *arena, int64_t rows, int64_t columns, uint64_t key) {
    size_t size = (size_t)round_up((int64_t)bytes_of(rows, columns), HUGE_PAGE_BYTES);
    char *memory = arena_allocate(arena, size + HUGE_PAGE_BYTES, 1);
    float *matrix = (float *)(memory + -(uintptr_t)memory % HUGE_PAGE_BYTES);
    madvise(matrix, size, MADV_HUGEPAGE);
    for (int64_t i = 0; i < rows * columns; i++) {
        matrix[i] = 2 * random_uniform(mix64(key), (uint64_t)i) - 1;
    }
    return matrix;
}

static bool open_ours(Arena *arena, Contest *contest, const char *cpu, int threads, Error *error) {
    Shape shape = contest->shape;
    bool transposed = contest->transposed;
    const char *model =
        arena_format(arena,
                     "const batch = 1\n"
                     "param left = zeros([%ld, %ld])\n"
                     "param right = zeros([%ld, %ld])\n"
                     "forward {\n  output result = matmul(left, %s)\n}\n"
                     "train {\n  precision = f32\n}\n",
                     shape.m, shape.k, transposed ? shape.n : shape.k,
                     transposed ? shape.k : shape.n, transposed ? "transpose(right)" : "right");
    Recipe recipe = {.for_cpu = true, .cpu = cpu};
    source_add(arena, &recipe.sources, "gemm.ir", model, strlen(model));
    Compilation step;
    if (!compile(arena, &recipe, EMIT_STEP, NULL, &step, error)) {
        return false;
    }
    ampc_options options = AMPC_OPTIONS_INIT;
    options.device = "cpu";
    options.threads = threads;
    if (ampc_open_memory(step.bytes.data, step.bytes.length, &options, &contest->trainer) ||
        ampc_write_tensor(contest->trainer, "left", contest->left, bytes_of(shape.m, shape.k)) ||
        ampc_write_tensor(contest->trainer, "right", contest->right, bytes_of(shape.k, shape.n))) {
        return FAIL(error, "%s", ampc_last_error());
    }
    return true;
}

static bool check_agreement(const Contest *contest, Error *error) {
    Shape shape = contest->shape;
    if (!multiply_theirs(contest)) {
        return FAIL(error, "dnnl_sgemm failed");
    }
    if (!multiply_ours(contest) || ampc_read_output(contest->trainer, "result", contest->our_result,
                                                    bytes_of(shape.m, shape.n))) {
        return FAIL(error, "%s", ampc_last_error());
    }
    for (int64_t i = 0; i < shape.m * shape.n; i++) {
        double ours = contest->our_result[i];
        double theirs = contest->their_result[i];
        // The two sum in different orders.
        if (!(fabs(ours - theirs) <= 0x1p-22 * (double)shape.k)) {
            return FAIL(error, "element %ld is %g, and oneDNN's is %g", i, ours, theirs);
        }
    }
    return true;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// Repeats the product for at least `seconds`, and returns its GFLOP/s, or NaN if it fails.
static double rate_over(const Contest *contest, Multiply *multiply, double seconds) {
    Shape shape = contest->shape;
    double start = now();
    for (int64_t count = 1; multiply(contest); count++) {
        double elapsed = now() - start;
        if (elapsed >= seconds) {
            return 2e-9 * (double)(count * shape.m * shape.n * shape.k) / elapsed;
        }
    }
    return NAN;
}

static double take_turn(const Contest *contest, Multiply *multiply) {
    nanosleep(&(struct timespec){.tv_nsec = PAUSE_NANOSECONDS}, NULL);
    rate_over(contest, multiply, WARM_SECONDS);
    return rate_over(contest, multiply, TIMED_SECONDS);
}

static int compare_rates(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static void race(const Contest *contest) {
    double rates[2][ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        rates[0][round] = take_turn(contest, multiply_ours);
        rates[1][round] = take_turn(contest, multiply_theirs);
    }
    Shape shape = contest->shape;
    printf("%5ld %5ld %5ld  %s", shape.m, shape.n, shape.k,
           contest->transposed ? "[n, k]" : "[k, n]");
    for (int side = 0; side < 2; side++) {
        qsort(rates[side], ROUNDS, sizeof(double), compare_rates);
        printf("  %6.0f (%4.0f..%4.0f)", rates[side][ROUNDS / 2], rates[side][ROUNDS / 4],
               rates[side][ROUNDS - 1 - ROUNDS / 4]);
    }
    printf("  %4.0f%%\n", 100 * rates[0][ROUNDS / 2] / rates[1][ROUNDS / 2]);
    fflush(stdout);
}

static bool run_contest(Shape shape, bool transposed, const char *cpu, int threads, Error *error) {
    Arena arena = {0};
    Contest contest = {
        .shape = shape,
        .transposed = transposed,
        .left = new_matrix(&arena, shape.m, shape.k, 0),
        .right = new_matrix(&arena, shape.k, shape.n, 1),
        .their_result = new_matrix(&arena, shape.m, shape.n, 2),
        .our_result = new_matrix(&arena, shape.m, shape.n, 3),
    };
    bool ready =
        open_ours(&arena, &contest, cpu, threads, error) && check_agreement(&contest, error);
    if (ready) {
        race(&contest);
    }
    ampc_close(contest.trainer);
    arena_release(&arena);
    return ready;
}

// As OpenMP chooses for oneDNN.
static int count_threads(void) {
    const char *asked = getenv("OMP_NUM_THREADS");
    int threads = asked ? (int)strtol(asked, NULL, 10) : 0;
    cpu_set_t cores;
    if (threads < 1 && sched_getaffinity(0, sizeof cores, &cores) == 0) {
        threads = CPU_COUNT(&cores);
    }
    return threads;
}

int main(int count, char **arguments) {
    static const Shape shapes[] = {
        {8, 2048, 2048}, {512, 8, 576}, {50176, 144, 24}, {512, 1536, 576}, {1576, 384, 1536},
    };
    if (count > 2 || (count == 2 && arguments[1][0] == '-')) {
        fprintf(stderr, "usage: %s [CPU]\n", arguments[0]);
        return 2;
    }
    const char *cpu = count == 2 ? arguments[1] : "native";
    int threads = count_threads();
    const dnnl_version_t *version = dnnl_version();
    printf("GFLOP/s on %d thread%s for %s: median (quartiles) of %d turns each\n", threads,
           threads == 1 ? "" : "s", cpu, ROUNDS);
    printf("    m     n     k   right                 ampc           oneDNN %d.%d  ratio\n",
           version->major, version->minor);
    for (int i = 0; i < 2 * COUNT_OF(shapes); i++) {
        Error error;
        if (!run_contest(shapes[i / 2], i % 2, cpu, threads, &error)) {
            fprintf(stderr, "%s: %s\n", arguments[0], error.message);
            return 1;
        }
    }
    return 0;
}
