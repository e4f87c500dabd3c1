"""Turns records into tokens and labels, with a model's own tokenizer and chat template."""

# mypy: disable-error-code="import-not-found"

from collections.abc import Iterator
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import BadInput
from .records import Chat, Completion, Message, Record, Text

IGNORED = -100
# Stands for a turn's words, to show where a template puts them. It has characters for private use.
PLACEHOLDER = "\ue000turn\ue001"


@dataclass(frozen=True)
class Example:
    tokens: NDArray[np.int32]
    labels: NDArray[np.int32]  # The tokens, unshifted, or IGNORED. Nothing predicts the first.


@dataclass
class Tally:
    examples: int = 0
    cut: int = 0  # Chats and completions, which lose their ends.
    split: int = 0  # Texts, which go on in other rows.
    empty: int = 0  # With no token that counts.


class Encoder:
    def __init__(self, tokenizer: Any, time: int) -> None:
        if not tokenizer.is_fast:
            raise BadInput("the model's tokenizer cannot say which characters a token came from")
        self.tokenizer, self.time, self.tally = tokenizer, time, Tally()
        start, end = tokenizer.bos_token_id, tokenizer.eos_token_id
        self.start = [start] if tokenizer("a")["input_ids"][:1] == [start] else []
        self.end = [] if end is None else [end]
        self.markers = {*tokenizer.get_added_vocab().values(), *tokenizer.all_special_ids}
        self.rest: list[int] = []  # Of a text that is not yet at its end.
        self.pieces = 0

    def encode(self, text: str) -> tuple[list[int], NDArray[np.int64]]:
        """Also gives, for each token, where its characters begin and end."""
        result = self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        return result["input_ids"], np.array(result["offset_mapping"], np.int64).reshape(-1, 2)

    def lacking_start(self, tokens: list[int]) -> list[int]:
        return [] if tokens[:1] == self.start else self.start

    def lacking_end(self, tokens: list[int]) -> list[int]:
        return [] if tokens[-1:] == self.end else self.end

    # Chats

    def render(self, chat: Chat, messages: list[Message], prompts: bool = False) -> str:
        if not self.tokenizer.chat_template:
            raise BadInput("`messages` need a chat template, and the model's tokenizer has none")
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    messages, tools=chat.tools, tokenize=False, add_generation_prompt=prompts
                )
            )
        except Exception as error:
            raise BadInput(f"the chat template refuses it: {error}") from None

    def find_turn(self, chat: Chat, whole: str, turn: int) -> tuple[int, int]:
        """The characters that change if the assistant says something else, from its prompt on."""
        before, after = chat.messages[:turn], chat.messages[turn + 1 :]
        other = self.render(chat, [*before, {"role": "assistant", "content": PLACEHOLDER}, *after])
        head, found, tail = other.partition(PLACEHOLDER)
        if not found:
            raise BadInput(f"the chat template leaves out the words of message {turn + 1}")
        if chat.messages[turn].get("tool_calls"):
            silent = {"role": "assistant", "content": chat.messages[turn]["content"]}
            if self.render(chat, [*before, silent, *after]) == whole:
                raise BadInput(f"the chat template leaves out the tool_calls of message {turn + 1}")
        begin = len(commonprefix([head, whole]))
        end = len(whole) - len(commonprefix([tail[::-1], whole[begin:][::-1]]))
        prompt = self.render(chat, before, prompts=True) if before else head
        # A template that has no prompt for the assistant stops before the turn's header.
        is_prompt = before and prompt != self.render(chat, before) and whole.startswith(prompt)
        return min(begin, len(prompt)) if is_prompt else begin, end

    def encode_chat(self, chat: Chat) -> tuple[list[int], list[bool]]:
        whole = self.render(chat, chat.messages)
        tokens, spans = self.encode(whole)
        counts = [False] * len(tokens)
        for turn, message in enumerate(chat.messages):
            is_counted = turn >= chat.first_counted and message.get("weight") != 0
            if message["role"] != "assistant" or not is_counted:
                continue
            begin, end = self.find_turn(chat, whole, turn)
            first = int(np.searchsorted(spans[:, 1], begin, side="right"))
            if first >= self.time:
                break
            last = max(first, int(np.searchsorted(spans[:, 0], end)))
            marker = last
            while marker < len(tokens) and not whole[slice(*spans[marker])].strip():
                marker += 1
            if marker == len(tokens):
                # The template marks no end of a turn, so the end of the text has to.
                tokens += self.lacking_end(tokens)
                last = len(tokens)
            elif tokens[marker] in self.markers:
                last = marker + 1
            counts[first:last] = [True] * (last - first)
        return tokens, counts

    # The other forms

    def encode_completion(self, record: Completion) -> tuple[list[int], list[bool]]:
        tokens, spans = self.encode(record.prompt + record.completion)
        start, end = self.lacking_start(tokens), self.lacking_end(tokens)
        counts = (spans[:, 1] > len(record.prompt)).tolist()
        return start + tokens + end, [False] * len(start) + counts + [True] * len(end)

    def split_text(self, record: Text) -> Iterator[Example]:
        """Pieces overlap by a token, so that each token is predicted once."""
        tokens = self.encode(record.text)[0]
        if record.begins:
            self.rest, self.pieces = [*self.lacking_start(tokens)] if tokens else [], 0
        rest, at = self.rest + tokens, 0
        if record.ends and rest:
            rest += self.lacking_end(rest)
        while len(rest) - at > (1 if record.ends else self.time):
            piece = rest[at : at + self.time]
            yield make_example(piece, [True] * len(piece))
            at += len(piece) - 1
            self.pieces += 1
        self.rest = rest[at:]
        if record.ends:
            self.tally.examples += 1
            self.tally.split += self.pieces > 1
            self.tally.empty += self.pieces == 0

    def examples(self, record: Record) -> Iterator[Example]:
        if isinstance(record, Text):
            yield from self.split_text(record)
            return
        if isinstance(record, Chat):
            tokens, counts = self.encode_chat(record)
        else:
            tokens, counts = self.encode_completion(record)
        self.tally.examples += 1
        self.tally.cut += len(tokens) > self.time
        if any(counts[1 : self.time]):
            yield make_example(tokens[: self.time], counts[: self.time])
        else:
            self.tally.empty += 1


def make_example(tokens: list[int], counts: list[bool]) -> Example:
    array = np.array(tokens, np.int32)
    return Example(array, np.where([False, *counts[1:]], array, IGNORED).astype(np.int32))
