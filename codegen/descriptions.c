#include "codegen/descriptions.h"

#include "codegen/cpu/attention.h"
#include "codegen/cpu/convolution.h"
#include "codegen/gpu/attention.h"
#include "codegen/gpu/convolution.h"
#include "codegen/gpu/library.h"

enum {
    GPU_PREFERS = PREFERS_FUSION | PREFERS_BIASED_PRODUCTS | PREFERS_PADDED_PRODUCTS |
                  PREFERS_SHORT_COLUMNS | PREFERS_DIRECT_SUMS | PREFERS_SHARED_LAUNCHES,
    // Those that do not join the work of several ops.
    UNFUSED_PREFERS = PREFERS_SPLIT_PRODUCTS | PREFERS_SHORT_COLUMNS,
};

// The first row that fits counts.
static const struct {
    TargetKind kind;
    int least_capability;
    TargetDescription description;
} targets[] = {
    {TARGET_CPU,
     0,
     {"cpu", .convolution = &cpu_convolution, .attention = &cpu_attention,
      .prefers = PREFERS_FUSION | PREFERS_SPLIT_PRODUCTS | PREFERS_CHAINS, .scatter_points = 1}},
    {TARGET_CUDA,
     ATTENTION_CAPABILITY,
     {"cuda", .product = &aligned_gemm, .convolution = &gpu_convolution,
      .attention = &gpu_attention, .prefers = GPU_PREFERS, .scatter_points = 1 << 19,
      .scatter_width = 128}},
    {TARGET_CUDA,
     0,
     {"cuda", .product = &aligned_gemm, .convolution = &gpu_convolution, .prefers = GPU_PREFERS,
      .scatter_points = 1 << 19, .scatter_width = 128}},
};

TargetDescription target_describe(TargetKind kind, int capability, bool fuses) {
    int row = 0;
    while (targets[row].kind != kind ||
           (capability && capability < targets[row].least_capability)) {
        row++;
    }
    TargetDescription target = targets[row].description;
    if (!fuses) {
        target.product = target.product == &aligned_gemm ? &any_gemm : target.product;
        target.attention = NULL;
        target.convolution = NULL;
        target.prefers &= UNFUSED_PREFERS;
    }
    return target;
}
