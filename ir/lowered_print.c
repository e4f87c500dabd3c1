// Prints a program in the form that docs/internals/lowered.md describes.
#include "ir/lowered.h"

#include "base/utf8.h"
#include "ir/lowered_syntax.h"

#include <inttypes.h>
#include <string.h>

static bool is_plain(const char *name) {
    const char *at = name;
    while (is_name_byte(*at)) {
        at++;
    }
    return at != name && *at == '\0';
}

static void print_string(Text *text, const char *string) {
    text_print(text, "\"");
    for (size_t at = 0, length = strlen(string), size; at < length; at += size) {
        int32_t character = utf8_decode(string + at, length - at, &size);
        if (utf8_is_plain(character)) {
            text_print(text, "%s%.*s", character == '"' || character == '\\' ? "\\" : "", (int)size,
                       string + at);
        } else {
            text_print(text, "\\x%02x", (unsigned char)string[at]);
            size = 1;
        }
    }
    text_print(text, "\"");
}

void lowered_print_name(const char *name, Text *text) {
    if (is_plain(name)) {
        text_print(text, "%s", name);
    } else {
        print_string(text, name);
    }
}

static void print_reference(Text *text, const Program *program, VariableId id) {
    text_print(text, " @");
    lowered_print_name(program->variables.items[id].name, text);
}

static void print_fields(Text *text, Fields fields, const void *record) {
    for (int i = 0; i < fields.count; i++) {
        const void *member = (const char *)record + fields.items[i].offset;
        text_print(text, " %s=", fields.items[i].name);
        switch (fields.items[i].kind) {
        case FIELD_INTEGER:
            text_print(text, "%" PRId64, *(const int64_t *)member);
            break;
        case FIELD_REAL:
            text_print(text, "%s", real_to_text(*(const double *)member, DTYPE_F64).text);
            break;
        case FIELD_DTYPE:
            text_print(text, "%s", dtype_name(*(const DType *)member));
            break;
        case FIELD_STRING:
            print_string(text, *(const char *const *)member);
            break;
        }
    }
    text_print(text, "\n");
}

static void print_settings(Text *text, const Program *program) {
    const Settings *settings = &program->settings;
    text_print(text, "settings");
    print_fields(text, settings_fields(), settings);
    text_print(text, "loss_scale %s", settings->loss_scale.dynamic ? "dynamic" : "fixed");
    print_fields(text, loss_scale_fields(settings->loss_scale.dynamic), &settings->loss_scale);
    text_print(text, "clip %s", clip_kind_name(settings->clip.kind));
    print_fields(text, clip_fields(settings->clip.kind), &settings->clip);
    if (settings->no_master_weights) {
        text_print(text, "no_master_weights\n");
    }
    if (settings->allows_tf32) {
        text_print(text, "allow_tf32\n");
    }
    if (settings->optimizer_shards > 1) {
        text_print(text, "sharded");
        print_fields(text, sharding_fields(), settings);
    }
    if (program->needs_full_rows) {
        text_print(text, "needs_full_rows ");
        print_string(text, program->needs_full_rows);
        text_print(text, "\n");
    }
    if (program->batch_statistics.location) {
        text_print(text, "batch_statistics");
        print_fields(text, statistics_fields(), &program->batch_statistics);
    }
    for (int i = 0; i < program->sites.count; i++) {
        text_print(text, "site");
        print_fields(text, site_fields(), &program->sites.items[i]);
    }
    for (int i = 0; i < program->loras.count; i++) {
        text_print(text, "lora%s", program->loras.items[i].rslora ? " rslora" : "");
        print_fields(text, lora_fields(), &program->loras.items[i]);
    }
}

static void print_variable(Text *text, const Program *program, VariableId id) {
    const Variable *variable = &program->variables.items[id];
    text_print(text, "%s", role_name(variable->role));
    print_reference(text, program, id);
    text_print(text, " : %s", type_name(variable->type).text);
    if (variable->owner != NONE) {
        text_print(text, " of");
        print_reference(text, program, variable->owner);
    }
    text_print(text, "%s%s%s\n", variable->trained ? " trained" : "",
               variable->packing ? " nf4" : "",
               variable->packing == PACKED_NF4_TRANSPOSED ? " transposed" : "");
}

// A label that repeats gets .2, .3 and so on.
static const char **name_nodes(Arena *arena, const Graph *graph) {
    const char **names = NEW(arena, const char *, graph->count);
    Table last_suffixes = {0};
    for (NodeId id = 0; id < graph->count; id++) {
        const char *label = graph->items[id].label;
        if (!label || !is_plain(label) || !is_label(label) || op_is_effect(graph->items[id].op)) {
            names[id] = arena_format(arena, "%d", id);
            continue;
        }
        const char *name = label;
        int32_t suffix = table_get(&last_suffixes, label, strlen(label));
        while (table_get(&last_suffixes, name, strlen(name)) != NONE) {
            name = arena_format(arena, "%s.%d", label, ++suffix);
        }
        table_set(arena, &last_suffixes, label, strlen(label), suffix);
        table_set(arena, &last_suffixes, name, strlen(name), 1);
        names[id] = name;
    }
    return names;
}

void lowered_print_constant(Text *text, Scalar value, DType dtype) {
    if (dtype_is_real(dtype)) {
        text_print(text, " %s", real_to_text(value.real, dtype).text);
    } else if (dtype == DTYPE_BOOL) {
        text_print(text, " %s", value.integer ? "true" : "false");
    } else {
        text_print(text, " %" PRId64, value.integer);
    }
}

void lowered_print_attributes(Text *text, const Node *node) {
    const char *names = op_info(node->op)->attributes;
    const int64_t *value = node->attributes;
    for (Attribute attribute; next_attribute(&names, &attribute);) {
        text_print(text, " %.*s=%s", attribute.length, attribute.name,
                   attribute.is_list ? "[" : "");
        for (int i = 0; i < (attribute.is_list ? node_list_length(node) : 1); i++) {
            text_print(text, "%s%" PRId64, i ? "," : "", *value++);
        }
        text_print(text, "%s", attribute.is_list ? "]" : "");
    }
}

static void print_node(Text *text, const Program *program, const Node *node,
                       const char *const *names) {
    text_print(text, "%s", op_info(node->op)->name);
    if (op_names_variable(node->op)) {
        print_reference(text, program, node->variable);
    }
    if (node->op == OP_CONSTANT) {
        lowered_print_constant(text, node->constant, node->type.dtype);
    }
    for (int i = 0; i < node->operand_count; i++) {
        const char *separator = i || op_names_variable(node->op) ? "," : "";
        bool is_condition = node->op == OP_COMBINE || (node->op == OP_STORE && i == 1);
        text_print(text, "%s %%%s", is_condition ? " if" : separator, names[node->operands[i]]);
    }
    lowered_print_attributes(text, node);
    if (!op_is_effect(node->op)) {
        text_print(text, " : %s", type_name(node->type).text);
    }
    if (node->segment) {
        text_print(text, " recompute=%d", node->segment);
    }
    text_print(text, "%s", node->minds_rows ? " minds_rows" : "");
}

// The last place in the model that a comment has accounted for.
typedef struct {
    const Source *source;
    int32_t offset;
    int line;
} Remark;

static void print_remark(Text *text, const Origin *node_origin, Remark *last) {
    const Origin *origin = origin_in_model(node_origin);
    if (!origin || !origin->source || origin->source->is_library ||
        (origin->source == last->source && origin->offset == last->offset) ||
        lowered_recognise(origin->source)) {
        return;
    }
    Remark remark = {origin->source, origin->offset, origin_line(origin)};
    if (remark.source != last->source || remark.line != last->line) {
        text_print(text, "  # ");
        lowered_print_name(remark.source->name, text);
        text_print(text, ":%d", remark.line);
    }
    *last = remark;
}

void lowered_print_graph(const Program *program, const char *heading, const Graph *graph,
                         Text *text) {
    const char **names = name_nodes(text->arena, graph);
    Remark last = {0};
    text_print(text, "\n%s {\n", heading);
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        text_print(text, "  ");
        if (!op_is_effect(node->op)) {
            text_print(text, "%%%s = ", names[id]);
        }
        print_node(text, program, node, names);
        print_remark(text, node->origin, &last);
        text_print(text, "\n");
    }
    text_print(text, "}\n");
}

void lowered_print(const Program *program, Text *text) {
    text_print(text, LOWERED_MARK " " AMPC_RELEASE " after %s\n\n", stage_name(program->stage));
    print_settings(text, program);
    text_print(text, "\n");
    for (VariableId id = 0; id < program->variables.count; id++) {
        print_variable(text, program, id);
    }
    for (int region = 0; region < REGION_COUNT; region++) {
        lowered_print_graph(program, region_name((Region)region), &program->regions[region], text);
    }
}
