"""Real architectures at their published sizes, as their own libraries build them.

The weights and the data are random, and the same in each process. Nothing is downloaded.
"""

# mypy: disable-error-code="import-not-found,no-untyped-call"

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

Batch = dict[str, Any]
SIDE, CLASSES = 224, 1000


@dataclass(frozen=True)
class Case:
    model: Any
    draw: Callable[[int], Batch]  # A micro-batch of so many rows.
    loss: Callable[[Any, Batch], Any]


def vision(name: str) -> Case:
    import timm
    import torch

    def draw(rows: int) -> Batch:
        return {"image": torch.randn(rows, 3, SIDE, SIDE), "label": torch.randint(CLASSES, [rows])}

    def loss(model: Any, batch: Batch) -> Any:
        return torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])

    return Case(timm.create_model(name), draw, loss)


def lstm() -> Case:
    """The medium language model of Zaremba, Sutskever and Vinyals (2014)."""
    import torch
    from torch import nn

    words, width, time, drop = 10000, 650, 35, 0.5

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embedding, self.drop = nn.Embedding(words, width), nn.Dropout(drop)
            self.lstm = nn.LSTM(width, width, 2, batch_first=True, dropout=drop)
            self.head = nn.Linear(width, words)

        def forward(self, tokens: Any) -> Any:
            return self.head(self.drop(self.lstm(self.drop(self.embedding(tokens)))[0]))

    def loss(model: Any, batch: Batch) -> Any:
        logits = model(batch["tokens"][:, :-1])
        return nn.functional.cross_entropy(logits.flatten(0, 1), batch["tokens"][:, 1:].flatten())

    return Case(Model(), lambda rows: {"tokens": torch.randint(words, [rows, time + 1])}, loss)


def causal(model: Any, time: int) -> Case:
    import torch

    def loss(model: Any, batch: Batch) -> Any:
        return model(input_ids=batch["tokens"], labels=batch["tokens"], use_cache=False).loss

    words = model.config.vocab_size
    return Case(model, lambda rows: {"tokens": torch.randint(words, [rows, time])}, loss)


def gpt2() -> Case:
    import transformers

    return causal(transformers.GPT2LMHeadModel(transformers.GPT2Config()), 512)


def smollm2() -> Case:
    import peft
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    adapter = peft.LoraConfig(task_type="CAUSAL_LM")
    return causal(peft.get_peft_model(transformers.LlamaForCausalLM(config), adapter), 512)


@dataclass(frozen=True)
class Architecture:
    title: str
    build: Callable[[], Case]
    packages: tuple[str, ...]
    cpu_rows: int
    gpu_rows: int

    def rows(self, device: str) -> int:
        return self.cpu_rows if device == "cpu" else self.gpu_rows


def from_timm(title: str, name: str, cpu_rows: int, gpu_rows: int) -> Architecture:
    return Architecture(title, partial(vision, name), ("timm",), cpu_rows, gpu_rows)


ARCHITECTURES = {
    "resnet18": from_timm("ResNet-18", "resnet18", 16, 256),
    "mobilenetv2": from_timm("MobileNetV2", "mobilenetv2_100", 16, 256),
    "convnext": from_timm("ConvNeXt-T", "convnext_tiny", 8, 128),
    "vit": from_timm("ViT-S/16", "vit_small_patch16_224", 8, 128),
    "swin": from_timm("Swin-T", "swin_tiny_patch4_window7_224", 8, 128),
    "lstm": Architecture("LSTM", lstm, (), 20, 256),
    "gpt2_124m": Architecture("GPT-2 124M", gpt2, ("transformers",), 1, 32),
    "smollm2": Architecture("SmolLM2 135M, LoRA", smollm2, ("transformers", "peft"), 1, 32),
}
