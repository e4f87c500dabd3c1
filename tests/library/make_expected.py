"""Writes expected.txt: what PyTorch and timm give for the cases of against_pytorch.c.

Run it as `python make_expected.py > expected.txt`, with torch and timm installed.
"""

import functools
from collections.abc import Callable

import timm
import torch
from timm.optim import Lamb, Lion
from torch import Tensor, nn
from torch.nn import functional

Tensors = list[tuple[str, Tensor]]
STEPS = 3


def wave(name: str, shape: torch.Size | list[int]) -> Tensor:
    """The values that a parameter starts from. The test computes the same."""
    at = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    return torch.sin(0.7 * at * at + sum(name.encode())).reshape(shape).float().double()


def probe(like: Tensor) -> Tensor:
    return torch.cos(torch.arange(like.numel(), dtype=torch.float64)).reshape(like.shape)


def show(tensors: Tensors) -> None:
    for name, tensor in tensors:
        shape = ",".join(map(str, tensor.shape))
        print(
            name,
            f"f32[{shape}]",
            f"{(tensor * probe(tensor)).sum().item():.9g}",
            f"{tensor.abs().sum().item():.9g}",
        )
    print()


def layer(text: str, function: Callable[..., Tensor], **shapes: list[int]) -> None:
    """Shows the output in evaluation, then the gradients and statistics of one training step."""
    inputs = {name: wave(name, shape).requires_grad_() for name, shape in shapes.items()}
    module = function.double() if isinstance(function, nn.Module) else nn.Module()
    for name, parameter in module.named_parameters():
        parameter.data = wave(name, parameter.shape)
    for name, shape in shapes.items():
        print(f"param {name} = zeros({shape})")
    print(f"const steps = 1\nfn model() {{ return {text} }}\nfn rule(p, g, lr) {{ return g }}\n=")
    module.eval()
    output = function(*inputs.values())
    module.train()
    y = function(*inputs.values())
    (y * probe(y)).sum().backward()
    named = [*inputs.items(), *module.named_parameters()]
    gradients = [(name, tensor.grad) for name, tensor in named if tensor.grad is not None]
    statistics = [item for item in module.named_buffers() if item[1].is_floating_point()]
    show([("ampc.output.y", output), *gradients, *statistics])


def optimizer(text: str, kind: Callable[..., torch.optim.Optimizer], **options: object) -> None:
    """Shows a parameter and its optimizer state after a few steps."""
    print(f"param x = zeros([3, 4])\nconst steps = {STEPS}\nfn model() {{ return sin(3 * x) }}")
    print(f"fn rule(p, g, lr) {{ return {text} }}\n=")
    x = wave("x", [3, 4]).requires_grad_()
    rule = kind([x], lr=0.1, **options)
    for _ in range(STEPS):
        rule.zero_grad()
        (torch.sin(3 * x) * probe(x)).sum().backward()
        rule.step()
    states = [(f"ampc.optimizer.x.{n}", t) for n, t in rule.state[x].items() if n != "step"]
    show([("x", x), *states])


def spelled(text: str, in_torch: str = "", **shapes: list[int]) -> None:
    """A layer that PyTorch spells as we do, or else as `in_torch`."""
    code = compile(in_torch or text, text, "eval")
    names = {**vars(torch), **vars(functional), "true": True, "false": False, "none": None}

    def function(*tensors: Tensor) -> Tensor:
        return eval(code, names, dict(zip(shapes, tensors, strict=True)))

    layer(text, function, **shapes)


def picks(shape: list[int], size: int) -> str:
    """Indices with repeats and gaps, in both languages."""
    return f"reshape(arange({torch.Size(shape).numel()}) ** 2 // 3 % {size}, {shape})"


class Lora(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lora_A = nn.Linear(5, 2, bias=False)
        self.lora_B = nn.Linear(2, 4, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.lora_B(self.lora_A(x)) * 6 / 2


class Embedding(nn.Embedding):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(torch.arange(6).reshape(2, 3) % 4) * x


class Gru(nn.GRU):
    def forward(self, x: Tensor, h: Tensor | None = None) -> Tensor:
        return super().forward(x, None if h is None else h[None])[0]


class Lstm(nn.LSTM):
    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> Tensor:
        return torch.cat(super().forward(x, (h[None], c[None]))[1])


class FrozenNorm(nn.BatchNorm1d):
    def train(self, mode: bool = True) -> "FrozenNorm":
        return super().train(False)


def rope(x: Tensor, positions: Tensor | None = None) -> Tensor:
    """Rotates the complex numbers x[i] + j x[i + width / 2]."""
    places = torch.arange(5) if positions is None else positions[:, None]
    angle = (places[..., None] * 100 ** (-torch.arange(0.0, 6, 2) / 6)).double()
    turned = torch.complex(x[..., :3], x[..., 3:]) * torch.exp(1j * angle)
    return torch.cat([turned.real, turned.imag], -1)


def activations() -> None:
    x = [3, 5]
    layer("relu(x - x[0, 0])", lambda x: functional.relu(x - x[0, 0]), x=x)
    layer("gelu(3 * x)", lambda x: functional.gelu(3 * x), x=x)
    layer("gelu_tanh(3 * x)", lambda x: functional.gelu(3 * x, approximate="tanh"), x=x)
    layer("silu(3 * x)", lambda x: functional.silu(3 * x), x=x)
    layer("silu(200 * x)", lambda x: functional.silu(200 * x), x=x)
    layer("sigmoid(3 * x)", lambda x: torch.sigmoid(3 * x), x=x)
    layer("softmax(3 * x, 0)", lambda x: torch.softmax(3 * x, 0), x=x)
    layer("log_softmax(200 * x)", lambda x: torch.log_softmax(200 * x, -1), x=x)
    layer("x * sign(x) + x // 0.3", lambda x: x * x.sign() + x.detach() // 0.3, x=x)
    layer("mean(roll(x, 2, 1) * x, 0)", lambda x: (x.roll(2, 1) * x).mean(0), x=x)
    layer("leaky_relu(x - x[0, 0], 0.2)", lambda x: functional.leaky_relu(x - x[0, 0], 0.2), x=x)
    layer("softplus(200 * (x - x[0, 0]))", lambda x: functional.softplus(200 * (x - x[0, 0])), x=x)
    layer("softplus(4 * x - 8)", lambda x: functional.softplus(4 * x - 8), x=x)
    layer("softplus(x - 30)", lambda x: functional.softplus(x - 30), x=x)
    layer("clamp(x - x[0, 0], 0, 0.5)", lambda x: (x - x[0, 0]).clamp(0, 0.5), x=x)
    layer("stack([x, clamp(x, max=0)], -2)", lambda x: torch.stack([x, x.clamp(max=0)], -2), x=x)


def layers() -> None:
    layer("linear(x, 4)", nn.Linear(5, 4), x=[2, 3, 5])
    layer("linear(x, 4, bias=false)", nn.Linear(5, 4, bias=False), x=[5])
    layer("embedding(reshape(arange(6), [2, 3]) % 4, 5, 2) * x", Embedding(5, 2), x=[2])
    layer("lora(x, 4, 2, 6)", Lora(), x=[3, 5])
    layer("layer_norm(x)", nn.LayerNorm(5), x=[2, 3, 5])
    layer("rms_norm(x)", nn.RMSNorm(5, eps=1e-6), x=[2, 3, 5])
    layer("batch_norm(x)", nn.BatchNorm1d(5), x=[4, 5])
    layer("batch_norm(x, 0.1, 0.3, sync=true)", nn.BatchNorm2d(3, 0.1, 0.3), x=[2, 3, 2, 4])
    layer("batch_norm(x, frozen=true)", FrozenNorm(3), x=[2, 3, 4])
    layer("group_norm(x, 2)", nn.GroupNorm(2, 6), x=[2, 6, 2, 3])
    x, h = [2, 4, 5], [2, 3]
    layer("gru(x, 3)[0]", Gru(5, 3, batch_first=True), x=x)
    layer("gru(x, 3, h)[0]", Gru(5, 3, batch_first=True), x=x, h=h)
    layer("stack(lstm(x, 3, h, c)[1:])", Lstm(5, 3, batch_first=True), x=x, h=h, c=h)


def convolutions() -> None:
    x = [2, 4, 7, 6]
    layer("conv2d(x, 3, 3)", nn.Conv2d(4, 3, 3), x=x)
    layer(
        "conv2d(x, 6, [3, 2], [2, 1], [1, 2], [1, 3], 2)",
        nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 3), 2),
        x=x,
    )
    layer(
        "conv2d(x, 4, 3, 2, 1, groups=4, bias=false)",
        nn.Conv2d(4, 4, 3, 2, 1, groups=4, bias=False),
        x=x,
    )
    layer("conv1d(x, 6, 3, 2, 2, 2, 2)", nn.Conv1d(4, 6, 3, 2, 2, 2, 2), x=[2, 4, 9])
    layer(
        "conv3d(x, 6, [2, 3, 2], [2, 1, 3], [0, 2, 1], [1, 2, 1], 2)",
        nn.Conv3d(4, 6, (2, 3, 2), (2, 1, 3), (0, 2, 1), (1, 2, 1), 2),
        x=[2, 4, 5, 4, 6],
    )
    layer("max_pool2d(x, 2)", nn.MaxPool2d(2), x=x)
    layer("max_pool2d(x - 2, 3, 2, 1)", lambda x: functional.max_pool2d(x - 2, 3, 2, 1), x=x)
    layer("avg_pool2d(x, [3, 2], padding=1)", nn.AvgPool2d((3, 2), padding=1), x=x)
    x = [2, 3, 4, 3]
    layer("upsample(x, [2, 3])", nn.Upsample(scale_factor=(2, 3)), x=x)
    layer("conv_transpose2d(x, 2, 2, 2)", nn.ConvTranspose2d(3, 2, 2, 2), x=x)
    layer("conv_transpose2d(x, 2, 3, 2, 1, 1)", nn.ConvTranspose2d(3, 2, 3, 2, 1, 1), x=x)
    layer(
        "conv_transpose2d(x, 4, [5, 2], [1, 3], [2, 0], [0, 2], false)",
        nn.ConvTranspose2d(3, 4, (5, 2), (1, 3), (2, 0), (0, 2), bias=False),
        x=x,
    )
    layer(
        "conv_transpose1d(x, 6, 3, 2, 1, 2, groups=2, dilation=3)",
        nn.ConvTranspose1d(4, 6, 3, 2, 1, 2, groups=2, dilation=3),
        x=[2, 4, 5],
    )
    layer(
        "conv_transpose3d(x, 3, [3, 2, 4], [2, 1, 3], 1, [1, 0, 2], groups=3)",
        nn.ConvTranspose3d(3, 3, (3, 2, 4), (2, 1, 3), 1, (1, 0, 2), groups=3),
        x=[1, 3, 2, 4, 3],
    )


def attentions() -> None:
    attend = functional.scaled_dot_product_attention
    q, kv = [2, 4, 3, 6], [2, 2, 5, 6]
    layer(
        "attention(q, k, v, causal=true)", lambda *qkv: attend(*qkv, is_causal=True), q=q, k=q, v=q
    )
    layer(
        "attention(q, k, v, causal=true)",
        lambda *qkv: attend(*qkv, is_causal=True, enable_gqa=True),
        q=q,
        k=kv,
        v=[2, 2, 5, 2],
    )
    layer(
        "attention(q, k, v, bias=b)",
        lambda *qkvb: attend(*qkvb, enable_gqa=True),
        q=q,
        k=kv,
        v=kv,
        b=[4, 3, 5],
    )
    mask = (torch.arange(3) > 0)[:, None].expand(3, 3)
    layer(
        "attention(q, k, v, bias=where(arange(3)[:, none] > 0, 0, -inf))",
        lambda q, k, v: attend(q, k, v, mask),
        q=q,
        k=q,
        v=q,
    )
    layer("attention(q, k, v, scale=0.7)", lambda *qkv: attend(*qkv, scale=0.7), q=q, k=q, v=q)
    layer("rope(x, 100)", rope, x=[2, 5, 6])
    numbers = [[7, 7, 7, 7, 0], [0, -3, -3, 0, 0]]
    layer(
        f"rope(x, 100, positions=segment_positions(tensor({numbers})))",
        lambda x: rope(x, torch.tensor([[0, 1, 2, 3, 0], [0, 0, 1, 0, 1]])),
        x=[2, 2, 5, 6],
    )
    segments = torch.tensor(numbers)[:, None]
    alike, long = segments[..., None] == segments[..., None, :], [2, 1, 5, 2]
    near = torch.ones(5, 5, dtype=torch.bool).tril().triu(-2)
    for options, seen in (("", alike), (", causal=true, window=3", alike & near)):
        layer(
            f"attention(q, k, v, segments=tensor({numbers}){options})",
            functools.partial(attend, attn_mask=seen),
            q=long,
            k=long,
            v=long,
        )


def losses() -> None:
    def entropy(x: Tensor, target: Tensor, smoothing: float = 0) -> Tensor:
        return functional.cross_entropy(x, target, reduction="none", label_smoothing=smoothing)

    x, label = [4, 5], torch.arange(4)
    layer("cross_entropy(200 * x, arange(4))", lambda x: entropy(200 * x, label), x=x)
    layer("cross_entropy(x, arange(4), 0.2)", lambda x: entropy(x, label, 0.2), x=x)
    layer(
        "cross_entropy(x, softmax(t), 0.2)", lambda x, t: entropy(x, t.softmax(-1), 0.2), x=x, t=x
    )
    masked = torch.where(label == 1, -100, label)
    layer("masked_cross_entropy(x, arange(4), 1, 0.2)[0]", lambda x: entropy(x, masked, 0.2), x=x)
    layer(
        "binary_cross_entropy_with_logits(30 * x, t * t)",
        lambda x, t: functional.binary_cross_entropy_with_logits(30 * x, t * t, reduction="none"),
        x=x,
        t=x,
    )


def class_weights() -> None:
    x, weight = [6, 5], "arange(5) % 4 / 2"
    label = picks([6], 5)
    theirs = f"({weight}).double()"
    for smoothing in (0, 0.2):
        for ours, target, ignore in (
            (f"cross_entropy(x, {label}, ", label, -100),
            (f"masked_cross_entropy(x, {label}, 1, ", label, 1),
            ("cross_entropy(x, softmax(3 * x, 0), ", "softmax(3 * x, 0)", -100),
        ):
            pair = f"{ours}{smoothing}, {weight})"
            spelled(
                f"sum({pair}[0] * {pair}[1]) / sum({pair}[1])",
                f"cross_entropy(x, {target}, {theirs}, None, {ignore}, None, 'mean', {smoothing})",
                x=x,
            )


def mathematics() -> None:
    x = [4, 9]
    for name in ("log1p", "expm1", "tan", "asin", "atan", "sinh", "asinh", "atanh"):
        spelled(f"{name}(x * 0.9)", x=x)
        spelled(f"{name}(x * 1e-6)", x=x)
    for name in ("expm1", "atan", "sinh", "cosh", "asinh", "erfc", "mish", "logsigmoid", "selu"):
        spelled(f"{name}(x * 8)", x=x)
    for name in ("relu6", "hardsigmoid", "hardswish", "hardtanh", "elu", "frac"):
        spelled(f"{name}(x * 8)", x=x)
    for name in ("log2", "log10", "rsqrt", "acosh"):
        spelled(f"{name}(x + 2.5)", x=x)
    for name in ("atan2", "hypot", "logaddexp", "copysign", "fmod"):
        spelled(f"{name}(4 * x, y) * y", x=x, y=[9])
    for name in ("round", "ceil", "trunc"):
        spelled(f"x * {name}(arange(9) / 2 - 2)", x=x)
    spelled("acos(x * 0.9)", x=x)
    spelled("erfc(x + 2.5)", x=x)
    spelled("x * round(x * 30, decimals=-1) * round(x, decimals=1)", x=x)
    spelled("x * fmod(arange(9) - 4, -3)", x=x)
    spelled("glu(x, 0)", x=x)
    for name in ("and", "or", "xor", "left_shift", "right_shift"):
        spelled(f"x * bitwise_{name}(arange(9) * 37 - 150, arange(4)[:, none] * 3)", x=x)
    spelled("x * bitwise_not(arange(9) - 4)", x=x)


def reductions() -> None:
    x = [3, 4, 7]
    spelled("var(x + 9, [0, 2])", x=x)
    spelled("std(x, 1, true, 0)", "std(x, 1, keepdim=True, correction=0)", x=x)
    spelled("logsumexp(200 * x, [1, 2], true)", x=x)
    spelled("prod(x - x[0, 0, 0], 2)", x=x)
    spelled("cumsum(x, -1)", x=x)
    spelled("cumprod(x - x[0, 0, 0], 1)", x=x)
    spelled("x * (argmin(x, 0) + any(x > 0.9, 0) + all(x > -0.9, 0))", x=x)
    spelled("normalize(x)", x=x)
    for p in ("2", "1", "3", "inf", "-inf"):
        arguments = f"(x * arange(7), {p}, [0, 1])"
        spelled(f"vector_norm{arguments}", f"linalg.vector_norm{arguments}", x=x)
    layer("instance_norm(x, affine=true)", nn.InstanceNorm1d(4, affine=True), x=x)


def layouts() -> None:
    x = [3, 4, 7]
    spelled("flip(x, [0, -1])", x=x)
    spelled("x[::-1, 9:0:-2, -2:-99:-3]", "x[[2, 1, 0]][:, [3, 1]][..., [5, 2]]", x=x)
    spelled("tril(x, 1) + 2 * triu(x, -1)", x=x)
    spelled("x * tensor([[1], [-2], [0.5], [true]])", x=x)
    spelled("reflection_pad(x, 2, 6, 2)", "pad(x, [6, 2], 'reflect')", x=x)
    spelled("replication_pad(x, 2, 9, 2)", "pad(x, [9, 2], 'replicate')", x=x)
    spelled("circular_pad(x, 2, 7, 2)", "pad(x, [7, 2], 'circular')", x=x)


def lookups() -> None:
    x, y = [3, 5, 4], [3, 9, 4]
    place = picks([2, 8, 3], 5)
    spelled(f"gather(x, 1, {place})", x=x)
    spelled(f"scatter(x, 1, {place}, 2.5)", x=x)
    spelled(f"scatter(x, 1, {picks(y, 5)}, y)", x=x, y=y)
    spelled(f"scatter_add(x, 1, {picks(y, 5)}, y)", x=x, y=y)
    spelled(f"x * scatter_add({picks(x, 7)}, 1, {place}, {picks(y, 99)})", x=x)
    spelled(f"index_add(x, 1, {picks([9], 5)}, y)", x=x, y=y)
    for reduce in ("sum", "prod", "mean", "amax", "amin"):
        for own in ("true", "false"):
            options = f'"{reduce}", include_self={own}'
            spelled(f"scatter_reduce(x, 1, {picks(y, 5)}, y, {options})", x=x, y=y)
    a, b, c = picks([2, 1], 3), picks([6], 8) + " - 4", picks([3, 6], 4)
    rows = "arange(3)[:, none]"
    for indices in ([a], [a, b], ["none", b, c], [a, "none", b], [rows, b], [rows, "none", c]):
        listed = f"[{', '.join(indices)}]"
        spelled(f"index(x, {listed})", f"ops.aten.index(x, {listed})", x=x)
        for adds in ("false", "true"):
            put = f"index_put(y, {listed}, {{}}index(x, {listed}), {adds})"
            spelled(put.format(""), "ops.aten." + put.format("ops.aten."), x=x, y=x)
    for size in (1, 9, 64, 65, 200):
        spelled("sort(x, 0)[0]", x=[size, 2])
        for down in ("false", "true"):
            keys = picks([2, size], 11)
            theirs = f"argsort({keys}, descending={down}, stable=True)"
            spelled(f"x * argsort({keys}, -1, {down})", f"x * {theirs}", x=[2, size])
    for k in (1, 5, 9, 40):
        spelled(f"topk(x, {k})[0] * topk(x, {k}, -1, false)[1]", x=[2, 150])


def poolings() -> None:
    x = [2, 2, 7, 6]
    spelled("max_pool2d(x, [3, 2], 2, 1, [1, 2], true)", x=x)
    spelled("max_pool1d(x, 2, 3, 0, 1, true)", x=[2, 2, 9])
    spelled("max_pool3d(x, [2, 3, 2], 2, 1, 1, true)", x=[1, *x])
    spelled("avg_pool2d(x, 3, 2, 1, true)", x=x)
    spelled("avg_pool2d(x, [4, 5], [2, 3], 2, true)", x=x)
    spelled("avg_pool2d(x, [2, 3], 2, 1, true, false)", x=x)
    spelled("avg_pool2d(x, 2, 2, 0, true, true, 3)", x=x)
    spelled("avg_pool1d(x, 4, 3, 2, false, false)", x=[2, 9])
    spelled("avg_pool3d(x, 2, 3, 1, true)", x=[1, *x])
    for kind in ("avg", "max"):
        spelled(f"adaptive_{kind}_pool1d(x, 9)", x=[2, 2, 7])
        spelled(f"adaptive_{kind}_pool2d(x, [5, 3])", x=x)
        spelled(f"adaptive_{kind}_pool3d(x, [1, 3, 4])", x=x)


def resizings() -> None:
    x = [2, 2, 7, 6]
    for mode in ("nearest", "nearest-exact", "area", "bilinear", "bicubic"):
        spelled(f'interpolate(x, [3, 18], none, "{mode}")', x=x)
        spelled(f'interpolate(x, none, [1.7, 0.6], "{mode}")', x=x)
    for mode in ("bilinear", "bicubic"):
        spelled(f'interpolate(x, [1, 11], none, "{mode}", true)', x=x)
        spelled(f'interpolate(x, [3, 8], none, "{mode}", antialias=true)', x=x)
    spelled('interpolate(x, 9, none, "linear")', x=[2, 2, 4])
    spelled('interpolate(x, [3, 4, 9], none, "trilinear")', x=[1, *x])
    for padding in ("zeros", "border", "reflection"):
        for mode, corners in (("bilinear", "false"), ("bicubic", "true"), ("nearest", "false")):
            options = f'"{mode}", "{padding}", {corners}'
            spelled(f"grid_sample(x, 1.7 * y, {options}) + y[0, 0, 0, 0]", x=x, y=[2, 3, 4, 2])
    spelled("grid_sample(x, y, align_corners=true)", x=[1, *x], y=[1, 2, 3, 2, 3])


def optimizers() -> None:
    optim = torch.optim
    optimizer("sgd(p, g, lr, weight_decay=0.1)", optim.SGD, weight_decay=0.1)
    optimizer("sgd(p, g, lr, 0.9)", optim.SGD, momentum=0.9)
    optimizer(
        "sgd(p, g, lr, 0.9, true, 0.1)", optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1
    )
    optimizer("adam(p, g, lr)", optim.Adam)
    optimizer(
        "adam(p, g, lr, 0, 0.99999, 0.1, 0.2)",
        optim.Adam,
        betas=(0.0, 0.99999),
        eps=0.1,
        weight_decay=0.2,
    )
    optimizer("adamw(p, g, lr)", optim.AdamW)
    optimizer("lion(p, g, lr, weight_decay=0.1)", Lion, weight_decay=0.1)
    optimizer("lamb(p, g, lr)", Lamb, max_grad_norm=None)
    optimizer("lamb(p, g, lr, weight_decay=0)", Lamb, max_grad_norm=None, weight_decay=0)


if __name__ == "__main__":
    print(f"# By make_expected.py, with torch {torch.__version__} and timm {timm.__version__}.")
    for group in (activations, layers, convolutions, attentions, losses, optimizers):
        group()
    for group in (class_weights, mathematics, reductions, layouts, lookups, poolings, resizings):
        group()
