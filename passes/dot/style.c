#include "passes/dot/style.h"

#include "base/markup.h"

enum {
    LONGEST_NAME = 72
};

static const struct {
    const char *name, *colour;
} parts[PART_COUNT] = {
    [PART_MODEL] = {"model and optimizer", "#ffffff"},
    [PART_CHECKS] = {"row and index checks", "#e8dcc8"},
    [PART_PRECISION] = {"16-bit casts and copies", "#bfe0fb"},
    [PART_BACKWARD] = {"backward pass", "#e4e7eb"},
    [PART_LOSS_SCALE] = {"loss scale", "#ffe27a"},
    [PART_ACCUMULATE] = {"accumulate", "#b3e6b0"},
    [PART_RANKS] = {"sum across ranks", "#c3c9ff"},
    [PART_UNSCALE] = {"unscale", "#ffbd80"},
    [PART_CLIP] = {"clip", "#d9bff7"},
    [PART_SKIP] = {"skip on overflow", "#ffb0b0"},
    [PART_EMA] = {"moving average", "#9fe3dc"},
    [PART_OTHER] = {"other protocol", "#f7bde0"},
};

static const Part stage_parts[STAGE_COUNT] = {
    [STAGE_MASK_ROWS] = PART_CHECKS,
    [STAGE_CHECK_INDICES] = PART_CHECKS,
    [STAGE_AUTOCAST] = PART_PRECISION,
    [STAGE_AUTODIFF] = PART_BACKWARD,
    [STAGE_RECOMPUTE] = PART_BACKWARD,
    [STAGE_LOSS_SCALE] = PART_LOSS_SCALE,
    [STAGE_ACCUMULATE] = PART_ACCUMULATE,
    [STAGE_COMBINE_RANKS] = PART_RANKS,
    [STAGE_UNSCALE] = PART_UNSCALE,
    [STAGE_CLIP] = PART_CLIP,
    [STAGE_QUANTIZE] = PART_PRECISION,
    [STAGE_NARROW_PARAMETERS] = PART_PRECISION,
    [STAGE_SKIP] = PART_SKIP,
    [STAGE_EMA] = PART_EMA,
    [STAGE_SCALER] = PART_LOSS_SCALE,
    [STAGE_NARROW_COPIES] = PART_PRECISION,
};

// Lowered text does not say which pass made a node, but the protocol's own ops still stand out.
Part part_of(const Node *node) {
    Part part = node->maker ? stage_parts[maker_stage(node->maker)] : PART_MODEL;
    if (op_is_product(node->op) && part == PART_PRECISION) {
        return PART_MODEL; // Autocast only rebuilds it on other operands.
    }
    bool is_protocol = op_info(node->op)->form == FORM_PROTOCOL || node->op == OP_ACCUMULATE ||
                       node->op == OP_CLEAR || node->op == OP_COMBINE || node->op == OP_AGREE;
    return part == PART_MODEL && is_protocol ? PART_OTHER : part;
}

const char *drawing_colour(Drawing *drawing, Part part) {
    drawing->shows[part] = true;
    return parts[part].colour;
}

// Even in HTML, Graphviz replaces \N and the like.
const char *drawing_escape(const Drawing *drawing, const char *name) {
    Text text = {.arena = drawing->text->arena};
    for (const char *at = markup_escape(text.arena, name, LONGEST_NAME); *at; at++) {
        text_append(&text, *at == '\\' ? "\\\\" : at, *at == '\\' ? 2 : 1);
    }
    return text_string(&text);
}

const char *drawing_place(const Drawing *drawing, const Origin *origin) {
    origin = origin_in_model(origin);
    if (!origin || !origin->source || origin->source->is_library) {
        return NULL;
    }
    return arena_format(drawing->text->arena, "%s:%d",
                        drawing_escape(drawing, origin->source->name), origin_line(origin));
}

void drawing_begin(Drawing *drawing) {
    text_print(drawing->text,
               "digraph step {\n"
               "  graph [fontname=Helvetica, labelloc=t, labeljust=l, nodesep=0.2, ranksep=0.3]\n"
               "  node [fontname=Helvetica, fontsize=11, color=\"#8c959f\"]\n"
               "  edge [fontname=Helvetica, fontsize=9, color=\"#6e7781\", arrowsize=0.6]\n");
}

void drawing_open_region(Drawing *drawing, Region region) {
    static const char *const purposes[REGION_COUNT] = {
        [REGION_INIT] = "once, for initial values",
        [REGION_MICRO] = "for each micro-batch",
        [REGION_CLOSE] = "when a window closes",
        [REGION_EVAL] = "for each micro-batch of evaluation",
    };
    text_print(drawing->text,
               "  subgraph cluster_%s {\n"
               "    graph [label=<<b>%s</b>: %s>, fontsize=18, style=rounded, margin=16,"
               " bgcolor=\"#f8f9fb\", color=\"#c4cad1\"]\n",
               region_name(region), region_name(region), purposes[region]);
}

void drawing_end(Drawing *drawing, const char *title) {
    Text *text = drawing->text;
    text_print(text, "  label=<<table border=\"0\" cellpadding=\"5\" cellspacing=\"4\"><tr>\n");
    text_print(text, "    <td><b>%s</b></td>\n", title);
    for (int part = 0; part < PART_COUNT; part++) {
        if (drawing->shows[part]) {
            text_print(text, "    <td border=\"1\" color=\"#8c959f\" bgcolor=\"%s\">%s</td>\n",
                       parts[part].colour, parts[part].name);
        }
    }
    text_print(text, "  </tr></table>>\n}\n");
}
