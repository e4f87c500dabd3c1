"""Packs whole examples into rows of one length, and writes those as safetensors."""

import bisect
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .examples import IGNORED, Example

# Examples are packed among so many rows' worth of their neighbours, which bounds the memory.
POOL_ROWS = 2048
# Each tensor of the file, and what fills the end of a row. Examples are numbered from 1.
PADDING = {"tokens": 0, "labels": IGNORED, "segments": 0}

Row = list[Example]


def fit_best(pool: list[Example], time: int) -> list[Row]:
    """Longest first, each into the fullest row that has room for it."""
    rows: list[list[int]] = []
    rooms: list[tuple[int, int]] = []  # Sorted: the free tokens of a row, and its number.
    for index in sorted(range(len(pool)), key=lambda i: -len(pool[i].tokens)):
        length = len(pool[index].tokens)
        place = bisect.bisect_left(rooms, (length, 0))
        if place == len(rooms):
            rooms.append((time, len(rows)))
            rows.append([])
        room, row = rooms.pop(place)
        rows[row].append(index)
        bisect.insort(rooms, (room - length, row))
    return [[pool[index] for index in row] for row in sorted(map(sorted, rows))]


def pack(examples: Iterable[Example], time: int) -> Iterator[Row]:
    pool: list[Example] = []
    held = 0
    for example in examples:
        pool.append(example)
        held += len(example.tokens)
        if held >= POOL_ROWS * time:
            yield from fit_best(pool, time)
            pool, held = [], 0
    yield from fit_best(pool, time)


@dataclass
class Written:
    rows: int = 0
    tokens: int = 0
    counted: int = 0


def make_header(names: list[str], rows: int, time: int) -> bytes:
    size = 4 * rows * time
    header: dict[str, object] = {
        name: {"dtype": "I32", "shape": [rows, time], "data_offsets": [i * size, (i + 1) * size]}
        for i, name in enumerate(names)
    }
    header["__metadata__"] = {"ampc.tokenized": "1"}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def write_rows(path: Path, rows: Iterable[Row], time: int, is_packed: bool) -> Written:
    """The library would hold whole tensors in memory. An older file stays until all is written."""
    written = Written()
    names = [name for name in PADDING if is_packed or name != "segments"]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".ampc-", dir=path.parent))
        spools = {name: stack.enter_context(open(Path(folder, name), "w+b")) for name in names}
        for row in rows:
            lengths = [len(example.tokens) for example in row]
            parts = {
                "tokens": np.concatenate([example.tokens for example in row]),
                "labels": np.concatenate([example.labels for example in row]),
                "segments": np.repeat(np.arange(1, len(row) + 1), lengths),
            }
            for name, spool in spools.items():
                padded = np.pad(
                    parts[name], (0, time - sum(lengths)), constant_values=PADDING[name]
                )
                spool.write(padded.astype("<i4").tobytes())
            written.rows += 1
            written.tokens += sum(lengths)
            written.counted += int(np.count_nonzero(parts["labels"] != IGNORED))
        if written.rows:
            whole = Path(folder, "whole")
            with open(whole, "wb") as file:
                file.write(make_header(names, written.rows, time))
                for spool in spools.values():
                    spool.seek(0)
                    shutil.copyfileobj(spool, file)
            if path.exists():
                shutil.copymode(path, whole)
            whole.replace(path)
    return written
