#!/usr/bin/env python3
"""Fine-tunes a chat model with LoRA in ampc, and in transformers with peft, one after the other.

It needs those packages and bitsandbytes, with ampc's package on the path. Both sides start from one
adapter, and make equally many updates in one epoch. Exits 0 if their held-out losses agree.
"""

# mypy: disable-error-code="import-not-found,no-untyped-call"

import argparse
import importlib
import inspect
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TIME, HELD_OUT = 1024, 32
MOST_BATCH = 8  # The default of transformers' Trainer.
PEAK_LR, WARMUP = 1e-3, 2
MODULES = "argparse collections decimal difflib functools inspect logging os random statistics"


def make_chats() -> Iterator[str]:
    """Questions on Python's library, answered by its docstrings. Half of the turns are the last."""
    answers = {
        f"{module}.{name}": text
        for module in MODULES.split()
        for name, value in inspect.getmembers(importlib.import_module(module), callable)
        if not name.startswith("_") and (text := inspect.getdoc(value))
    }
    draw = random.Random(0)
    messages = []
    for name in draw.sample(sorted(answers), len(answers)):
        messages.append({"role": "user", "content": f"What does Python's {name} do?"})
        messages.append({"role": "assistant", "content": answers[name]})
        if draw.random() < 0.5:
            yield json.dumps({"messages": messages}) + "\n"
            messages = []


# The peer, which has a process of its own


def encode(tokenizer: Any, line: str) -> dict[str, list[int]]:
    messages = json.loads(line)["messages"]

    def tokens(count: int, prompts: bool = False) -> list[int]:
        text = tokenizer.apply_chat_template(
            messages[:count], tokenize=False, add_generation_prompt=prompts
        )
        return list(tokenizer(text.rstrip("" if prompts else "\n"), verbose=False).input_ids)

    ids = tokens(len(messages))
    labels = [-100] * len(ids)
    for turn, message in enumerate(messages):
        if message["role"] == "assistant":
            span = slice(len(tokens(turn, prompts=True)), len(tokens(turn + 1)))
            labels[span] = ids[span]
    return {"input_ids": ids[:TIME], "labels": labels[:TIME]}


def run_peer(folder: str, quantize: str, updates: int) -> dict[str, float]:
    import peft
    import torch
    import transformers

    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    collate = transformers.DataCollatorForSeq2Seq(tokenizer)
    options: dict[str, Any] = {"dtype": torch.float32, "use_cache": False}
    if quantize == "nf4":
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4"
        )
    base = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", lora_alpha=16)).train()
    model.save_pretrained("start")

    def read(name: str) -> list[dict[str, list[int]]]:
        return [encode(tokenizer, line) for line in Path(name).read_text().splitlines()]

    def held_out_loss() -> float:
        total, count = 0.0, 0
        for example in read("held-out.jsonl"):
            counted = sum(label != -100 for label in example["labels"])
            with torch.no_grad():
                total += counted * float(model(**collate([example])).loss)
            count += counted
        return total / count

    examples = read("train.jsonl")
    batches = [collate(examples[i::updates]) for i in range(updates)]
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, PEAK_LR, weight_decay=0, fused=True)
    # The schedule of models/parts/language.ir.
    rate = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARMUP, (updates - step) / (updates + 1 - WARMUP))
    )
    before, start = held_out_loss(), time.perf_counter()
    for batch in batches:
        model(**batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        rate.step()
    seconds = time.perf_counter() - start
    useful = sum(len(example["input_ids"]) for example in examples)
    share = useful / sum(batch["input_ids"].numel() for batch in batches)
    results = {"seconds": seconds, "tokens": useful, "full": share}
    return results | {"before": before, "after": held_out_loss()}


# Both


def run(*words: object) -> tuple[str, dict[str, float]]:
    """Gives the command's output, and its time and peak resident memory."""
    start = time.perf_counter()
    with subprocess.Popen(
        [str(word) for word in words], stdout=subprocess.PIPE, text=True
    ) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{words} failed")
    return output, {"seconds": time.perf_counter() - start, "MiB": usage.ru_maxrss / 1024}


def tokenize(folder: str) -> Any:
    """Gives the segments of the rows to train on."""
    from safetensors.numpy import load_file

    for name in ("train", "held-out"):
        run(sys.executable, "-m", "ampc", "tokenize", folder, f"{name}.jsonl", "-o", name)
    return load_file("train")["segments"]


def run_ampc(ampc: Path, folder: str, quantize: str, accumulate: int) -> dict[str, float]:
    """Its time is the whole command's, with compiling and loading."""
    model = [ROOT / "models/llama.ir", "--weights", folder, f"-Dquantize={quantize}"]

    def held_out_loss(adapter: str) -> float:
        output = run(ampc, "eval", *model, "--weights", adapter, "--data", "held-out", "--json")[0]
        return float(json.loads(output)["loss"])

    # In so short a run, the windows that a loss scale skips to find its level would count.
    settings = [
        f"-D{accumulate=}",
        f"-Dpeak_lr={PEAK_LR}",
        f"-Dwarmup={WARMUP}",
        "-Dloss_scale=1024",
    ]
    files = ["--weights", "start", "--data", "train", "--export-adapter", "tuned"]
    return run(ampc, "train", *model, *settings, *files)[1] | {
        "before": held_out_loss("start"),
        "after": held_out_loss("tuned"),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a folder of Llama's family, with a chat template")
    add("--chats", type=Path, help="JSONL with `messages`; default: made of Python's docstrings")
    add("--count", type=int, default=96, help="of the chats to train on; default: 96")
    add("--quantize", choices=("nf4", "none"), default="nf4")
    add("--ampc", type=Path, default=ROOT / "build/ampc")
    add("--as-peer", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    folder, ampc = str(args.model.absolute()), args.ampc.absolute()
    if args.as_peer:
        print(json.dumps(run_peer(folder, args.quantize, args.as_peer)))
        return 0
    chats = args.chats.read_text().splitlines(True) if args.chats else list(make_chats())
    script = Path(__file__).absolute()
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        Path("held-out.jsonl").write_text("".join(chats[:HELD_OUT]))
        Path("train.jsonl").write_text("".join(chats[HELD_OUT:][: args.count]))
        segments = tokenize(folder)
        accumulate = max(1, len(segments) * MOST_BATCH // int(segments.max(1).sum()))
        updates = math.ceil(len(segments) / accumulate)
        peer = [script, folder, f"--quantize={args.quantize}", f"--as-peer={updates}"]
        output, cost = run(sys.executable, *peer)
        theirs = cost | json.loads(output.splitlines()[-1])
        ours = run_ampc(ampc, folder, args.quantize, accumulate)
    # The peer's tokens lack the line end after the last turn.
    ours |= {"tokens": theirs["tokens"], "full": float((segments > 0).mean())}
    for side in (ours, theirs):
        side["tokens/s"] = side["tokens"] / side["seconds"]
    print(f"{updates} updates\n{'':10}{'ampc':>10}{'peft':>10}{'ratio':>10}")
    for name, value in ours.items():
        print(f"{name:10}{value:10.5g}{theirs[name]:10.5g}{value / theirs[name]:10.3f}")
    return 0 if abs(ours["after"] / theirs["after"] - 1) <= 0.01 else 1


if __name__ == "__main__":
    sys.exit(main())
