"""The workloads, and the least work that a window of each takes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod

Shapes = dict[str, list[int]]

# Each of the .ir files clips to this norm, and leaves AdamW's settings as they are.
CLIP = 1.0
WEIGHT_DECAY = 0.01
# As many different micro-batches as `ampc bench` goes through.
MICRO_BATCHES = 8
# The norm reads an f32 gradient. AdamW reads it again, and reads and writes three more values.
UPDATE_BYTES_PER_PARAMETER = 32


def product_flops(uses: int, weight: list[int], is_first: bool = False) -> int:
    """Forward and backward. The first layer's input needs no gradient."""
    return 2 * uses * prod(weight) * (2 if is_first else 3)


def dense_flops(shapes: Shapes) -> int:
    weights = [shape for name, shape in shapes.items() if name.endswith(".weight")]
    rows = shapes["label"][0]
    return sum(product_flops(rows, weight, i == 0) for i, weight in enumerate(weights))


def convnet_flops(shapes: Shapes) -> int:
    pixels = prod(shapes["image"])
    return (
        product_flops(pixels, shapes["s1.conv.weight"], is_first=True)
        + product_flops(pixels // 4, shapes["s2.conv.weight"])
        + product_flops(shapes["label"][0], shapes["head.weight"])
    )


def gpt_flops(shapes: Shapes) -> int:
    time, width = shapes["wpe.weight"]
    weights = [shape for name, shape in shapes.items() if name[0] == "h" and len(shape) == 2]
    # Attention is two products, of which the causal mask leaves half.
    attention = [[time, width] for name in shapes if name.endswith("qkv.weight")]
    tokens = shapes["tokens"][0] * time
    return sum(product_flops(tokens, w) for w in [*weights, *attention, shapes["wte.weight"]])


@dataclass(frozen=True)
class Workload:
    source: str
    # The function of each peer that is this model. Its sizes follow from the weights.
    model: str
    micro_batch_flops: Callable[[Shapes], int]
    heads: int = 0
    defines: dict[str, int] = field(default_factory=dict)
    needs_gpu: bool = False


GPT2_SIZES = {"vocab": 50257, "width": 768, "heads": 12, "layers": 12, "time": 1024}

WORKLOADS = {
    "tiny": Workload("tiny.ir", "dense", dense_flops),
    "mlp": Workload("mlp.ir", "dense", dense_flops),
    "wide": Workload("wide.ir", "dense", dense_flops),
    "convnet": Workload("convnet.ir", "convnet", convnet_flops),
    "gpt": Workload("gpt.ir", "gpt", gpt_flops, heads=6),
    "gpt2": Workload("gpt.ir", "gpt", gpt_flops, heads=12, defines=GPT2_SIZES, needs_gpu=True),
}
