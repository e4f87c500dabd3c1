#include "ir/interpret.h"

#include "base/nf4.h"
#include "base/random.h"
#include "ir/convolution.h"
#include "ir/evaluate.h"
#include "ir/interpret_attention.h"

#include <assert.h>
#include <math.h>
#include <string.h>

// One node, about to be run.
typedef struct {
    const Interpreter *interpreter;
    const Graph *graph;
    const Node *node;
    const Tensor *values;
    Tensor *result;
} Step;

// The coordinates of one element.
typedef struct {
    int64_t along[MAX_RANK];
} Place;

static Place place_of(const Tensor *tensor, int64_t at) {
    Place place = {{0}};
    for (int axis = tensor->type.rank - 1; axis >= 0; axis--) {
        place.along[axis] = at % tensor->type.sizes[axis];
        at /= tensor->type.sizes[axis];
    }
    return place;
}

// Any coordinate along an axis of size 1 means its only element, which is how tensors broadcast.
static Scalar *element_at(const Tensor *tensor, Place place) {
    int64_t at = 0;
    for (int axis = 0; axis < tensor->type.rank; axis++) {
        int64_t size = tensor->type.sizes[axis];
        at = at * size + (size == 1 ? 0 : place.along[axis]);
    }
    return &tensor->elements[at];
}

static Scalar element_or_scalar(const Tensor *tensor, int64_t at) {
    return tensor->elements[tensor->type.rank ? at : 0];
}

static int64_t count_of(const Tensor *tensor) {
    return type_elements(tensor->type);
}

static const Tensor *operand(const Step *step, int position) {
    return &step->values[step->node->operands[position]];
}

static Scalar scalar_operand(const Step *step, int position) {
    return operand(step, position)->elements[0];
}

static Tensor *variable(const Step *step) {
    return &step->interpreter->variables[step->node->variable];
}

static DType widest(DType dtype) {
    return dtype_is_real(dtype) ? DTYPE_F64 : dtype;
}

// The type that values of a tensor are really rounded to.
static DType kept_as(const Step *step, const Tensor *tensor) {
    return step->interpreter->exact ? widest(tensor->type.dtype) : tensor->type.dtype;
}

static Scalar combine(Op op, Scalar a, Scalar b, DType dtype) {
    return evaluate_elementwise(op, (Scalar[]){a, b}, dtype, dtype);
}

static void fill(Tensor *tensor, Scalar value) {
    for (int64_t at = 0, count = count_of(tensor); at < count; at++) {
        tensor->elements[at] = value;
    }
}

static void copy(Tensor *to, const Tensor *from) {
    memcpy(to->elements, from->elements, (size_t)count_of(to) * sizeof(Scalar));
}

static void round_result(const Step *step) {
    DType dtype = kept_as(step, step->result);
    for (int64_t at = 0, count = count_of(step->result); at < count; at++) {
        step->result->elements[at] = scalar_cast(step->result->elements[at], widest(dtype), dtype);
    }
}

static void run_iota(const Step *step) {
    for (int64_t at = 0; at < count_of(step->result); at++) {
        step->result->elements[at].integer = at;
    }
}

static void run_random(const Step *step) {
    uint64_t key =
        random_key((uint64_t)scalar_operand(step, 0).integer, (uint64_t)step->node->attributes[0],
                   (uint64_t)scalar_operand(step, 1).integer);
    for (int64_t at = 0; at < count_of(step->result); at++) {
        step->result->elements[at].real = random_uniform(key, (uint64_t)at);
    }
}

static void run_elementwise(const Step *step, Op op) {
    int operand_count = step->node->operand_count;
    DType from = kept_as(step, operand(step, operand_count - 1));
    DType to = kept_as(step, step->result);
    for (int64_t at = 0, count = count_of(step->result); at < count; at++) {
        Scalar operands[3] = {{0}};
        for (int i = 0; i < operand_count; i++) {
            operands[i] = element_or_scalar(operand(step, i), at);
        }
        step->result->elements[at] = evaluate_elementwise(op, operands, from, to);
    }
}

// Given a place in one tensor, these give the matching place in another.
typedef Place Mapping(const Step *step, Place place);

static Place same_place(const Step *step, Place place) {
    (void)step;
    return place;
}

static Place permuted_place(const Step *step, Place place) {
    Place source = {{0}};
    for (int axis = 0; axis < step->node->type.rank; axis++) {
        source.along[step->node->attributes[axis]] = place.along[axis];
    }
    return source;
}

static Place strided_place(const Step *step, Place place) {
    const int64_t *attributes = step->node->attributes;
    int64_t *along = &place.along[attributes[ATTRIBUTE_AXIS]];
    *along = attributes[ATTRIBUTE_START] + *along * attributes[ATTRIBUTE_STEP];
    return place;
}

static Place windowed_place(const Step *step, Place place) {
    const int64_t *attributes = step->node->attributes;
    int64_t *along = &place.along[attributes[ATTRIBUTE_AXIS]];
    *along = *along * attributes[ATTRIBUTE_UNFOLD_STEP] + place.along[step->node->type.rank - 1];
    return place;
}

static Place indexed_place(const Step *step, Place place) {
    const Tensor *table = step->node->op == OP_GATHER ? operand(step, 0) : step->result;
    int64_t axis = step->node->attributes[ATTRIBUTE_AXIS];
    const Tensor *indices = operand(step, 1);
    int64_t index = indices->type.rank == 1 ? indices->elements[place.along[axis]].integer
                                            : element_at(indices, place)->integer;
    place.along[axis] = index >= 0 && index < table->type.sizes[axis] ? index : 0;
    return place;
}

// Fetches each element of the result from the first operand.
static void pull(const Step *step, Mapping *source_of) {
    for (int64_t at = 0, count = count_of(step->result); at < count; at++) {
        Place source = source_of(step, place_of(step->result, at));
        step->result->elements[at] = *element_at(operand(step, 0), source);
    }
}

// Combines each element of the first operand, in order, with one of the result.
static void push(const Step *step, Mapping *target_of, Op combiner) {
    const Tensor *source = operand(step, 0);
    DType dtype = widest(source->type.dtype);
    for (int64_t at = 0, count = count_of(source); at < count; at++) {
        Scalar *target = element_at(step->result, target_of(step, place_of(source, at)));
        *target = combine(combiner, *target, source->elements[at], dtype);
    }
    round_result(step);
}

static void run_pad(const Step *step) {
    const Tensor *source = operand(step, 0);
    fill(step->result, scalar_operand(step, 1));
    for (int64_t at = 0, count = count_of(source); at < count; at++) {
        *element_at(step->result, strided_place(step, place_of(source, at))) = source->elements[at];
    }
}

static void run_concat(const Step *step) {
    int64_t axis = step->node->attributes[ATTRIBUTE_AXIS];
    int64_t start = 0;
    for (int i = 0; i < step->node->operand_count; i++) {
        const Tensor *part = operand(step, i);
        for (int64_t at = 0, count = count_of(part); at < count; at++) {
            Place place = place_of(part, at);
            place.along[axis] += start;
            *element_at(step->result, place) = part->elements[at];
        }
        start += part->type.sizes[axis];
    }
}

// Any element will do as the start of a maximum or a minimum.
static void run_extremum(const Step *step) {
    pull(step, same_place);
    push(step, same_place, op_combiner(step->node->op));
}

static void run_sum(const Step *step, Mapping *target_of) {
    fill(step->result, (Scalar){0});
    push(step, target_of, OP_ADD);
}

static void run_matmul(const Step *step) {
    Type type = step->result->type;
    int64_t m = type.sizes[type.rank - 2];
    int64_t n = type.sizes[type.rank - 1];
    int64_t k = operand(step, 0)->type.sizes[type.rank - 1];
    for (int64_t at = 0, count = type_elements(type); at < count; at++) {
        const Scalar *row = operand(step, 0)->elements + at / n * k;
        const Scalar *column = operand(step, 1)->elements + at / (m * n) * k * n + at % n;
        double sum = 0;
        for (int64_t i = 0; i < k; i++) {
            sum += row[i].real * column[i * n].real;
        }
        step->result->elements[at].real = sum;
    }
    round_result(step);
}

// The element of x that an element of y reads at a tap of the weight, or NULL in the padding.
static Scalar *find_tapped(const Convolution *c, const Tensor *x, Place of_y, Place of_weight) {
    Place place = of_y;
    for (int i = 0; i < c->rank; i++) {
        int64_t along = of_y.along[1 + i] * c->stride[i] - c->padding[i] +
                        of_weight.along[2 + i] * c->dilation[i];
        if (along < 0 || along >= x->type.sizes[1 + i]) {
            return NULL;
        }
        place.along[1 + i] = along;
    }
    int64_t group = of_weight.along[0] / (c->weight.sizes[0] / convolution_groups(c));
    place.along[1 + c->rank] = group * c->weight.sizes[1] + of_weight.along[1];
    return element_at(x, place);
}

// Wherever an element of x, of the weight and of y meet, the result's gains the product of the
// other two.
static void run_convolution(const Step *step) {
    Convolution c = convolution_of(step->graph, step->node);
    const Tensor *parts[3];
    ConvolutionPart result = convolution_part(step->node->op, NONE);
    parts[result] = step->result;
    parts[convolution_part(step->node->op, 0)] = operand(step, 0);
    parts[convolution_part(step->node->op, 1)] = operand(step, 1);
    fill(step->result, (Scalar){0});
    int64_t taps = type_span(c.weight, 1, c.weight.rank);
    for (int64_t at = 0, count = type_elements(c.y); at < count; at++) {
        Place of_y = place_of(parts[CONVOLVED_Y], at);
        int64_t filter = of_y.along[1 + c.rank] * taps;
        for (int64_t tap = filter; tap < filter + taps; tap++) {
            Place of_weight = place_of(parts[CONVOLVED_WEIGHT], tap);
            Scalar padding = {0};
            Scalar *x = find_tapped(&c, parts[CONVOLVED_X], of_y, of_weight);
            Scalar *met[] = {x ? x : &padding, &parts[CONVOLVED_WEIGHT]->elements[tap],
                             &parts[CONVOLVED_Y]->elements[at]};
            met[result]->real += met[(result + 1) % 3]->real * met[(result + 2) % 3]->real;
        }
    }
    round_result(step);
}

static void run_attention(const Step *step) {
    fill(step->result, (Scalar){0});
    interpret_attention(step->graph, step->node, step->values, step->result);
    round_result(step);
}

static void run_decode_nf4(const Step *step) {
    for (int64_t at = 0, count = count_of(step->result); at < count; at++) {
        float level = nf4_level_in((uint8_t)operand(step, 0)->elements[at / 2].integer, at);
        step->result->elements[at].real = level * operand(step, 1)->elements[at / NF4_BLOCK].real;
    }
    round_result(step);
}

static void run_store(const Step *step) {
    if (step->node->operand_count == 1 || scalar_operand(step, 1).integer) {
        copy(variable(step), operand(step, 0));
    }
}

static void run_check_index(const Step *step) {
    for (int64_t at = 0; at < count_of(step->result); at++) {
        int64_t index = operand(step, 0)->elements[at].integer;
        bool in_range = index >= 0 && index < step->node->attributes[0];
        step->result->elements[at].integer = in_range ? index : 0;
    }
}

static void run_objective(const Step *step) {
    double sum = 0;
    double total_weight = 0;
    for (int64_t at = 0; at < count_of(operand(step, 0)); at++) {
        double weight = operand(step, 1)->elements[at].real;
        sum += weight == 0 ? 0 : weight * operand(step, 0)->elements[at].real;
        total_weight += weight;
    }
    variable(step)->elements[0].real = sum / total_weight;
}

static void run_accumulate(const Step *step) {
    Tensor *total = variable(step);
    DType dtype = kept_as(step, total);
    for (int64_t at = 0, count = count_of(total); at < count; at++) {
        Scalar share = operand(step, 0)->elements[at];
        total->elements[at] = combine(OP_ADD, total->elements[at], share, dtype);
    }
}

static void run_unscale_factor(const Step *step) {
    double scale = scalar_operand(step, 0).real;
    double weight = scalar_operand(step, 1).real;
    step->result->elements[0].real = scalar_operand(step, 2).real / (scale * weight);
    round_result(step);
}

static void run_test_finite(const Step *step) {
    const Tensor *gradient = operand(step, 0);
    DType dtype = kept_as(step, gradient);
    Scalar factor =
        step->node->op == OP_TEST_FINITE ? scalar_operand(step, 1) : (Scalar){.real = 1};
    double squares = 0;
    for (int64_t at = 0, count = count_of(gradient); at < count; at++) {
        Scalar product = combine(OP_MULTIPLY, gradient->elements[at], factor, dtype);
        squares += product.real * product.real;
    }
    bool is_limited = step->node->op == OP_TEST_FINITE;
    double limit = is_limited ? program_limit_of_squares(step->interpreter->program) : INFINITY;
    step->result->elements[0].integer = squares < limit;
}

static void run_norm(const Step *step) {
    double squares = 0;
    Scalar largest = {0};
    for (int i = 0; i < step->node->operand_count; i++) {
        for (int64_t at = 0, count = count_of(operand(step, i)); at < count; at++) {
            Scalar magnitude = {.real = fabs(operand(step, i)->elements[at].real)};
            squares += magnitude.real * magnitude.real;
            largest = combine(OP_MAXIMUM, largest, magnitude, DTYPE_F64);
        }
    }
    step->result->elements[0].real = step->node->attributes[0] ? sqrt(squares) : largest.real;
}

static void run_clip_value(const Step *step) {
    Scalar high = scalar_operand(step, 1);
    Scalar low = {.real = -high.real};
    for (int64_t at = 0, count = count_of(step->result); at < count; at++) {
        Scalar raised = combine(OP_MAXIMUM, operand(step, 0)->elements[at], low, DTYPE_F64);
        step->result->elements[at] = combine(OP_MINIMUM, raised, high, DTYPE_F64);
    }
}

static void run_verdict(const Step *step) {
    bool holds = true;
    for (int i = 0; i < step->node->operand_count; i++) {
        holds = holds && scalar_operand(step, i).integer;
    }
    step->result->elements[0].integer = holds;
}

static void run_step(const Step *step) {
    switch (step->node->op) {
    case OP_CONSTANT:
        fill(step->result, step->node->constant);
        break;
    case OP_IOTA:
        run_iota(step);
        break;
    case OP_RANDOM:
        run_random(step);
        break;
    CASE_ELEMENTWISE:
        run_elementwise(step, step->node->op);
        break;
    case OP_RESHAPE:
    case OP_RECALL:
    case OP_SUM_RANKS:
    case OP_MAX_RANKS:
    case OP_CUSTOM:
    case OP_SEED:
        copy(step->result, operand(step, 0));
        break;
    case OP_PERMUTE:
        pull(step, permuted_place);
        break;
    case OP_EXPAND:
        pull(step, same_place);
        break;
    case OP_SLICE:
        pull(step, strided_place);
        break;
    case OP_PAD:
        run_pad(step);
        break;
    case OP_CONCAT:
        run_concat(step);
        break;
    case OP_UNFOLD:
        pull(step, windowed_place);
        break;
    case OP_SUM:
        run_sum(step, same_place);
        break;
    case OP_MAX:
    case OP_MIN:
        run_extremum(step);
        break;
    case OP_MATMUL:
        run_matmul(step);
        break;
    CASE_CONVOLUTION:
        run_convolution(step);
        break;
    CASE_ATTENTION:
        run_attention(step);
        break;
    case OP_GATHER:
        pull(step, indexed_place);
        break;
    case OP_SCATTER_ADD:
        run_sum(step, indexed_place);
        break;
    case OP_DECODE_NF4:
        run_decode_nf4(step);
        break;
    case OP_LOAD:
        copy(step->result, variable(step));
        break;
    case OP_STORE:
        run_store(step);
        break;
    case OP_CHECK_INDEX:
        run_check_index(step);
        break;
    case OP_INCOMING:
        fill(step->result, (Scalar){0});
        break;
    case OP_OBJECTIVE:
        run_objective(step);
        break;
    case OP_CONTRIBUTE:
        copy(&step->interpreter->gradients[step->node->variable], operand(step, 0));
        break;
    case OP_GRADIENT:
        copy(step->result, &step->interpreter->gradients[step->node->variable]);
        break;
    case OP_SCALE:
    case OP_UNSCALE:
    case OP_CLIP:
        run_elementwise(step, OP_MULTIPLY);
        break;
    case OP_ACCUMULATE:
        run_accumulate(step);
        break;
    case OP_CLEAR:
        fill(variable(step), (Scalar){0});
        break;
    case OP_COMBINE:
    case OP_AGREE:
        break;
    case OP_UNSCALE_FACTOR:
        run_unscale_factor(step);
        break;
    case OP_TEST_FINITE:
    case OP_ALL_FINITE:
        run_test_finite(step);
        break;
    case OP_NORM:
        run_norm(step);
        break;
    case OP_CLIP_VALUE:
        run_clip_value(step);
        break;
    case OP_VERDICT:
        run_verdict(step);
        break;
    }
}

static Tensor new_tensor(Arena *arena, Type type) {
    return (Tensor){type, NEW(arena, Scalar, type_elements(type))};
}

Interpreter *interpreter_create(Arena *arena, const Program *program, bool exact) {
    Interpreter *interpreter = NEW(arena, Interpreter, 1);
    interpreter->program = program;
    interpreter->exact = exact;
    interpreter->variables = NEW(arena, Tensor, program->variables.count);
    interpreter->gradients = NEW(arena, Tensor, program->variables.count);
    for (VariableId id = 0; id < program->variables.count; id++) {
        interpreter->variables[id] = new_tensor(arena, program->variables.items[id].type);
        if (program->variables.items[id].trained) {
            interpreter->gradients[id] = new_tensor(arena, program->variables.items[id].type);
        }
    }
    if (program_find(program, VARIABLE_RANKS) != NONE) {
        interpreter->variables[program_find(program, VARIABLE_RANKS)].elements->integer = 1;
    }
    for (int region = 0; region < REGION_COUNT; region++) {
        const Graph *graph = &program->regions[region];
        interpreter->values[region] = NEW(arena, Tensor, graph->count);
        for (NodeId id = 0; id < graph->count; id++) {
            if (!op_is_effect(graph->items[id].op)) {
                interpreter->values[region][id] = new_tensor(arena, graph->items[id].type);
            }
        }
    }
    return interpreter;
}

Tensor *interpreter_variable(const Interpreter *interpreter, const char *name) {
    VariableId id = program_find(interpreter->program, name);
    assert(id != NONE);
    return &interpreter->variables[id];
}

void interpreter_run(Interpreter *interpreter, Region region) {
    const Graph *graph = &interpreter->program->regions[region];
    Tensor *values = interpreter->values[region];
    for (NodeId id = 0; id < graph->count; id++) {
        run_step(&(Step){interpreter, graph, &graph->items[id], values, &values[id]});
    }
}

double tensor_get(const Tensor *tensor, int64_t at) {
    return scalar_to_double(tensor->elements[at], tensor->type.dtype);
}

void tensor_set(Tensor *tensor, int64_t at, double value) {
    tensor->elements[at] = scalar_from_double(value, tensor->type.dtype);
}
