// Checks the settings, the index sites and the variables of a program.
#include "ir/verify_parts.h"

#include "base/nf4.h"

#include <float.h>
#include <string.h>

static bool is_count(int64_t value) {
    return value >= 1 && value <= INT32_MAX;
}

static bool is_scale(double value) {
    return value >= FLT_TRUE_MIN && value <= FLT_MAX;
}

static const char *loss_scale_fault(const LossScale *scale) {
    if (!is_scale(scale->init)) {
        return "`loss_scale` must be a positive f32";
    }
    if (!scale->dynamic) {
        return NULL;
    }
    if (!is_scale(scale->min) || !is_scale(scale->max) || scale->min > scale->max) {
        return "`loss_scale` needs positive f32 limits, with `min` no larger than `max`";
    }
    if (!(scale->growth >= 1 && is_scale(scale->growth) && scale->backoff <= 1 &&
          is_scale(scale->backoff))) {
        return "`loss_scale` needs a `growth` of 1 or more, and a `backoff` above 0 and up to 1";
    }
    if (scale->interval < 1 || scale->hysteresis < 1) {
        return "`loss_scale` needs an `interval` and a `hysteresis` of 1 or more";
    }
    return NULL;
}

static const char *settings_fault(const Settings *settings) {
    if (settings->precision != DTYPE_F32 && !dtype_is_narrow(settings->precision)) {
        return "`precision` must be f16, bf16 or f32";
    }
    if (!is_count(settings->batch) || !is_count(settings->accumulate)) {
        return "`batch` and `accumulate` must be from 1 to 2147483647";
    }
    if (settings->max_skips < 1) {
        return "`max_skips` must be 1 or more";
    }
    if (settings->optimizer_shards < 0 || settings->optimizer_shards > MAX_OPTIMIZER_SHARDS) {
        return "`optimizer_shards` must be from 1 to 1024";
    }
    const Clip *clip = &settings->clip;
    if (clip->kind != CLIP_NONE && !(clip->limit > 0 && clip->eps >= 0)) {
        return "`clip` needs a positive limit, and an `eps` that is not negative";
    }
    return loss_scale_fault(&settings->loss_scale);
}

static bool starts_with(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

enum {
    ANY_TYPE = -1,
    NO_OWNER = -1
};

// What a role demands of its variables.
static const struct {
    const char *prefix; // NULL where the model chooses the name.
    int dtype;
    bool is_scalar;
    int owner_role;
} demands[ROLE_COUNT] = {
    [ROLE_BATCH] = {NULL, ANY_TYPE, false, NO_OWNER},
    [ROLE_INPUT] = {NULL, ANY_TYPE, false, NO_OWNER},
    [ROLE_CONTROL] = {LOADED_PREFIX, DTYPE_BOOL, true, NO_OWNER},
    [ROLE_PARAMETER] = {NULL, DTYPE_F32, false, NO_OWNER},
    [ROLE_STATE] = {NULL, ANY_TYPE, false, NO_OWNER},
    [ROLE_WORKING] = {RESERVED_PREFIX, ANY_TYPE, false, ROLE_STATE},
    [ROLE_OPTIMIZER] = {OPTIMIZER_PREFIX, ANY_TYPE, false, ROLE_PARAMETER},
    [ROLE_COPY] = {RESERVED_PREFIX, ANY_TYPE, false, ROLE_PARAMETER},
    [ROLE_GRADIENT] = {RESERVED_PREFIX, DTYPE_F32, false, ROLE_PARAMETER},
    [ROLE_TOTAL] = {RESERVED_PREFIX, DTYPE_F64, true, NO_OWNER},
    [ROLE_STEP] = {VARIABLE_STEP, DTYPE_I32, true, NO_OWNER},
    [ROLE_SCALE] = {VARIABLE_SCALE, DTYPE_F32, true, NO_OWNER},
    [ROLE_COUNTER] = {RESERVED_PREFIX, ANY_TYPE, false, NO_OWNER},
    [ROLE_REPORT] = {REPORT_PREFIX, DTYPE_F64, true, NO_OWNER},
    [ROLE_RESULT] = {RESULT_PREFIX, DTYPE_F64, true, NO_OWNER},
    [ROLE_LAZY] = {OUTPUT_PREFIX, ANY_TYPE, false, NO_OWNER},
    [ROLE_OUTPUT] = {OUTPUT_PREFIX, ANY_TYPE, false, NO_OWNER},
    [ROLE_PACKED] = {RESERVED_PREFIX, ANY_TYPE, false, ROLE_PARAMETER},
    [ROLE_EMA] = {EMA_PREFIX, ANY_TYPE, false, ROLE_PARAMETER},
};

// The scalars that the runtime or a pass looks for by name.
typedef struct {
    const char *name;
    Role role;
    DType dtype;
    // Past the first stage, only in a program that trains. None need have one of STAGE_COUNT.
    int made_by;
} Known;

static const Known known[] = {
    {VARIABLE_ROWS, ROLE_BATCH, DTYPE_I32, STAGE_EXPAND},
    {VARIABLE_SEED, ROLE_CONTROL, DTYPE_I64, STAGE_EXPAND},
    {VARIABLE_TOTAL_STEPS, ROLE_CONTROL, DTYPE_I32, STAGE_EXPAND},
    {VARIABLE_LR_FACTOR, ROLE_CONTROL, DTYPE_F32, STAGE_EXPAND},
    {VARIABLE_STEP, ROLE_STEP, DTYPE_I32, STAGE_EXPAND},
    {VARIABLE_MICRO, ROLE_COUNTER, DTYPE_I64, STAGE_EXPAND},
    {VARIABLE_SCALE, ROLE_SCALE, DTYPE_F32, STAGE_LOSS_SCALE},
    {TOTAL_LOSS_SUM, ROLE_TOTAL, DTYPE_F64, STAGE_ACCUMULATE},
    {TOTAL_LOSS_WEIGHT, ROLE_TOTAL, DTYPE_F64, STAGE_ACCUMULATE},
    {VARIABLE_EVAL_MICRO, ROLE_BATCH, DTYPE_I64, STAGE_COUNT},
    {VARIABLE_RANK, ROLE_CONTROL, DTYPE_I32, STAGE_COUNT},
    {VARIABLE_RANKS, ROLE_CONTROL, DTYPE_I32, STAGE_COUNT},
    {COUNTER_DIVERGENCE, ROLE_COUNTER, DTYPE_I32, STAGE_SKIP},
    {REPORT_OUTCOME, ROLE_REPORT, DTYPE_F64, STAGE_SKIP},
    {REPORT_DIVERGENCE, ROLE_REPORT, DTYPE_F64, STAGE_SKIP},
    {REPORT_WINDOW, ROLE_REPORT, DTYPE_F64, STAGE_SKIP},
};

static bool is_known(const char *name) {
    for (int i = 0; i < COUNT_OF(known); i++) {
        if (strcmp(known[i].name, name) == 0) {
            return true;
        }
    }
    return false;
}

static bool verify_known(const Program *program, const Known *wanted, Error *error) {
    VariableId id = program_find(program, wanted->name);
    const Variable *variable = id == NONE ? NULL : &program->variables.items[id];
    bool needed = wanted->made_by == STAGE_EXPAND ||
                  (program_trains(program) && (int)program->stage >= wanted->made_by);
    bool fits = variable ? variable->role == wanted->role && variable->owner == NONE &&
                               !variable->trained &&
                               type_equal(variable->type, type_scalar(wanted->dtype))
                         : !needed;
    return fits ||
           FAIL_AT(error, variable ? variable->origin : NULL, "the program needs `%s @%s : %s[]`",
                   role_name(wanted->role), wanted->name, dtype_name(wanted->dtype));
}

static bool verify_name(const Variable *variable, Error *error) {
    const char *role = role_name(variable->role);
    const char *prefix = demands[variable->role].prefix;
    if (!prefix) {
        return (variable->name[0] && !starts_with(variable->name, RESERVED_PREFIX)) ||
               FAIL_AT(error, variable->origin, "a `%s` needs a name that does not begin with `%s`",
                       role, RESERVED_PREFIX);
    }
    if (prefix[strlen(prefix) - 1] != '.') {
        return FAIL_AT(error, variable->origin, "only @%s can be a `%s`", prefix, role);
    }
    if (!starts_with(variable->name, prefix)) {
        return FAIL_AT(error, variable->origin, "the name of a `%s` must begin with `%s`", role,
                       prefix);
    }
    for (int other = 0; other < ROLE_COUNT; other++) {
        const char *claimed = demands[other].prefix;
        if (claimed && strlen(claimed) > strlen(prefix) && claimed[strlen(claimed) - 1] == '.' &&
            starts_with(variable->name, claimed)) {
            return FAIL_AT(error, variable->origin, "a name that begins with `%s` is for a `%s`",
                           claimed, role_name((Role)other));
        }
    }
    return true;
}

static bool verify_type(const Program *program, const Variable *variable, Error *error) {
    if (!type_is_valid(variable->type)) {
        return FAIL_AT(error, variable->origin,
                       "@%s needs sizes of 1 or more, and at most 2^40 elements", variable->name);
    }
    int dtype = demands[variable->role].dtype;
    Type wanted = dtype == ANY_TYPE ? variable->type : type_with(variable->type, (DType)dtype);
    if (demands[variable->role].is_scalar) {
        wanted = type_scalar(wanted.dtype);
    } else if (variable->role == ROLE_BATCH) {
        wanted.rank = wanted.rank ? wanted.rank : 1;
        wanted.sizes[0] = program->settings.batch;
    } else if (variable->owner != NONE && variable->role != ROLE_OPTIMIZER) {
        wanted = program->variables.items[variable->owner].type;
    }
    if (variable->role == ROLE_GRADIENT ||
        (variable->role == ROLE_EMA && dtype_is_real(wanted.dtype))) {
        wanted.dtype = DTYPE_F32;
    } else if (variable->role == ROLE_PARAMETER && program->stage >= STAGE_NARROW_PARAMETERS &&
               variable->type.dtype == program->settings.precision) {
        wanted = variable->type;
    } else if (variable->role == ROLE_PACKED) {
        wanted = starts_with(variable->name, CODES_PREFIX) ? nf4_codes_type(type_elements(wanted))
                                                           : nf4_scales_type(type_elements(wanted));
    } else if (variable->role == ROLE_COPY) {
        wanted.dtype = variable->type.dtype == DTYPE_BF16 ? DTYPE_BF16 : DTYPE_F16;
    }
    return type_equal(variable->type, wanted) ||
           FAIL_AT(error, variable->origin, "as a `%s`, @%s must be %s, not %s",
                   role_name(variable->role), variable->name, type_name(wanted).text,
                   type_name(variable->type).text);
}

// `twinned` tells, for each variable so far, whether it has its working copy or its accumulator.
static bool verify_owner(const Program *program, VariableId id, bool *twinned, Error *error) {
    const Variable *variable = &program->variables.items[id];
    const char *role = role_name(variable->role);
    int owner_role = demands[variable->role].owner_role;
    if (owner_role == NO_OWNER) {
        return variable->owner == NONE ||
               FAIL_AT(error, variable->origin, "a `%s` has no owner", role);
    }
    bool has_owner = variable->owner >= 0 && variable->owner < id;
    Role found = has_owner ? program->variables.items[variable->owner].role : variable->role;
    if (found != (Role)owner_role && !(variable->role == ROLE_EMA && found == ROLE_STATE)) {
        return FAIL_AT(error, variable->origin, "as a `%s`, @%s needs an earlier `%s` as its owner",
                       role, variable->name, role_name((Role)owner_role));
    }
    const Variable *owner = &program->variables.items[variable->owner];
    if (variable->role == ROLE_GRADIENT && !owner->trained) {
        return FAIL_AT(error, variable->origin, "@%s is not `trained`, so it has no gradient",
                       owner->name);
    }
    if (variable->role == ROLE_GRADIENT || variable->role == ROLE_WORKING) {
        if (twinned[variable->owner]) {
            return FAIL_AT(error, variable->origin, "@%s already has a `%s`", owner->name, role);
        }
        twinned[variable->owner] = true;
    }
    return true;
}

static bool verify_variables(const Program *program, Error *error) {
    for (int i = 0; i < COUNT_OF(known); i++) {
        if (!verify_known(program, &known[i], error)) {
            return false;
        }
    }
    bool *twinned = NEW(program->scratch, bool, program->variables.count);
    for (VariableId id = 0; id < program->variables.count; id++) {
        const Variable *variable = &program->variables.items[id];
        if (program_find(program, variable->name) != id) {
            return FAIL_AT(error, variable->origin, "the pass %s needs the name @%s for itself",
                           stage_name(program->stage), variable->name);
        }
        if (is_known(variable->name)) {
            continue;
        }
        if (variable->trained && variable->role != ROLE_PARAMETER) {
            return FAIL_AT(error, variable->origin, "only a `param` can be `trained`");
        }
        if (variable->packing && (variable->role != ROLE_PARAMETER || variable->trained ||
                                  variable->type.rank != 2 || variable->type.dtype != DTYPE_F32)) {
            return FAIL_AT(error, variable->origin,
                           "only an f32 `param` with two axes that is not `trained` can be `nf4`");
        }
        if (!verify_name(variable, error) || !verify_owner(program, id, twinned, error) ||
            !verify_type(program, variable, error)) {
            return false;
        }
    }
    return true;
}

bool verify_declarations(const Program *program, Error *error) {
    const char *fault = settings_fault(&program->settings);
    if (fault) {
        return FAIL_AT(error, NULL, "%s", fault);
    }
    for (int i = 0; i < program->sites.count; i++) {
        const IndexSite *site = &program->sites.items[i];
        if (site->limit < 1 || site->row_size < 0) {
            return FAIL_AT(error, NULL,
                           "site %d needs a `limit` of 1 or more, and a `row_size` of 0 or more",
                           i + 1);
        }
    }
    return verify_variables(program, error);
}
