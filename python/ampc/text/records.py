"""Reads JSONL and plain text, a line or a block at a time."""

import codecs
import itertools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from . import BadInput

MOST_LINE_BYTES = 16 << 20
MOST_MESSAGES = 2000  # The template runs over all of them for each turn.
BLOCK_CHARACTERS = 1 << 18
ROLES = ("system", "developer", "user", "assistant", "tool", "ipython", "function")
FORMS = "`messages`, `prompt` and `completion`, or `text`"

Message = dict[str, Any]


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    first_counted: int  # Earlier turns of the assistant belong to a prompt.
    tools: Any


@dataclass(frozen=True)
class Completion:
    prompt: str
    completion: str


@dataclass(frozen=True)
class Text:
    """A document, or a block of one."""

    text: str
    begins: bool = True
    ends: bool = True


Record = Chat | Completion | Text


def fold_keys(value: Any, what: str) -> dict[str, Any]:
    """Tables that are saved as JSONL have null where a row lacks a column."""
    if not isinstance(value, dict):
        raise BadInput(f"{what} must be a JSON object")
    folded = {key.strip().lower(): item for key, item in value.items()}
    if len(folded) < len(value):
        raise BadInput(f"{what} has keys that differ only in letter case: {list(value)}")
    return {key: item for key, item in folded.items() if item is not None}


def read_content(content: Any) -> str:
    if isinstance(content, list):
        parts = [fold_keys(part, "a part of `content`").get("text") for part in content]
        if all(isinstance(part, str) for part in parts):
            return "".join(map(str, parts))
    if not isinstance(content, str):
        raise BadInput("a message's `content` must be a string, or a list of parts with `text`")
    return content


def read_message(value: Any) -> Message:
    message = fold_keys(value, "a message")
    role = str(message.get("role")).strip().lower()
    if role not in ROLES:
        found = f"{message['role']!r}" if "role" in message else f"the keys {list(value)}"
        raise BadInput(f"a message needs a `role` such as system, user or assistant, not {found}")
    content = message.get("content", "" if message.get("tool_calls") else None)
    return message | {"role": role, "content": read_content(content)}


def read_messages(value: Any, key: str) -> list[Message]:
    if not isinstance(value, list) or not value:
        raise BadInput(f"`{key}` must be a list of one or more messages")
    if len(value) > MOST_MESSAGES:
        raise BadInput(f"`{key}` has more than the limit of {MOST_MESSAGES} messages")
    return [read_message(item) for item in value]


def read_record(value: Any) -> Record:
    record = fold_keys(value, "the line")
    if "messages" in record:
        return Chat(read_messages(record["messages"], "messages"), 0, record.get("tools"))
    if "prompt" in record and "completion" in record:
        prompt, completion = record["prompt"], record["completion"]
        if isinstance(prompt, str) and isinstance(completion, str):
            return Completion(prompt, completion)
        if not isinstance(prompt, list) or not isinstance(completion, list):
            raise BadInput("`prompt` and `completion` must both be strings, or lists of messages")
        messages = read_messages(prompt, "prompt") + read_messages(completion, "completion")
        return Chat(messages, len(prompt), record.get("tools"))
    if "text" not in record:
        raise BadInput(f"it needs {FORMS}; it has {list(record)}")
    if not isinstance(record["text"], str):
        raise BadInput("`text` must be a string")
    return Text(record["text"])


def parse_line(line: str) -> Record:
    try:
        value = json.loads(line)
        json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        advice = "; JSONL has one whole object on each line" * (line.strip() in ("[", "{", "[{"))
        raise BadInput(f"it is not JSON: {error.msg} at column {error.colno}{advice}") from None
    except UnicodeEncodeError:
        raise BadInput("it holds half of a surrogate pair, which is no character") from None
    except (RecursionError, ValueError):
        raise BadInput("it is nested too deeply, or holds too long a number") from None
    return read_record(value)


class Reader:
    """The records of one file. `line` is the number of the last line that was read."""

    def __init__(self, path: Path, on_bytes: Callable[[int], object]) -> None:
        self.path, self.on_bytes, self.line = path, on_bytes, 0

    def read_lines(self, file: BinaryIO) -> Iterator[str]:
        """A line that is too long comes in pieces."""
        decoder = codecs.getincrementaldecoder("utf-8-sig")()
        is_new_line = True
        while piece := file.readline(MOST_LINE_BYTES):
            self.line += is_new_line
            is_new_line = piece.endswith(b"\n")
            self.is_whole = len(piece) < MOST_LINE_BYTES or is_new_line
            self.on_bytes(len(piece))
            try:
                text = decoder.decode(piece, final=self.is_whole)
            except UnicodeDecodeError as error:
                raise BadInput(f"it is not UTF-8 text: {error.reason}") from None
            if "\0" in text:
                raise BadInput("it is not UTF-8 text: it holds a zero byte")
            yield text

    def read_jsonl(self, lines: Iterator[str]) -> Iterator[Record]:
        for line in lines:
            if not self.is_whole:
                raise BadInput(f"it is longer than the limit of {MOST_LINE_BYTES >> 20} MiB")
            if line.strip():
                yield parse_line(line)

    @staticmethod
    def read_text(lines: Iterator[str]) -> Iterator[Record]:
        """A block ends where tokens do too: before a space that lies between two words."""
        block, begins = "", True
        for line in lines:
            block += line.replace("\r\n", "\n")
            while len(block) > 2 * BLOCK_CHARACTERS:
                gap = re.search(r"\w( )\w", block[BLOCK_CHARACTERS : 2 * BLOCK_CHARACTERS])
                end = BLOCK_CHARACTERS + (gap.start(1) if gap else 0)
                yield Text(block[:end], begins, ends=False)
                block, begins = block[end:], False
        yield Text(block, begins)

    def __iter__(self) -> Iterator[Record]:
        with open(self.path, "rb") as file:
            lines: Iterator[str] = itertools.dropwhile(str.isspace, self.read_lines(file))
            first = next(lines, "")
            is_named = self.path.suffix.lower() in (".jsonl", ".ndjson", ".json")
            is_jsonl = is_named or re.match(r'\s*\{\s*"', first)
            lines = itertools.chain([first] if first else [], lines)
            yield from self.read_jsonl(lines) if is_jsonl else self.read_text(lines)
