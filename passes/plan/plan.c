#include "passes/plan/plan.h"

#include "ir/lowered.h"

#include <inttypes.h>

typedef struct {
    const Plan *plan;
    bool offsets;
    Text *text;
} Printer;

Wave *plan_add_wave(const Plan *plan, LaunchList *list) {
    PUSH(plan->program->arena, *list, (Wave){0});
    return &list->items[list->count - 1];
}

const char *list_heading(const Program *program, int32_t at) {
    static const char *const names[LIST_COUNT] = {
#define X(id, name) name,
        LISTS(X)
#undef X
    };
    ListKind list = (ListKind)(at % LIST_COUNT);
    return program_shards(program) > 1 && list_differs_by_rank(list)
               ? arena_format(program->arena, "list %s of rank %d", names[list], at / LIST_COUNT)
               : arena_format(program->arena, "list %s", names[list]);
}

static void print_buffer(const Printer *printer, BufferId id) {
    const Program *program = printer->plan->program;
    if (id < program->variables.count) {
        text_print(printer->text, "@");
        lowered_print_name(program->variables.items[id].name, printer->text);
    } else {
        text_print(printer->text, "t%d", id - program->variables.count);
    }
    if (printer->offsets) {
        Buffer buffer = printer->plan->buffers.items[id];
        text_print(printer->text, "[%" PRId64 "..%" PRId64 "]", buffer.offset,
                   buffer.offset + buffer.bytes);
    }
}

static void print_call(const Printer *printer, const Call *call) {
    const Kernel *kernel = printer->plan->kernels.items[call->kernel];
    text_print(printer->text, "    k%d on %" PRId64 " x %" PRId64 ":", call->kernel, call->rows,
               kernel->columns);
    for (int i = 0; i < kernel->slots.count; i++) {
        text_print(printer->text, "%s %s", i ? "," : "",
                   kernel->slots.items[i].written ? "write " : "");
        if (call->arguments[i].buffer == NONE) {
            text_print(printer->text, "%" PRId64, call->arguments[i].number);
        } else {
            print_buffer(printer, call->arguments[i].buffer);
            if (call->arguments[i].number) {
                text_print(printer->text, "+%" PRId64, call->arguments[i].number);
            }
        }
    }
    text_print(printer->text, "\n");
}

static void print_collective(const Printer *printer, const Collective *collective) {
    static const char *const kinds[] = {"sum", "max", "reduce", "broadcast"};
    text_print(printer->text, "    %s%s across ranks", collective->is_bucket ? "bucket: " : "",
               kinds[collective->kind]);
    if (collective->kind == COLLECTIVE_REDUCE || collective->kind == COLLECTIVE_BROADCAST) {
        text_print(printer->text, ", root %d", collective->root);
    }
    text_print(printer->text, ": %s[%" PRId64 "] from ", dtype_name(collective->dtype),
               collective->count);
    print_buffer(printer, collective->buffer);
    text_print(printer->text, "+%" PRId64 "\n", collective->start);
}

static void print_list(const Printer *printer, const LaunchList *list) {
    for (int at = 0; at < list->count; at++) {
        const Wave *wave = &list->items[at];
        text_print(printer->text, "  wave %d", at);
        if (wave->parts) {
            text_print(printer->text, ", a chain in %" PRId64 " parts", wave->parts);
        }
        text_print(printer->text, "\n");
        for (int i = 0; i < wave->calls.count; i++) {
            print_call(printer, &wave->calls.items[i]);
        }
        for (int i = 0; i < wave->collectives.count; i++) {
            print_collective(printer, &wave->collectives.items[i]);
        }
    }
}

void plan_print(const Plan *plan, bool offsets, Text *text) {
    if (offsets) {
        text_print(text, "memory: %" PRId64 " bytes\n", plan->memory_bytes);
    }
    for (KernelId id = 0; id < plan->kernels.count; id++) {
        text_print(text, "\nk%d: ", id);
        kernel_print(plan->kernels.items[id], text);
    }
    for (int32_t at = 0; at < plan->list_count; at++) {
        if (plan->lists[at].count) {
            text_print(text, "\n%s\n", list_heading(plan->program, at));
            print_list(&(Printer){plan, offsets, text}, &plan->lists[at]);
        }
    }
}
