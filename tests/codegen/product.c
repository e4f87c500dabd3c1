// Runs the CPU's matrix product against a plain sum, at the edges of its tiles, blocks and units.
#include "codegen/cpu/product.h"
#include "base/integer.h"
#include "base/random.h"
#include "ir/graph.h"
#include "tests/codegen/machine_code.h"
#include "tests/support/cpu.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>

enum {
    PAGE_BYTES = 4096
};

typedef enum {
    SLOT_LEFT,
    SLOT_RIGHT,
    SLOT_RESULT,
    SLOT_COUNT,
} SlotName;

typedef struct {
    int64_t batch, m, n, k;
} Shape;

// The kernel computes result += left * right, so that an element that is written twice shows.
typedef struct {
    Shape shape;
    DType dtype;
    bool left_transposed, right_transposed;
    int64_t gap;     // Unused elements between the rows of a factor.
    bool overwrites; // Computes result = left * right instead.
    bool has_long_map;
} Case;

// Memory that ends where an unreadable page begins, and starts out as NaN of any type.
typedef struct {
    char *data, *mapping;
    size_t size, mapped;
} Fenced;

static Fenced fenced_create(int64_t size) {
    size_t usable = (size_t)round_up(size, PAGE_BYTES);
    Fenced memory = {.size = (size_t)size, .mapped = usable + PAGE_BYTES};
    memory.mapping = mmap(NULL, memory.mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert(memory.mapping != MAP_FAILED &&
              !mprotect(memory.mapping, usable, PROT_READ | PROT_WRITE));
    memset(memory.mapping, 0xff, usable);
    memory.data = memory.mapping + usable - size;
    return memory;
}

// A slot's matrices, one below the other, as they lie in memory.
typedef struct {
    DType dtype;
    int64_t rows, columns, stride;
    bool transposed;
} Layout;

static Layout layout_of(Case test, SlotName slot) {
    Shape shape = test.shape;
    if (slot == SLOT_RESULT) {
        return (Layout){DTYPE_F32, shape.m, shape.n, shape.n, false};
    }
    bool transposed = slot == SLOT_LEFT ? test.left_transposed : test.right_transposed;
    int64_t height = slot == SLOT_LEFT ? shape.m : shape.k;
    int64_t width = slot == SLOT_LEFT ? shape.k : shape.n;
    int64_t columns = transposed ? height : width;
    return (Layout){test.dtype, transposed ? width : height, columns, columns + test.gap,
                    transposed};
}

static int64_t bytes_of(Shape shape, Layout layout) {
    int64_t last_row = shape.batch * layout.rows - 1;
    return (last_row * layout.stride + layout.columns) * dtype_size(layout.dtype);
}

static ValueId add_value(Arena *arena, Kernel *kernel, Value value) {
    value.depends = ON_ROW | ON_COLUMN;
    PUSH(arena, kernel->values, value);
    return kernel->values.count - 1;
}

static const Kernel *make_kernel(Arena *arena, Case test) {
    Shape shape = test.shape;
    Kernel *kernel = NEW(arena, Kernel, 1);
    *kernel = (Kernel){.kind = KERNEL_PRODUCT, .columns = shape.n, .sweeps = 1};
    Indices *indices = &kernel->indices;
    indices->arena = arena;
    IndexId index = NONE;
    for (SlotName slot = 0; slot < SLOT_COUNT; slot++) {
        Layout layout = layout_of(test, slot);
        IndexId row = index_loop(indices, LOOP_ROW, shape.batch * layout.rows);
        IndexId column = index_loop(indices, LOOP_COLUMN, layout.columns);
        index = index_multiply_add(indices, row, layout.stride, column);
        int64_t alignment = common_divisor(bytes_of(shape, layout), 64);
        PUSH(arena, kernel->slots, (Slot){true, slot == SLOT_RESULT, layout.dtype, alignment});
        if (slot != SLOT_RESULT || !test.overwrites) {
            Value load = {.kind = VALUE_LOAD, .dtype = layout.dtype, .index = index, .slot = slot};
            add_value(arena, kernel, load);
        }
    }
    ValueId result = add_value(arena, kernel, (Value){.kind = VALUE_PRODUCT, .dtype = DTYPE_F32});
    for (int i = 0; test.has_long_map && i < 12; i++) {
        Value same = {VALUE_APPLY, OP_MAXIMUM, DTYPE_F32, 2, .operands = {result, result}};
        result = add_value(arena, kernel, same);
    }
    if (!test.overwrites) {
        Value sum = {VALUE_APPLY, OP_ADD, DTYPE_F32, 2, .operands = {SLOT_RESULT, result}};
        result = add_value(arena, kernel, sum);
    }
    PUSH(arena, kernel->writes, (Write){SLOT_RESULT, index, result, NONE, false});
    Factor left = {SLOT_LEFT, test.left_transposed};
    Factor right = {SLOT_RIGHT, test.right_transposed};
    kernel->product = (Product){shape.batch, shape.m, shape.n, shape.k, left, right};
    return kernel;
}

static void emit_kernel(MachineCode *code, const Kernel *kernel) {
    LLVMValueRef function = machine_code_add(code);
    Emitter *emitter = emitter_create(&code->arena, &code->unit, kernel);
    for (SlotName slot = 0; slot < SLOT_COUNT; slot++) {
        emitter->slots[slot] = machine_code_address(code, slot);
    }
    cpu_product_emit(emitter, &code->unit.x86, LLVMGetParam(function, 1), LLVMGetParam(function, 2),
                     LLVMGetParam(function, 3));
    LLVMBuildRetVoid(code->unit.builder);
}

// Fills a slot with values in -1..1, and gives them untransposed in `values`.
static Fenced fill_slot(Arena *arena, Case test, SlotName slot, float **values) {
    Layout layout = layout_of(test, slot);
    int64_t rows = test.shape.batch * layout.rows;
    Fenced memory = fenced_create(bytes_of(test.shape, layout));
    *values = NEW(arena, float, rows *layout.columns);
    for (int64_t row = 0; row < rows; row++) {
        int64_t within = row % layout.rows;
        float *matrix = *values + (row - within) * layout.columns;
        for (int64_t column = 0; column < layout.columns; column++) {
            int64_t at = row * layout.stride + column;
            double uniform = random_uniform(mix64(slot), (uint64_t)at);
            Scalar value = scalar_from_double(2 * uniform - 1, layout.dtype);
            scalar_write(memory.data, at, layout.dtype, value);
            matrix[layout.transposed ? column * layout.rows + within
                                     : within * layout.columns + column] = (float)value.real;
        }
    }
    return memory;
}

// Returns the first wrong element, or NONE. Rounding errors add up like a random walk.
static int64_t find_wrong(Case test, float *const *values, const float *result) {
    Shape shape = test.shape;
    double tolerance = 0x1p-22 * (double)(shape.k + 1);
    for (int64_t at = 0; at < shape.batch * shape.m * shape.n; at++) {
        int64_t row = at / shape.n;
        const float *left = values[SLOT_LEFT] + row * shape.k;
        const float *right = values[SLOT_RIGHT] + row / shape.m * shape.k * shape.n + at % shape.n;
        double sum = test.overwrites ? 0 : values[SLOT_RESULT][at];
        for (int64_t i = 0; i < shape.k; i++) {
            sum += (double)left[i] * right[i * shape.n];
        }
        if (!(fabs(result[at] - sum) <= tolerance)) {
            return at;
        }
    }
    return NONE;
}

// Runs all units in calls of `step` each, and gives each call fresh scratch memory.
static void run_units(CpuKernel *function, const Fenced *slots, Fenced scratch, int64_t units,
                      int64_t step) {
    int64_t arguments[SLOT_COUNT];
    for (SlotName slot = 0; slot < SLOT_COUNT; slot++) {
        arguments[slot] = (intptr_t)slots[slot].data;
    }
    for (int64_t begin = 0; begin < units; begin += step) {
        memset(scratch.data, 0xff, scratch.size);
        function(arguments, begin, begin, scratch.data);
        function(arguments, begin, min_of(begin + step, units), scratch.data);
    }
}

static void check_case(const char *cpu, Case test) {
    MachineCode code;
    machine_code_open(&code, cpu);
    const Kernel *kernel = make_kernel(&code.arena, test);
    emit_kernel(&code, kernel);
    machine_code_load(&code);
    CpuKernel *function = machine_code_kernel(&code, 0);
    int64_t units = cpu_product_units(kernel, &code.unit.x86);
    Fenced scratch = fenced_create(cpu_product_scratch(kernel, &code.unit.x86));
    Fenced slots[SLOT_COUNT];
    float *values[SLOT_COUNT];
    for (SlotName slot = 0; slot < SLOT_COUNT; slot++) {
        slots[slot] = fill_slot(&code.arena, test, slot, &values[slot]);
    }

    Fenced result = slots[SLOT_RESULT];
    run_units(function, slots, scratch, units, units);
    float *in_one_call = arena_copy(&code.arena, result.data, result.size);
    int64_t wrong = find_wrong(test, values, in_one_call);
    bool repeats = true;
    for (int64_t step = 1; step <= 3; step += 2) {
        memcpy(result.data, values[SLOT_RESULT], result.size);
        run_units(function, slots, scratch, units, step);
        repeats &= !memcmp(result.data, in_one_call, result.size);
    }
    cr_expect(wrong == NONE && repeats,
              "%s, %s, %ld x %ld x %ld x %ld, transposed %d and %d: element %ld is wrong%s", cpu,
              dtype_name(test.dtype), test.shape.batch, test.shape.m, test.shape.n, test.shape.k,
              test.left_transposed, test.right_transposed, wrong,
              repeats ? "" : ", or depends on how units are shared out");

    for (SlotName slot = 0; slot < SLOT_COUNT; slot++) {
        munmap(slots[slot].mapping, slots[slot].mapped);
    }
    munmap(scratch.mapping, scratch.mapped);
    machine_code_close(&code);
}

// Each shape is tried with all four transpositions, and the types take turns.
static void check_shapes(const char *cpu) {
    static const Shape shapes[] = {
        {1, 1, 1, 1},      {1, 1, 129, 1100},  {2, 8, 2100, 40},  {1, 13, 33, 2100},
        {1, 16, 10, 128},  {1, 3, 50257, 5},   {1, 17, 1, 300},   {1, 32, 64, 64},
        {3, 37, 10, 129},  {1, 129, 129, 1},   {1, 50, 1100, 8},  {2, 49, 81, 530},
        {1, 600, 70, 590}, {1, 18, 600, 1030}, {1, 20, 3, 50257}, {5, 7, 17, 9},
        {1, 24, 10, 1000}, {1, 40, 1500, 5},
    };
    static const DType dtypes[] = {DTYPE_F16, DTYPE_BF16, DTYPE_F32};
    for (int i = 0; i < 4 * COUNT_OF(shapes); i++) {
        check_case(cpu,
                   (Case){shapes[i / 4], dtypes[i % 3], i & 1, i & 2, i % 5, false, i % 7 < 2});
    }
    // Too many sums to wait for the next block of k all at once.
    check_case(cpu, (Case){{1, 1030, 380, 200}, DTYPE_F32, true, true, 0, true, false});
    // Results this large are written past the caches, unless they are also read.
    check_case(cpu, (Case){{1, 1031, 2064, 3}, DTYPE_F16, true, false, 0, true, false});
    check_case(cpu, (Case){{1, 1031, 2064, 3}, DTYPE_F16, true, false, 0, false, false});
}

Test(product, matches_a_plain_sum_with_avx2) {
    check_shapes("x86-64-v3");
}

Test(product, matches_a_plain_sum_with_the_tiles_of_avx512) {
    check_shapes(wide_cpu());
}
