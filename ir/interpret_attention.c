// Defines the attention ops, one query at a time.
#include "ir/interpret_attention.h"

#include "base/integer.h"

#include <math.h>

typedef struct {
    const Node *node;
    const Tensor *values;
    AttentionSizes sizes;
    int64_t row;       // Of the scores.
    int64_t place;     // Among the [count, time, heads] vectors of q.
    int64_t first_key; // Among the [count, keys, groups] vectors of k and of v.
    int64_t visible;   // The keys before this one are not masked.
} Query;

typedef struct {
    double top, log_total;
} Norm;

static const Scalar *elements_of(const Query *query, int position) {
    return query->values[query->node->operands[position]].elements;
}

static int64_t key_place(const Query *query, int64_t key) {
    return query->first_key + key * query->sizes.groups;
}

static double in_square(const Query *query, int position, int64_t key) {
    return elements_of(query, position)[query->row * query->sizes.keys + key].real;
}

static double dot(const Scalar *a, const Scalar *b, int64_t width) {
    double sum = 0;
    for (int64_t i = 0; i < width; i++) {
        sum += a[i].real * b[i].real;
    }
    return sum;
}

static void add_multiple(Scalar *sum, double factor, const Scalar *vector, int64_t width) {
    for (int64_t i = 0; i < width; i++) {
        sum[i].real += factor * vector[i].real;
    }
}

static double score_of(const Query *query, int64_t key) {
    int64_t width = query->sizes.width;
    double product = dot(elements_of(query, OPERAND_Q) + query->place * width,
                         elements_of(query, OPERAND_K) + key_place(query, key) * width, width);
    return product * attention_scale(query->sizes) + in_square(query, OPERAND_BIAS, key);
}

static double weight_of(const Query *query, Norm norm, int64_t key) {
    return exp((score_of(query, key) - norm.top) - norm.log_total);
}

static Norm find_norm(const Query *query) {
    Norm norm = {.top = -INFINITY};
    for (int64_t key = 0; key < query->visible; key++) {
        double score = score_of(query, key);
        norm.top = isnan(score) || score > norm.top ? score : norm.top;
    }
    if (norm.top == -INFINITY) {
        return (Norm){0};
    }
    double total = 0;
    for (int64_t key = 0; key < query->visible; key++) {
        total += weight_of(query, norm, key);
    }
    return (Norm){norm.top, log(total)};
}

static void attend(const Query *query, Scalar *result) {
    int64_t width = query->sizes.value_width;
    Norm norm = find_norm(query);
    for (int64_t key = 0; key < query->visible; key++) {
        add_multiple(result + query->place * width,
                     weight_of(query, norm, key) * in_square(query, OPERAND_KEPT, key),
                     elements_of(query, OPERAND_V) + key_place(query, key) * width, width);
    }
}

static void differentiate(const Query *query, int64_t key, Scalar *result) {
    int64_t width = query->sizes.width;
    int64_t value_width = query->sizes.value_width;
    int64_t place = key_place(query, key);
    const Scalar *norm = elements_of(query, OPERAND_NORM) + 2 * query->row;
    const Scalar *incoming = elements_of(query, OPERAND_INCOMING) + query->place * value_width;
    double weight = weight_of(query, (Norm){norm[0].real, norm[1].real}, key);
    double kept = in_square(query, OPERAND_KEPT, key);
    double along = dot(incoming, elements_of(query, OPERAND_V) + place * value_width, value_width);
    double slope = weight * (kept * along - elements_of(query, OPERAND_DELTA)[query->place].real);
    double scaled = slope * attention_scale(query->sizes);
    int64_t of = query->node->attributes[ATTRIBUTE_OF];
    if (of == OPERAND_Q) {
        add_multiple(result + query->place * width, scaled,
                     elements_of(query, OPERAND_K) + place * width, width);
    } else if (of == OPERAND_K) {
        add_multiple(result + place * width, scaled,
                     elements_of(query, OPERAND_Q) + query->place * width, width);
    } else if (of == OPERAND_V) {
        add_multiple(result + place * value_width, weight * kept, incoming, value_width);
    } else {
        result[query->row * query->sizes.keys + key].real += slope;
    }
}

void interpret_attention(const Graph *graph, const Node *node, const Tensor *values,
                         Tensor *result) {
    AttentionSizes sizes = attention_sizes(graph, node);
    for (int64_t row = 0; row < sizes.count * sizes.heads * sizes.time; row++) {
        int64_t n = row / (sizes.heads * sizes.time);
        int64_t head = row / sizes.time % sizes.heads;
        int64_t position = row % sizes.time;
        Query query = {node, values, sizes, row, .visible = sizes.keys};
        query.place = (n * sizes.time + position) * sizes.heads + head;
        query.first_key = n * sizes.keys * sizes.groups + head / (sizes.heads / sizes.groups);
        if (node->attributes[ATTRIBUTE_CAUSAL]) {
            query.visible = min_of(position + 1, sizes.keys);
        }
        if (node->op == OP_ATTENTION) {
            attend(&query, result->elements);
        } else if (node->op == OP_ATTENTION_NORM) {
            Norm norm = find_norm(&query);
            result->elements[2 * row].real += norm.top;
            result->elements[2 * row + 1].real += norm.log_total;
        } else {
            for (int64_t key = 0; key < query.visible; key++) {
                differentiate(&query, key, result->elements);
            }
        }
    }
}
