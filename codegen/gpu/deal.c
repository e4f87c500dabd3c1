// Neighbouring threads take neighbouring vectors, so a warp's accesses coalesce. Where that would
// leave processors idle, vectors get narrower, or several threads share a reduction.
#include "codegen/gpu/deal.h"

#include "base/integer.h"

enum {
    VECTOR_BYTES = 16, // The widest access.
    SECTOR_BYTES = 32,
    // With fewer threads than about this, a large GPU has processors that stand idle.
    BUSY_THREADS = 1 << 15,
    // The longest rows that one thread keeps in its registers, and that one warp sweeps.
    THREAD_COLUMNS = 16,
    WARP_COLUMNS = 1024,
    // The longest column that one thread walks where there are threads enough, and where not.
    LONG_COLUMN = 256,
    SHORT_COLUMN = 16,
    // The threads side by side in a block whose columns are split. Their vectors make a cache line.
    COLUMN_THREADS = 8,
    // From here on, a scatter's threads would find few of the indices to be their own.
    GROUPED_PARTS = 8,
};

int64_t longest_column(const Kernel *kernel) {
    int64_t turns = 1;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        turns = max_of(turns, value->kind == VALUE_SERIAL_REDUCE ? value->extent : 1);
    }
    return turns;
}

int64_t count_loads(const Kernel *kernel, unsigned loops) {
    int64_t loads = 0;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        loads += value->kind == VALUE_LOAD && (value->depends & loops) == loops;
    }
    return loads;
}

// A thread takes a vector of 16-bit elements, unless wider ones make over a ninth of the traffic.
// Of those it would take two vectors, and each access of a warp would use half of every sector.
static int choose_lanes(const Kernel *kernel) {
    int64_t bytes[2] = {0}; // Of a point, in narrow elements and in wide ones.
    int64_t turns = longest_column(kernel);
    // A warp that takes several rows reads a vector of the columns once for them all.
    bool has_rows = 2 * kernel->columns <= WARP_THREADS * VECTOR_BYTES / 2;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        if (value->kind == VALUE_LOAD && (value->depends & ON_COLUMN) &&
            !(value->depends == ON_COLUMN && has_rows)) {
            bytes[dtype_size(value->dtype) > 2] +=
                dtype_size(value->dtype) * (value->depends & ON_SERIAL ? turns : 1);
        }
    }
    for (int32_t i = 0; i < kernel->writes.count; i++) {
        const Write *write = &kernel->writes.items[i];
        int64_t size = write->per_row ? 0 : dtype_size(kernel->slots.items[write->slot].dtype);
        bytes[size > 2] += size;
    }
    bool is_narrow = bytes[0] && bytes[0] >= 8 * bytes[1] && kernel->kind != KERNEL_SCATTER;
    return (int)common_divisor(kernel->columns, VECTOR_BYTES / (is_narrow ? 2 : 4));
}

// A row that is swept again stays in registers, THREAD_COLUMNS elements in each thread if it can.
// Where a block holds several rows of several warps, its barriers need them all to exist.
static int64_t threads_for_sweeps(const Kernel *kernel, Share share, int64_t threads) {
    int64_t wanted = WARP_THREADS;
    while (wanted < BLOCK_THREADS && wanted * THREAD_COLUMNS < kernel->columns) {
        wanted *= 2;
    }
    return wanted == WARP_THREADS || share.row_multiple % (BLOCK_THREADS / wanted) == 0 ? wanted
                                                                                        : threads;
}

// A row is reduced by one thread, or by a part of a warp, up to a block.
static void deal_rows(const Kernel *kernel, Share share, Deal *deal) {
    int64_t columns = kernel->columns;
    if (columns <= THREAD_COLUMNS) {
        deal->row_threads = 1;
        return;
    }
    int64_t threads = columns <= WARP_COLUMNS ? WARP_THREADS : BLOCK_THREADS;
    threads = kernel->sweeps > 1 ? threads_for_sweeps(kernel, share, threads) : threads;
    // Where there are rows enough, a warp takes several rather than narrower vectors.
    while (share.launch_points / deal->lanes >= BUSY_THREADS && threads <= WARP_THREADS &&
           threads / 2 * deal->lanes >= columns) {
        threads /= 2;
    }
    while (deal->lanes > 1 && share.launch_points / deal->lanes < BUSY_THREADS &&
           columns / deal->lanes < threads) {
        deal->lanes /= 2;
    }
    deal->row_threads = threads;
}

// A long column keeps its thread waiting whatever else the launch holds, so only its own threads
// count. Those side by side must still fill their sectors.
static void split_columns(const Kernel *kernel, Share share, Deal *deal) {
    int64_t turns = longest_column(kernel);
    int64_t threads = share.rows * deal->row_threads;
    int64_t across =
        max_of(COLUMN_THREADS, min_of(SECTOR_BYTES / 2 / deal->lanes, deal->row_threads));
    while (2 * across * deal->splits <= BLOCK_THREADS && turns >= 4 * (int64_t)deal->splits &&
           (threads * deal->splits < 2 * (int64_t)MULTIPROCESSORS * BLOCK_THREADS ||
            turns > (int64_t)LONG_COLUMN * deal->splits)) {
        deal->splits *= 2;
    }
}

// A vector of the columns, such as a norm's weights, may outweigh the tensor that it scales. A
// thread with two rows reads it once.
static bool shares_columns(const Kernel *kernel, Share share, Deal deal) {
    return kernel->kind == KERNEL_MAP && longest_column(kernel) == 1 &&
           count_loads(kernel, ON_COLUMN) > count_loads(kernel, ON_ROW | ON_COLUMN) &&
           share.row_multiple % 2 == 0 && kernel->columns % SECTOR_BYTES == 0 &&
           share.rows * deal.row_threads >= 8 * (int64_t)BUSY_THREADS;
}

Deal gpu_deal(const Kernel *kernel, Share share) {
    Deal deal = {.lanes = choose_lanes(kernel), .splits = 1, .rows = 1};
    deal.row_threads = kernel->columns / deal.lanes;
    if (kernel->kind == KERNEL_ROW) {
        deal_rows(kernel, share, &deal);
    } else if (kernel->kind == KERNEL_SCATTER && kernel->scatter.parts >= GROUPED_PARTS &&
               kernel->scatter.count > WARP_THREADS) {
        deal.groups = true;
        deal.row_threads = round_up(deal.row_threads, WARP_THREADS);
    } else if (kernel->kind == KERNEL_MAP && longest_column(kernel) > SHORT_COLUMN) {
        split_columns(kernel, share, &deal);
    } else if (shares_columns(kernel, share, deal)) {
        deal.rows = 2;
    } else {
        while (deal.lanes > 1 && share.launch_points / deal.lanes < BUSY_THREADS) {
            deal.lanes /= 2;
            deal.row_threads *= 2;
        }
    }
    return deal;
}

int64_t deal_threads(Deal deal, int64_t rows) {
    return rows / deal.rows * deal.row_threads * deal.splits;
}

int64_t deal_least_threads(const Kernel *kernel, Deal deal) {
    return kernel->kind == KERNEL_ROW ? deal.row_threads : (int64_t)deal.splits * COLUMN_THREADS;
}
