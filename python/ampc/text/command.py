"""The flags and the messages of `python -m ampc tokenize`."""

# mypy: disable-error-code="import-not-found"

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from . import BadInput
from .examples import Encoder, Example, Tally
from .packing import Written, pack, write_rows
from .records import Reader

MOST_TIME = 1 << 20


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m ampc tokenize",
        description="Turns conversations and text into packed rows of tokens, for `ampc train`.",
    )
    add = parser.add_argument
    add("model", help="the model's folder, or its name on the Hugging Face Hub")
    add("files", nargs="+", type=Path, metavar="file", help="JSONL, or plain text")
    add("-o", "--output", type=Path, required=True, help="the safetensors file to write")
    add("--time", type=int, default=1024, help="the tokens of a row (default 1024)")
    add("--no-pack", action="store_true", help="one example in a row, and no `segments`")
    flags = parser.parse_args(words)
    if not 2 <= flags.time <= MOST_TIME:
        parser.error(f"--time must be from 2 to {MOST_TIME}")
    return flags


def check_paths(files: list[Path], output: Path) -> None:
    if output.exists() and not output.is_file():
        raise BadInput(f"-o needs an ordinary file, and {output} is none")
    if not output.parent.is_dir():
        raise BadInput(f"cannot write {output}: there is no folder {output.parent}")
    for file in files:
        file.stat()
        if file.suffix.lower() in (".csv", ".tsv"):
            raise BadInput(
                f"{file} is a table; save it as JSONL, or name it .txt to learn it as text"
            )
        if output.exists() and file.samefile(output):
            raise BadInput(f"-o would overwrite the input {file}; choose another name")


def load_tokenizer(model: str) -> Any:
    try:
        import transformers
    except ImportError:
        raise BadInput("tokenize needs transformers: pip install transformers jinja2") from None
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    except Exception as error:
        raise BadInput(f"cannot load the tokenizer of {model}: {error}") from None
    # For a folder that has only a config.json, transformers makes one without words.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise BadInput(f"{model} has no tokenizer's files, such as tokenizer.json")
    return tokenizer


def read_examples(files: list[Path], encoder: Encoder) -> Iterator[Example]:
    size = sum(file.stat().st_size for file in files)
    with tqdm(total=size or None, unit="B", unit_scale=True, leave=False, disable=None) as bar:
        for file in files:
            reader = Reader(file, bar.update)
            try:
                for record in reader:
                    yield from encoder.examples(record)
            except BadInput as error:
                raise BadInput(f"{file}, line {reader.line}: {error}") from None


def report(tally: Tally, written: Written, time: int) -> str:
    lines = {
        "examples": f"{tally.examples}",
        "cut": f"{tally.cut} lost the tokens after the first {time}",
        "split": f"{tally.split} texts go on in other rows",
        "left out": f"{tally.empty} have no token that counts",
        "rows": f"{written.rows} of {time} tokens, {written.tokens / written.rows / time:.1%} full",
        "tokens": f"{written.tokens}, of which {written.counted} count in the loss",
    }
    return "\n".join(f"{name:<9} {text}" for name, text in lines.items())


def tokenize(flags: argparse.Namespace) -> str:
    output = flags.output.resolve()
    check_paths(flags.files, output)
    encoder = Encoder(load_tokenizer(flags.model), flags.time)
    examples = read_examples(flags.files, encoder)
    rows = ([example] for example in examples) if flags.no_pack else pack(examples, flags.time)
    written = write_rows(output, rows, flags.time, not flags.no_pack)
    if not written.rows:
        raise BadInput(
            f"none of the {encoder.tally.examples} examples has a token that counts among its "
            f"first {flags.time}; only the assistant's turns, completions and texts do"
        )
    return report(encoder.tally, written, flags.time)


def main(words: Sequence[str]) -> int:
    flags = parse_arguments(words)
    try:
        print(tokenize(flags))
    except (BadInput, OSError) as error:
        print(f"ampc: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
