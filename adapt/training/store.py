"""Tokens on disk: a flat file for each source, in which every document ends with the end token."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from adapt.console import progress
from adapt.files import read_json, write_json
from adapt.tokenizer import TextTokenizer

Role = Literal["target", "replay"]

_INDEX = "index.json"
_DTYPE = np.dtype("<u4")
_BATCH_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Stream:
    """One source's training text."""

    role: Role
    index: int
    tokens: np.ndarray
    text_bytes: int

    @property
    def name(self) -> str:
        return f"{self.role}.{self.index}"


def write_store(
    tokenizer: TextTokenizer, sources: Mapping[Role, Sequence[Iterable[str]]], folder: Path
) -> None:
    index = []
    with progress(desc="Tokenizing", unit="B", unit_scale=True) as bar:
        for role, role_sources in sources.items():
            for number, documents in enumerate(role_sources):
                text_bytes = 0
                with (folder / f"{role}.{number}.bin").open("wb") as file:
                    for tokens, size in _encoded(tokenizer, documents):
                        file.write(tokens.data)
                        text_bytes += size
                        bar.update(size)
                if text_bytes:
                    index.append({"role": role, "index": number, "text_bytes": text_bytes})
    write_json(folder / _INDEX, index)


def open_store(folder: Path) -> list[Stream]:
    return [
        Stream(**entry, tokens=np.memmap(folder / f"{entry['role']}.{entry['index']}.bin", _DTYPE, "r"))
        for entry in read_json(folder / _INDEX)
    ]


def _encoded(tokenizer: TextTokenizer, documents: Iterable[str]) -> Iterator[tuple[np.ndarray, int]]:
    """Tokens and text bytes by the batch. Python reads and converts one while Rust encodes the next."""

    def encode(texts: list[str]) -> tuple[np.ndarray, int]:
        encoded = tokenizer.encode(texts)
        for ids in encoded:
            ids.append(tokenizer.end_id)
        tokens = np.fromiter(itertools.chain.from_iterable(encoded), _DTYPE)
        return tokens, sum(len(text.encode()) for text in texts)

    with ThreadPoolExecutor(2) as pool:
        running = []
        for texts in _batches(documents):
            running.append(pool.submit(encode, texts))
            if len(running) > 2:
                yield running.pop(0).result()
        yield from (future.result() for future in running)


def _batches(documents: Iterable[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for document in documents:
        batch.append(document)
        size += len(document)
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
