// Evaluates and checks the settings of `train`, with the same code for their defaults.
#include "ir/language/expander.h"
#include "ir/language/marks.h"

#include <float.h>
#include <math.h>
#include <string.h>

// A number that f32 holds without becoming 0 or infinite.
static double expect_positive(Expander *expander, Value value, const char *what) {
    double real = expect_real(expander, value, what);
    if (!(real >= FLT_MIN && real <= FLT_MAX)) {
        refuse_value(expander, value, what, "above 0, and within the range of f32");
    }
    return real;
}

static Value make_dynamic(Expander *expander, const Value *arguments) {
    LossScale *scale = NEW(expander->arena, LossScale, 1);
    scale->dynamic = true;
    scale->init = expect_positive(expander, arguments[0], "'init'");
    scale->growth = expect_positive(expander, arguments[1], "'growth'");
    scale->backoff = expect_positive(expander, arguments[2], "'backoff'");
    scale->interval = expect_within(expander, arguments[3], "'interval'", 1, INT32_MAX);
    scale->hysteresis = expect_within(expander, arguments[4], "'hysteresis'", 1, INT32_MAX);
    scale->min = expect_positive(expander, arguments[5], "'min'");
    scale->max = expect_positive(expander, arguments[6], "'max'");
    if (scale->growth < 1) {
        refuse_value(expander, arguments[1], "'growth'", "at least 1");
    }
    if (scale->backoff > 1) {
        refuse_value(expander, arguments[2], "'backoff'", "at most 1");
    }
    if (scale->init < scale->min || scale->init > scale->max) {
        fail_here(expander, "'init' must lie from 'min' to 'max', but %g is not in %g to %g",
                  scale->init, scale->min, scale->max);
    }
    return (Value){.kind = VALUE_LOSS_SCALE, .loss_scale = scale};
}

static Value make_clip(Expander *expander, const Value *arguments) {
    int kind = expander->builtin->variant;
    Clip *clip = NEW(expander->arena, Clip, 1);
    clip->kind = (ClipKind)kind;
    clip->limit = expect_positive(expander, arguments[0], "'limit'");
    if (kind == CLIP_BY_NORM) {
        double order = expect_real(expander, arguments[1], "'order'");
        if (order != 2 && order != INFINITY) {
            refuse_value(expander, arguments[1], "'order'", "2 or inf");
        }
        clip->kind = order == 2 ? CLIP_BY_NORM : CLIP_BY_MAX_NORM;
    } else if (kind == CLIP_BY_RATIO && expect_real(expander, arguments[1], "'eps'") != 0) {
        clip->eps = expect_positive(expander, arguments[1], "'eps'");
    }
    return (Value){.kind = VALUE_CLIP, .clip = clip};
}

const Builtin setting_builtins[] = {
    {"dynamic(init=65536, growth=2, backoff=0.5, interval=2000, hysteresis=1, min=2**-14, "
     "max=2**32)",
     make_dynamic, 0},
    {"by_norm(limit, order=2)", make_clip, CLIP_BY_NORM},
    {"by_value(limit)", make_clip, CLIP_BY_VALUE},
    {"by_ratio(limit, eps=1e-3)", make_clip, CLIP_BY_RATIO},
    {0},
};

static LossScale read_loss_scale(Expander *expander, Value value) {
    if (value.kind == VALUE_LOSS_SCALE) {
        return *value.loss_scale;
    }
    if (!is_number(value)) {
        refuse_value(expander, value, "'loss_scale'", "a compile-time number or dynamic(...)");
    }
    double scale = expect_positive(expander, value, "'loss_scale'");
    return (LossScale){.init = scale,
                       .growth = 1,
                       .backoff = 1,
                       .min = scale,
                       .max = scale,
                       .interval = 1,
                       .hysteresis = 1};
}

static Clip read_clip(Expander *expander, Value value) {
    if (value.kind != VALUE_NONE && value.kind != VALUE_CLIP) {
        refuse_value(expander, value, "'clip'",
                     "none, by_norm(...), by_value(...) or by_ratio(...)");
    }
    return value.kind == VALUE_CLIP ? *value.clip : (Clip){.kind = CLIP_NONE};
}

// A setting that may vary with `step`. Only a compile-time value can be held to its range.
static void check_scalar(Expander *expander, Value value, const char *what, double most,
                         const char *range) {
    Type type = value_type(expander, value);
    if (!is_numeric(value) || type.rank || type.dtype == DTYPE_BOOL) {
        refuse_value(expander, value, what, "a number, or a tensor of rank 0");
    }
    if (is_number(value) && !(number_as_real(value) >= 0 && number_as_real(value) <= most)) {
        refuse_value(expander, value, what, range);
    }
}

// Marks the parameters that one of the globs fits.
static void read_trainable(Expander *expander, Value value) {
    const List *globs = expect_list(expander, value, "'trainable'");
    for (int32_t i = 0; i < globs->count; i++) {
        const char *glob = expect_string(expander, globs->items[i], "a glob");
        const char *example = NULL;
        bool fits = false;
        for (VariableId id = 0; id < expander->program->variables.count; id++) {
            Variable *variable = &expander->program->variables.items[id];
            count_steps(expander, 1);
            if (variable->role == ROLE_PARAMETER) {
                bool is_chosen = glob_fits(expander, glob, variable->name);
                variable->trained |= is_chosen;
                fits |= is_chosen;
                example = variable->name;
            }
        }
        if (example && !fits) {
            fail_here(expander, "the glob \"%s\" fits no parameter; names are like '%s'", glob,
                      example);
        }
    }
}

// The decay goes to the report, where the pass `ema` finds it. In f32, 1 - 0.9999 would be 0.02%
// off.
static void read_ema(Expander *expander, Value value) {
    if (value.kind == VALUE_NONE) {
        return;
    }
    check_scalar(expander, value, "'ema'", 1, "a decay from 0 to 1");
    if (expander->model.optimizer) {
        NodeId decay = convert_value(expander, value, DTYPE_F64, "'ema'");
        VariableId report = program_add_variable(expander->program, REPORT_EMA_DECAY, ROLE_REPORT,
                                                 type_scalar(DTYPE_F64));
        build_store(builder_of(expander), report, decay, NONE);
    }
}

static void read_recompute(Expander *expander, Value value) {
    const List *list = expect_list(expander, value, "'recompute'");
    Strings globs = {0};
    for (int32_t i = 0; i < list->count; i++) {
        PUSH(expander->arena, globs, expect_string(expander, list->items[i], "a glob"));
    }
    mark_segments(expander, globs);
}

static bool read_quantize(Expander *expander, Value value) {
    if (value.kind != VALUE_NONE &&
        (value.kind != VALUE_STRING || strcmp(value.string, "nf4") != 0)) {
        refuse_value(expander, value, "'quantize'", "none or nf4");
    }
    return value.kind != VALUE_NONE;
}

static const List *read_unquantized(Expander *expander, Value value) {
    const List *globs =
        value.kind == VALUE_NONE ? NULL : expect_list(expander, value, "'unquantized'");
    for (int32_t i = 0; globs && i < globs->count; i++) {
        expect_string(expander, globs->items[i], "a glob");
    }
    return globs;
}

static void read_setting(Expander *expander, Setting setting, Value value, NodeId *lr) {
    Settings *settings = &expander->program->settings;
    const char *what = arena_format(expander->arena, "'%s'", setting_name(setting));
    switch (setting) {
    case SETTING_PRECISION:
        settings->precision = expect_precision(expander, value);
        break;
    case SETTING_ALLOW_TF32:
        settings->allows_tf32 = expect_bool(expander, value, what);
        break;
    case SETTING_ACCUMULATE:
        settings->accumulate = expect_within(expander, value, what, 1, INT32_MAX);
        break;
    case SETTING_LR:
        check_scalar(expander, value, what, FLT_MAX, "finite and not negative");
        *lr = convert_value(expander, value, DTYPE_F32, what);
        break;
    case SETTING_LOSS_SCALE:
        settings->loss_scale = read_loss_scale(expander, value);
        break;
    case SETTING_CLIP:
        settings->clip = read_clip(expander, value);
        break;
    case SETTING_EMA:
        read_ema(expander, value);
        break;
    case SETTING_TRAINABLE:
        read_trainable(expander, value);
        break;
    case SETTING_MASTER_WEIGHTS:
        settings->no_master_weights = !expect_bool(expander, value, what);
        if (settings->no_master_weights && settings->precision == DTYPE_F32) {
            fail_here(expander,
                      "'master_weights = false' needs the precision f16 or bf16, not f32");
        }
        break;
    case SETTING_QUANTIZE:
        expander->quantizes = read_quantize(expander, value);
        break;
    case SETTING_UNQUANTIZED:
        expander->unquantized = read_unquantized(expander, value);
        break;
    case SETTING_RECOMPUTE:
        read_recompute(expander, value);
        break;
    case SETTING_OPTIMIZER_SHARDS:
        settings->optimizer_shards = expect_within(expander, value, what, 1, MAX_OPTIMIZER_SHARDS);
        break;
    case SETTING_MAX_SKIPS:
        settings->max_skips = expect_within(expander, value, what, 1, INT32_MAX);
        break;
    }
}

// The text of a setting's default, or NULL where it has none.
static const char *default_of(const Expander *expander, Setting setting) {
    static const char *const defaults[] = {
#define X(id, name, fallback) fallback,
        SETTINGS(X)
#undef X
    };
    bool needs_scale = expander->program->settings.precision == DTYPE_F16;
    return setting == SETTING_LOSS_SCALE && needs_scale ? "dynamic()" : defaults[setting];
}

static const Statement *statement_for(Expander *expander, Setting setting) {
    const char *fallback = default_of(expander, setting);
    if (expander->model.settings[setting] || !fallback) {
        return expander->model.settings[setting];
    }
    const char *text = arena_format(expander->arena, "%s = %s", setting_name(setting), fallback);
    const Source *source = make_source(expander->arena, "<default>", text, true);
    return parse_define(expander->arena, source, &expander->failure);
}

NodeId apply_settings(Expander *expander) {
    Frame *outer = expander->frame;
    NodeId lr = NONE;
    for (int setting = 0; setting < SETTING_COUNT; setting++) {
        const Statement *statement = statement_for(expander, (Setting)setting);
        if (statement) {
            Frame frame = new_frame(expander, statement, PURPOSE_SETTING);
            expander->frame = &frame;
            Value value = evaluate_expression(expander, statement->value);
            move_to(expander, statement->value->offset);
            read_setting(expander, (Setting)setting, value, &lr);
            expander->frame = outer;
        }
    }
    return lr;
}
