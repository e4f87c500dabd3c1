// In a small step, threads take as long to meet after a wave and to trade its results as to compute
// them. But most kernels need only the rows that the same thread has just made. So a small list is
// regrouped: such kernels join in a chain, a wave through which each thread takes its own rows, and
// the weights' gradients wait for its end.
#include "passes/plan/launch/launch.h"

#include "base/integer.h"

enum {
    // Of a list's temporaries. Regrouping may keep them all live at once.
    MOST_BYTES = 2 << 20
};

// ---- Periods ----
//
// A call has a period in a buffer if, within each stretch of that many bytes, its rows take equal
// shares in order. Where two calls have one period, a part of the one meets only that of the other.

static int64_t period_of_access(const Kernel *kernel, const Call *call, int32_t slot, IndexId id) {
    const Index *index = index_at(&kernel->indices, id);
    int64_t stride = 0;
    int64_t last = index->max;
    for (const Term *term = index->terms; term < index->terms + index->term_count; term++) {
        if (term->kind == TERM_LOOP && term->operand == LOOP_ROW) {
            stride = term->coefficient;
            last -= stride * (term->size - 1);
        } else if (term->kind != TERM_LOOP &&
                   (term->kind == TERM_VALUE ||
                    index_at(&kernel->indices, term->operand)->depends & ON_ROW)) {
            return 0;
        }
    }
    if (stride <= 0 || index->min < 0) {
        return 0;
    }
    int64_t size = dtype_size(kernel->slots.items[slot].dtype);
    int64_t start = call->arguments[slot].number / size % (stride * call->rows);
    return start + last < stride ? stride * call->rows * size : 0;
}

// Each part of a product reads all of its right side.
static bool follows_rows(const Kernel *kernel, ValueId load) {
    if (kernel->kind != KERNEL_PRODUCT) {
        return true;
    }
    ValueId left = kernel->product.left.value;
    ValueId right = kernel->product.right.value;
    bool are_apart = right == left + 1 && kernel->values.items[right].kind == VALUE_LOAD;
    return load == left ? are_apart : load > max_of(left, right);
}

static int64_t agree(int64_t period, int64_t other) {
    return period == NONE || period == other ? other : 0;
}

static bool is_divisible(const Kernel *kernel, const Call *call) {
    bool has_rows = kernel->kind == KERNEL_MAP || kernel->kind == KERNEL_ROW;
    return has_rows ? divides_in_bands(call->rows) : is_small_product(kernel);
}

// 0 if it has none.
static int64_t period_of(const Kernel *kernel, const Call *call, int32_t slot) {
    int64_t period = is_divisible(kernel, call) ? NONE : 0;
    for (ValueId id = 0; period && id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        if (value->kind == VALUE_LOAD && value->slot == slot) {
            period = follows_rows(kernel, id)
                         ? agree(period, period_of_access(kernel, call, slot, value->index))
                         : 0;
        }
    }
    for (int32_t i = 0; period && i < kernel->writes.count; i++) {
        const Write *write = &kernel->writes.items[i];
        if (write->slot == slot) {
            period = agree(period, period_of_access(kernel, call, slot, write->index));
        }
    }
    return max_of(period, 0);
}

// ---- Phases ----
//
// Threads meet only between phases, which count from 1.

// The last phase that has touched a buffer, and the period that all its calls have there.
typedef struct {
    int32_t phase;
    int64_t period;
} Touch;

typedef struct {
    Touch written, used;
} History;

typedef struct {
    ARRAY(const Call *) calls;
    bool has_chain;
} Phase;

typedef struct {
    Plan *plan;
    Arena *arena;
    History *histories; // By buffer.
    Phase *phases;
} Grouper;

static int32_t join_phase(Grouper *s, const Call *call) {
    const Kernel *kernel = s->plan->kernels.items[call->kernel];
    int64_t phase = 1;
    int64_t chained = 0;
    for (int32_t i = 0; i < kernel->slots.count; i++) {
        if (call->arguments[i].buffer == NONE) {
            continue;
        }
        const History *history = &s->histories[call->arguments[i].buffer];
        Touch last = kernel->slots.items[i].written ? history->used : history->written;
        bool follows = last.period && last.period == period_of(kernel, call, i);
        phase = max_of(phase, last.phase + !follows);
        chained = max_of(chained, follows ? last.phase : 0);
    }
    s->phases[phase].has_chain |= chained == phase;
    PUSH(s->arena, s->phases[phase].calls, call);
    return (int32_t)phase;
}

static void touch(Touch *last, Touch next) {
    if (next.phase > last->phase) {
        *last = next;
    } else if (next.phase == last->phase) {
        last->period = agree(last->period, next.period);
    }
}

static void note_touches(Grouper *s, const Call *call, int32_t phase) {
    const Kernel *kernel = s->plan->kernels.items[call->kernel];
    for (int32_t i = 0; i < kernel->slots.count; i++) {
        if (call->arguments[i].buffer == NONE) {
            continue;
        }
        History *history = &s->histories[call->arguments[i].buffer];
        Touch next = {phase, period_of(kernel, call, i)};
        touch(&history->used, next);
        if (kernel->slots.items[i].written) {
            touch(&history->written, next);
        }
    }
}

// The calls of one wave never wait for each other, though they may write parts of one buffer.
static void assign_phases(Grouper *s, const Wave *wave) {
    int32_t *phases = NEW(s->arena, int32_t, wave->calls.count);
    for (int32_t i = 0; i < wave->calls.count; i++) {
        phases[i] = join_phase(s, &wave->calls.items[i]);
    }
    for (int32_t i = 0; i < wave->calls.count; i++) {
        note_touches(s, &wave->calls.items[i], phases[i]);
    }
}

// ---- Waves ----

static bool is_in_chain(const Plan *plan, const Phase *phase, const Call *call) {
    return phase->has_chain && is_divisible(plan->kernels.items[call->kernel], call);
}

static void add_chain(Plan *plan, LaunchList *list, const Phase *phase) {
    Wave *chain = plan_add_wave(plan, list);
    for (int32_t i = 0; i < phase->calls.count; i++) {
        const Call *call = phase->calls.items[i];
        if (is_in_chain(plan, phase, call)) {
            PUSH(plan->program->arena, chain->calls, *call);
            chain->parts = common_divisor(chain->parts, call->rows / BAND_ROWS);
        }
    }
}

// What is in no chain goes in reverse. Then the gradients come in the update's order, and each
// tends to be read by the thread that has made it.
static void add_rest(Plan *plan, LaunchList *list, const Phase *phase) {
    Wave *rest = NULL;
    for (int32_t i = phase->calls.count - 1; i >= 0; i--) {
        const Call *call = phase->calls.items[i];
        if (!is_in_chain(plan, phase, call)) {
            rest = rest ? rest : plan_add_wave(plan, list);
            PUSH(plan->program->arena, rest->calls, *call);
        }
    }
}

static void renew_lifetimes(Plan *plan, const LaunchList *list, BufferId first) {
    for (BufferId id = first; id < plan->buffers.count; id++) {
        plan->buffers.items[id].first_wave = list->count;
    }
    for (int32_t at = 0; at < list->count; at++) {
        const Wave *wave = &list->items[at];
        for (const Call *call = wave->calls.items; call < wave->calls.items + wave->calls.count;
             call++) {
            for (int32_t i = 0; i < plan->kernels.items[call->kernel]->slots.count; i++) {
                if (call->arguments[i].buffer != NONE) {
                    Buffer *buffer = &plan->buffers.items[call->arguments[i].buffer];
                    buffer->first_wave = (int32_t)min_of(buffer->first_wave, at);
                    buffer->last_wave = at;
                }
            }
        }
    }
}

static bool may_regroup(const Plan *plan, const LaunchList *list, BufferId first) {
    bool may = plan->target.prefers & PREFERS_CHAINS;
    int64_t bytes = 0;
    for (BufferId id = first; may && id < plan->buffers.count; id++) {
        bytes += plan->buffers.items[id].bytes;
        may = bytes <= MOST_BYTES;
    }
    for (int32_t at = 0; may && at < list->count; at++) {
        may = !list->items[at].collectives.count;
    }
    return may;
}

void form_chains(Plan *plan, Arena *scratch, LaunchList *list, BufferId first) {
    if (!may_regroup(plan, list, first)) {
        return;
    }
    int32_t count = list->count;
    Grouper s = {plan, scratch, NEW(scratch, History, plan->buffers.count),
                 NEW(scratch, Phase, count + 1)};
    for (int32_t at = 0; at < count; at++) {
        assign_phases(&s, &list->items[at]);
    }
    bool has_chain = false;
    for (int32_t phase = 1; phase <= count; phase++) {
        has_chain |= s.phases[phase].has_chain;
    }
    if (!has_chain) {
        return;
    }
    *list = (LaunchList){0};
    for (const Phase *phase = s.phases + 1; phase <= s.phases + count; phase++) {
        if (phase->has_chain) {
            add_chain(plan, list, phase);
        }
        add_rest(plan, list, phase);
    }
    renew_lifetimes(plan, list, first);
}
