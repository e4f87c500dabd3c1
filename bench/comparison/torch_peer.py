"""The workloads in PyTorch: eager, compiled, or compiled into CUDA graphs."""

# mypy: disable-error-code="import-not-found,no-untyped-call"

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from .job import Job
from .worker import (
    PeerServer,
    Stepper,
    Tensors,
    Trainer,
    count_blocks,
    dense_layers,
    is_state,
    read_safetensors,
    serve,
    split_windows,
)
from .workloads import CLIP, WEIGHT_DECAY

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
CPU_FLAGS = {"f32": "", "f16": "avx512_fp16", "bf16": "avx512_bf16"}


class Model:
    """Each model returns the loss, and the accuracy if its .ir file has that metric."""

    def __init__(self, tensors: Tensors, heads: int) -> None:
        self.tensors, self.heads = tensors, heads
        self.layers, self.blocks = dense_layers(tensors), count_blocks(tensors)

    def affine(self, scope: str) -> tuple[Any, Any]:
        return self.tensors[scope + ".weight"], self.tensors[scope + ".bias"]

    def classify(self, logits: Any, batch: Tensors) -> tuple[Any, Any]:
        label = batch["label"]
        accuracy = (logits.argmax(-1) == label).float().mean() if "image" in batch else None
        return F.cross_entropy(logits, label), accuracy

    def dense(self, batch: Tensors) -> tuple[Any, Any]:
        x = batch["image"].flatten(1) / 255 if "image" in batch else batch["x"]
        for layer in self.layers[:-1]:
            x = F.linear(x, *self.affine(layer)).relu_()
        return self.classify(F.linear(x, *self.affine(self.layers[-1])), batch)

    def convnet(self, batch: Tensors) -> tuple[Any, Any]:
        x = (batch["image"][..., None] / 255).permute(0, 3, 1, 2)
        for stage in ("s1", "s2"):
            x = F.conv2d(x, self.tensors[stage + ".conv.weight"], padding=1)
            mean, variance = (self.tensors[f"{stage}.bn.running_{n}"] for n in ("mean", "var"))
            x = F.batch_norm(x, mean, variance, *self.affine(stage + ".bn"), training=True)
            x = F.max_pool2d(x.relu_(), 2)
        return self.classify(F.linear(x.flatten(1), *self.affine("head")), batch)

    def layer_norm(self, x: Any, scope: str) -> Any:
        return F.layer_norm(x, x.shape[-1:], *self.affine(scope))

    def block(self, x: Any, scope: str) -> Any:
        qkv = F.linear(self.layer_norm(x, scope + "ln_1"), *self.affine(scope + "qkv"))
        q, k, v = (p.unflatten(-1, (self.heads, -1)).transpose(1, 2) for p in qkv.chunk(3, -1))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + F.linear(y.transpose(1, 2).flatten(2), *self.affine(scope + "proj"))
        y = F.linear(self.layer_norm(x, scope + "ln_2"), *self.affine(scope + "up"))
        return x + F.linear(F.gelu(y, approximate="tanh"), *self.affine(scope + "down"))

    def gpt(self, batch: Tensors) -> tuple[Any, Any]:
        tokens, table = batch["tokens"], self.tensors["wte.weight"]
        x = F.embedding(tokens[:, :-1], table) + self.tensors["wpe.weight"]
        for i in range(self.blocks):
            x = self.block(x, f"h.{i}.")
        logits = F.linear(self.layer_norm(x, "ln_f"), table)
        return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()), None


def place(array: Any, device: str) -> Any:
    tensor = torch.asarray(array, device=device, copy=True)
    if tensor.dim() == 4:
        return torch.empty_like(tensor, memory_format=torch.channels_last).copy_(tensor)
    return tensor.long() if tensor.dtype == torch.int32 else tensor


class TorchStepper(Stepper):
    """`forward` gives a micro-batch's share of the loss, and a metric."""

    version = str(torch.__version__)

    def __init__(
        self,
        name: str,
        device: str,
        precision: str,
        trained: list[Any],
        lr: float,
        forward: Callable[[Tensors], Any],
        windows: list[list[Tensors]],
    ) -> None:
        torch.set_flush_denormal(True)
        torch.backends.cudnn.benchmark = True
        self.device, self.has_graphs = device, name == "graphs"
        self.trained, self.forward, self.windows = trained, forward, windows
        self.optimizer = torch.optim.AdamW(trained, lr, weight_decay=WEIGHT_DECAY, fused=True)
        self.scaler = torch.amp.GradScaler(device, enabled=precision == "f16")
        if name != "eager":
            mode = "reduce-overhead" if self.has_graphs else None
            self.forward = torch.compile(forward, mode=mode, dynamic=False)
        if self.has_graphs:
            # A graph's next replay overwrites its results, so gradients need memory of their own.
            for tensor in trained:
                tensor.grad = torch.zeros_like(tensor)

    @staticmethod
    def can_run(device: str, precision: str) -> bool:
        """Without the CPU's instructions for them, 16 bits are many times slower than f32."""
        if device == "cpu":
            return CPU_FLAGS[precision] in Path("/proc/cpuinfo").read_text()
        return bool(torch.cuda.is_available())

    def window(self, number: int) -> tuple[list[Any], Any]:
        losses = []
        for batch in self.windows[number % len(self.windows)]:
            if self.has_graphs:
                torch.compiler.cudagraph_mark_step_begin()
            loss, _ = self.forward(batch)
            losses.append(loss.detach().clone() if self.has_graphs else loss.detach())
            self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self.trained, CLIP, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad(set_to_none=not self.has_graphs)
        return losses, norm

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()


class TorchTrainer(TorchStepper, Trainer):
    def __init__(self, name: str, job: Job) -> None:
        self.job = job
        tensors = {n: place(a, job.device) for n, a in read_safetensors(job.initial).items()}
        self.named = {n: t.requires_grad_() for n, t in tensors.items() if not is_state(n)}
        windows = [
            [{n: place(a, job.device) for n, a in batch.items()} for batch in window]
            for window in split_windows(job)
        ]
        forward = self.make_forward(getattr(Model(tensors, job.heads), job.model))
        trained = list(self.named.values())
        super().__init__(name, job.device, job.precision, trained, job.lr, forward, windows)

    def make_forward(self, model: Callable[[Tensors], Any]) -> Callable[[Tensors], Any]:
        device, precision, accumulate = self.job.device, self.job.precision, self.job.accumulate

        def forward(batch: Tensors) -> Any:
            with nullcontext() if precision == "f32" else torch.autocast(device, TYPES[precision]):
                loss, accuracy = model(batch)
            return loss / accumulate, accuracy

        return forward

    def parameters(self) -> Tensors:
        return {name: tensor.detach().cpu().numpy() for name, tensor in self.named.items()}

    def awaited(self, action: Callable[[], object]) -> Callable[[], None]:
        def run() -> None:
            action()
            self.wait()

        return run

    def products(self, size: int) -> list[Callable[[], object]]:
        kind = TYPES[self.job.precision]
        a, b, c = torch.randn(3, size, size, device=self.job.device, dtype=kind)
        ways: list[Callable[[], object]] = [self.awaited(lambda: torch.mm(a, b, out=c))]
        if self.job.device == "cpu" and kind == torch.float32 and torch.backends.mkldnn.enabled:
            # oneDNN beats the BLAS on some CPUs, and a convolution of one pixel is the way to it.
            x, w = a.view(1, size, 1, size).permute(0, 3, 1, 2), b.view(size, size, 1, 1)
            ways.append(lambda: F.conv2d(x, w))
        return ways

    def copy(self, size: int) -> Callable[[], object]:
        source, target = torch.ones(2, size // 4, device=self.job.device)
        return self.awaited(lambda: target.copy_(source))


if __name__ == "__main__":
    serve(lambda name, job: PeerServer(TorchTrainer, name, Job(**job)))
