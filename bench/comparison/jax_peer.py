"""The workloads in JAX with optax: a whole window is one compiled call that reuses its buffers."""

# mypy: disable-error-code="import-not-found,import-untyped"

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from .job import Job
from .worker import (
    PeerServer,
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

TYPES = {"f32": jnp.float32, "f16": jnp.float16, "bf16": jnp.bfloat16}
EPSILON, MOMENTUM = 1e-5, 0.1
FIRST_SCALE, GROWTH_INTERVAL = 65536.0, 2000


class Model:
    """One forward pass. It leaves its new state and its metrics in `kept`."""

    def __init__(self, parameters: Tensors, kept: Tensors, job: Job) -> None:
        self.parameters, self.kept, self.job = parameters, dict(kept), job
        self.type = TYPES[job.precision]

    def narrow(self, name: str) -> Any:
        return self.parameters[name].astype(self.type)

    def linear(self, x: Any, scope: str) -> Any:
        return x.astype(self.type) @ self.narrow(scope + ".weight") + self.narrow(scope + ".bias")

    def normalise(self, x: Any, axes: tuple[int, ...], scope: str) -> tuple[Any, Any, Any]:
        x = x.astype(jnp.float32)
        mean = x.mean(axes, keepdims=True)
        variance = jnp.square(x - mean).mean(axes, keepdims=True)
        factor = jax.lax.rsqrt(variance + EPSILON) * self.parameters[scope + ".weight"]
        y = (x - mean) * factor + self.parameters[scope + ".bias"]
        return y.astype(self.type), mean, variance

    def batch_norm(self, x: Any, scope: str) -> Any:
        y, mean, variance = self.normalise(x, (0, 1, 2), scope)
        count = x.size // x.shape[-1]
        for name, value in (("mean", mean), ("var", variance * (count / (count - 1)))):
            key = f"{scope}.running_{name}"
            self.kept[key] = (1 - MOMENTUM) * self.kept[key] + MOMENTUM * value.ravel()
        return y

    def classify(self, logits: Any, label: Any) -> Any:
        if "accuracy" in self.kept:
            self.kept["accuracy"] += (logits.argmax(-1) == label).mean()
        logits = logits.astype(jnp.float32)
        return optax.softmax_cross_entropy_with_integer_labels(logits, label).mean()

    def dense(self, batch: Tensors) -> Any:
        x = batch["x"] if "x" in batch else batch["image"].reshape(self.job.batch, -1) / 255
        *hidden, last = dense_layers(self.parameters)
        for layer in hidden:
            x = jax.nn.relu(self.linear(x, layer))
        return self.classify(self.linear(x, last), batch["label"])

    def convnet(self, batch: Tensors) -> Any:
        x = (batch["image"][..., None] / 255).astype(self.type)
        for stage in ("s1", "s2"):
            weight, layouts = self.narrow(stage + ".conv.weight"), ("NHWC", "HWIO", "NHWC")
            x = jax.lax.conv_general_dilated(x, weight, (1, 1), "SAME", dimension_numbers=layouts)
            x = jax.nn.relu(self.batch_norm(x, stage + ".bn"))
            rows, height, width, channels = x.shape
            x = x.reshape(rows, height // 2, 2, width // 2, 2, channels).max((2, 4))
        x = x.transpose(0, 3, 1, 2).reshape(self.job.batch, -1)
        return self.classify(self.linear(x, "head"), batch["label"])

    def block(self, x: Any, scope: str) -> Any:
        qkv = self.linear(self.normalise(x, (-1,), scope + "ln_1")[0], scope + "qkv")
        q, k, v = jnp.unstack(qkv.reshape(self.job.batch, -1, 3, *self.head_shape(x)), axis=2)
        is_flash = self.job.device == "cuda" and self.job.precision != "f32"
        y = jax.nn.dot_product_attention(
            q, k, v, is_causal=True, implementation="cudnn" if is_flash else "xla"
        )
        x = x + self.linear(y.reshape(x.shape), scope + "proj")
        y = self.linear(self.normalise(x, (-1,), scope + "ln_2")[0], scope + "up")
        return x + self.linear(jax.nn.gelu(y, approximate=True), scope + "down")

    def head_shape(self, x: Any) -> tuple[int, int]:
        return self.job.heads, x.shape[-1] // self.job.heads

    def gpt(self, batch: Tensors) -> Any:
        tokens = batch["tokens"]
        x = self.parameters["wte.weight"][tokens[:, :-1]] + self.parameters["wpe.weight"]
        x = x.reshape(-1, x.shape[-1])
        for i in range(count_blocks(self.parameters)):
            x = self.block(x, f"h.{i}.")
        logits = self.normalise(x, (-1,), "ln_f")[0] @ self.narrow("wte.weight").T
        return self.classify(logits, tokens[:, 1:].ravel())


def own_axes(name: str, rank: int) -> tuple[int, ...]:
    """Flax's layouts, for which XLA is tuned: [in, out] and [height, width, in, out]."""
    if name in ("wte.weight", "wpe.weight"):
        return (0, 1)
    return {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}[rank]


class JaxTrainer(Trainer):
    version = f"{jax.__version__}, optax {optax.__version__}"

    def __init__(self, name: str, job: Job) -> None:
        self.job = job
        jax.config.update("jax_default_device", jax.devices(job.device)[0])
        tensors = {
            name: jnp.array(array.transpose(own_axes(name, array.ndim)))
            for name, array in read_safetensors(job.initial).items()
        }
        parameters = {name: tensor for name, tensor in tensors.items() if not is_state(name)}
        self.windows = jax.tree.map(jnp.array, split_windows(job))
        kept = {name: tensor for name, tensor in tensors.items() if is_state(name)}
        if "image" in self.windows[0][0]:
            kept["accuracy"] = jnp.float32(0)
        self.optimizer = optax.adamw(job.lr, weight_decay=WEIGHT_DECAY)
        scaler = (jnp.float32(FIRST_SCALE), jnp.int32(0)) if job.precision == "f16" else None
        self.state = (parameters, self.optimizer.init(parameters), kept, scaler)
        self.step = jax.jit(self.run_window, donate_argnums=0)

    def scaled_loss(self, parameters: Tensors, kept: Tensors, batch: Tensors, scale: Any) -> Any:
        model = Model(parameters, kept, self.job)
        loss = getattr(model, self.job.model)(batch) / self.job.accumulate
        return loss * scale, (loss, model.kept)

    def run_window(self, state: Any, batches: list[Tensors]) -> Any:
        parameters, moments, kept, scaler = state
        scale = scaler[0] if scaler else 1.0
        differentiate = jax.grad(self.scaled_loss, has_aux=True)
        total, window_loss = None, 0.0
        for batch in batches:
            gradients, (loss, kept) = differentiate(parameters, kept, batch, scale)
            total = gradients if total is None else jax.tree.map(jnp.add, total, gradients)
            window_loss += loss
        norm = jnp.sqrt(sum(jnp.vdot(g, g) for g in jax.tree.leaves(total))) / scale
        # One factor, where optax.clip_by_global_norm would select and divide for each element.
        factor = jnp.minimum(1, CLIP / norm) / scale
        changes, new_moments = self.optimizer.update(
            jax.tree.map(lambda g: g * factor, total), moments, parameters
        )
        new = (optax.apply_updates(parameters, changes), new_moments)
        if scaler:
            finite = jnp.isfinite(norm)
            new = jax.tree.map(lambda a, b: jnp.where(finite, a, b), new, (parameters, moments))
            run = jnp.where(finite, scaler[1] + 1, 0)
            growth = jnp.where(finite, jnp.where(run == GROWTH_INTERVAL, 2.0, 1.0), 0.5)
            scaler = (scale * growth, run % GROWTH_INTERVAL)
        return (*new, kept, scaler), window_loss, norm

    @staticmethod
    def can_run(device: str, precision: str) -> bool:
        try:
            return bool(jax.devices(device))
        except RuntimeError:
            return False

    def window(self, number: int) -> tuple[list[Any], Any]:
        self.state, loss, norm = self.step(self.state, self.windows[number % len(self.windows)])
        return [loss], norm

    def wait(self) -> None:
        jax.block_until_ready(self.state)

    def parameters(self) -> Tensors:
        arrays = {}
        for name, array in jax.device_get(self.state[0]).items():
            axes = own_axes(name, array.ndim)
            arrays[name] = array.transpose([axes.index(axis) for axis in range(array.ndim)])
        return arrays

    def products(self, size: int) -> list[Callable[[], object]]:
        a, b = jax.random.normal(jax.random.key(0), (2, size, size), TYPES[self.job.precision])
        multiply = jax.jit(jnp.matmul)
        return [lambda: multiply(a, b).block_until_ready()]

    def copy(self, size: int) -> Callable[[], object]:
        values, negate = jnp.ones(size // 4), jax.jit(jnp.negative, donate_argnums=0)

        def run() -> None:
            nonlocal values
            values = negate(values).block_until_ready()

        return run


if __name__ == "__main__":
    serve(lambda name, job: PeerServer(JaxTrainer, name, Job(**job)))
