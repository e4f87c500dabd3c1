#include "codegen/convolution.h"

WholeConvolution whole_convolution_of(const Kernel *kernel) {
    const WholeResult *result = kernel->whole.results.items;
    const WholeTensor *operands = kernel->whole.operands.items;
    WholeConvolution whole = {
        .shape =
            convolution_between(&result->node, operands[0].strided.type, operands[1].strided.type),
        .made = convolution_part(result->node.op, NONE),
        .accumulates = result->accumulates,
    };
    whole.parts = convolution_take_parts(&whole.shape);
    whole.tensors[whole.made] = result->tensor;
    for (int i = 0; i < 2; i++) {
        whole.tensors[convolution_part(result->node.op, i)] = operands[i];
    }
    return whole;
}

Product convolution_product(const Convolution *convolution) {
    int64_t groups = convolution_groups(convolution);
    return (Product){.batch = groups,
                     .m = type_span(convolution->y, 0, 1 + convolution->rank),
                     .n = convolution->weight.sizes[0] / groups,
                     .k = type_span(convolution->weight, 1, convolution->weight.rank)};
}
