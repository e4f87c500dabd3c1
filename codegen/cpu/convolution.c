#include "codegen/cpu/convolution.h"

#include "base/integer.h"
#include "codegen/cpu/convolution/direct.h"
#include "codegen/cpu/convolution/winograd.h"
#include "ir/build.h"

enum {
    MOST_PARTS = 32
};

static const Method *find_method(Sliding shape) {
    static const Method *const methods[] = {&winograd_method, &direct_method};
    for (int i = 0; i < COUNT_OF(methods); i++) {
        if (methods[i]->takes(&shape)) {
            return methods[i];
        }
    }
    return NULL;
}

static bool takes(const Graph *graph, const Node *node) {
    return find_method(sliding_of_node(graph, node));
}

static bool reaches(const Graph *graph, const Node *node, int position, const Strided *tensor) {
    (void)graph, (void)node, (void)position, (void)tensor;
    return false;
}

// A weight's gradient has too few elements to share among threads, so its sum is cut into parts.
// They depend on the shape alone, and a power of two divides evenly among most counts of threads.
static NodeId adapt(Builder *builder, const Node *node) {
    Sliding shape = sliding_of_node(builder->graph, node);
    int64_t most = node->op == OP_CONVOLUTION_WEIGHT ? find_method(shape)->most_parts(&shape) : 1;
    int64_t parts = 1;
    while (2 * parts <= min_of(most, MOST_PARTS)) {
        parts *= 2;
    }
    if (parts == 1) {
        return build_node(builder, *node);
    }
    Node terms = *node;
    terms.type.dtype = DTYPE_F32;
    terms.type.sizes[0] *= parts;
    int64_t elements = type_elements(node->type);
    NodeId sum =
        build_reshape(builder, build_node(builder, terms), TYPE(DTYPE_F32, parts, elements));
    sum = build_reduce(builder, OP_SUM, sum, TYPE(DTYPE_F32, 1, elements));
    return build_cast(builder, build_reshape(builder, sum, node->type), node->type.dtype);
}

const Taker cpu_convolution = {.takes = takes, .reaches = reaches, .adapt = adapt, .fuses = true};

WholeNeeds cpu_convolution_needs(const Kernel *kernel, const X86 *x86) {
    Sliding shape = sliding_of_kernel(kernel);
    return find_method(shape)->needs(&shape, x86);
}

void cpu_convolution_emit(Emitter *emitter, LLVMValueRef begin, LLVMValueRef end,
                          LLVMValueRef scratch) {
    find_method(sliding_of_kernel(emitter->kernel))->emit(emitter, begin, end, scratch);
}
