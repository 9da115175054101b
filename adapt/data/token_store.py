"""Tokens on disk: a flat file for each source, in which every document ends with the end token."""

import itertools
import math
import struct
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from tokenizers import Tokenizer

from adapt.console import progress
from adapt.files import read_json, write_json
from adapt.recipe import Data, Role
from adapt.runs import ranks
from adapt.tokenizer import TextTokenizer

_INDEX, _JOURNAL = "index.json", ".journal"
_ENTRY = struct.Struct("<QQ")
_DTYPE = np.dtype("<u4")
# Enough to keep the tokenizer's threads busy. Three such batches are all the text that is in memory.
_BATCH_CHARACTERS = 1_000_000
# This many batches at a time are divided among the ranks.
_SHARED_BATCHES = 32
# A batch gives each thread some passages. The context is longer than any word that a token depends on.
_PASSAGE_CHARACTERS, _CONTEXT_CHARACTERS = 100_000, 256


@dataclass(frozen=True)
class Stream:
    """The training text of one of the recipe's sources."""

    role: Role
    index: int
    tokens: np.ndarray
    text_bytes: int

    @property
    def name(self) -> str:
        return f"{self.role}.{self.index}"

    def bytes_of(self, tokens: int) -> int:
        """Estimate how many bytes of this text make that many tokens."""
        return tokens * self.text_bytes // len(self.tokens)


class _Passage(NamedTuple):
    """A document, or a part of a long one."""

    text: str
    context: str = ""
    """The text before it, which is encoded too, so that the tokenizer does not take this for a beginning."""
    ends_document: bool = True


def write_store(
    tokenizer: TextTokenizer, sources: Mapping[Role, Sequence[Iterable[str]]], folder: Path
) -> None:
    """Tokenize the sources into `folder`, reusing the batches that an interrupted attempt wrote correctly."""
    index = []
    seed = xxhash.xxh3_64_intdigest(tokenizer.backend.to_str().encode(), tokenizer.end_id)
    with progress(desc="Tokenizing", unit="B", unit_scale=True) as bar:
        for role, role_sources in sources.items():
            for number, documents in enumerate(role_sources):
                text_bytes = 0
                for size in _write_stream(tokenizer, documents, folder / f"{role}.{number}.bin", seed):
                    text_bytes += size
                    bar.update(size)
                if text_bytes:
                    index.append({"role": role, "index": number, "text_bytes": text_bytes})
    listed = {f"{role}.{number}.bin" for role in sources for number in range(len(sources[role]))}
    for path in (*folder.glob(f"*{_JOURNAL}"), *folder.glob("*.bin")):
        if path.name not in listed:
            path.unlink()
    write_json(folder / _INDEX, index)


def open_store(*folders: Path) -> list[Stream]:
    """Memory-map the streams of the folders that exist."""
    return [
        Stream(**entry, tokens=np.memmap(folder / f"{entry['role']}.{entry['index']}.bin", _DTYPE, "r"))
        for folder in filter(Path.exists, folders)
        for entry in read_json(folder / _INDEX)
    ]


def replay_tokens(streams: Sequence[Stream]) -> int:
    return sum(len(stream.tokens) for stream in streams if stream.role == "replay")


def text_epoch_tokens(streams: Sequence[Stream], data: Data, *, with_replay: bool) -> int:
    """Return the training tokens, replay included, of one pass over the target text."""
    target = sum(len(s.tokens) * data.weights[f"target.{s.index}"] for s in streams if s.role == "target")
    return math.ceil(target / (1 - data.replay_share if with_replay else 1))


def _write_stream(tokenizer: TextTokenizer, documents: Iterable[str], path: Path, seed: int) -> Iterator[int]:
    """Write one source's tokens, and yield the text bytes of each batch that is done.

    The journal has each batch's length, and a digest of its tokens, its text and the tokenizer's `seed`.
    A batch that did not fully reach the disk, in either file, is therefore found and written again.
    """
    batches = _batches(part for document in documents for part in _passages(tokenizer, document))
    with path.open("ab+") as file, path.with_suffix(_JOURNAL).open("ab+") as journal:
        file.seek(0)
        journal.seek(0)
        for batch in batches:
            places, entry = (file.tell(), journal.tell()), journal.read(_ENTRY.size)
            length = _ENTRY.unpack(entry)[0] if len(entry) == _ENTRY.size else 0
            if entry != _journal_entry(batch, file.read(min(length, path.stat().st_size)), seed):
                file.seek(places[0])
                journal.seek(places[1])
                batches = itertools.chain([batch], batches)
                break
            yield _text_bytes(batch)
        file.truncate()
        journal.truncate()
        encoded = _encoded if ranks.is_alone() else _encoded_by_all_ranks
        for batch, tokens in encoded(tokenizer, batches):
            file.write(tokens)
            journal.write(_journal_entry(batch, tokens, seed))
            journal.flush()
            yield _text_bytes(batch)


def _journal_entry(batch: list[_Passage], tokens: bytes, seed: int) -> bytes:
    digest = xxhash.xxh3_64(tokens, seed)
    digest.update(b"\xff".join([passage.text.encode() for passage in batch]))  # No UTF-8 holds that byte.
    digest.update(bytes([passage.ends_document for passage in batch]))
    return _ENTRY.pack(len(tokens), digest.intdigest())


def _text_bytes(batch: list[_Passage]) -> int:
    return sum(len(passage.text.encode()) for passage in batch)


def _encoded(
    tokenizer: TextTokenizer, batches: Iterable[list[_Passage]]
) -> Iterator[tuple[list[_Passage], bytes]]:
    """Yield each batch with its tokens. Python reads and converts one batch while Rust encodes the next."""

    def encode(batch: list[_Passage]) -> tuple[list[_Passage], bytes]:
        encoded = tokenizer.encode([passage.context + passage.text for passage in batch])
        for passage, ids in zip(batch, encoded, strict=True):
            if passage.context:
                del ids[: len(tokenizer.encode([passage.context])[0])]
            if passage.ends_document:
                ids.append(tokenizer.end_id)
        return batch, np.fromiter(itertools.chain.from_iterable(encoded), _DTYPE).tobytes()

    # `pool.map` would read the whole corpus before it gave its first result.
    with ThreadPoolExecutor(2) as pool:
        running: deque[Future] = deque()
        for batch in batches:
            running.append(pool.submit(encode, batch))
            if len(running) > 2:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _encoded_by_all_ranks(
    tokenizer: TextTokenizer, batches: Iterator[list[_Passage]]
) -> Iterator[tuple[list[_Passage], bytes]]:
    # A pickled tokenizer would forget how it treats the names of special tokens.
    encode = partial(_encode_share, tokenizer.backend.to_str(), tokenizer.end_id)
    while some := list(itertools.islice(batches, _SHARED_BATCHES)):
        yield from zip(some, ranks.share_out(encode, some), strict=True)


def _encode_share(spec: str, end_id: int, batches: Sequence[list[_Passage]]) -> list[bytes]:
    return [tokens for _, tokens in _encoded(_parsed(spec, end_id), batches)]


@lru_cache(maxsize=1)
def _parsed(spec: str, end_id: int) -> TextTokenizer:
    return TextTokenizer(Tokenizer.from_str(spec), {"eos": end_id})


def _passages(tokenizer: TextTokenizer, document: str) -> Iterator[_Passage]:
    """Cut a long document where its tokens stay the same. Uncut, it takes 60 times its size in memory."""
    start, context = 0, ""
    for near in range(_PASSAGE_CHARACTERS, len(document) - 2 * _CONTEXT_CHARACTERS, _PASSAGE_CHARACTERS):
        first = near - _CONTEXT_CHARACTERS
        (around,) = tokenizer.encode([document[first : near + 2 * _CONTEXT_CHARACTERS]])
        for cut in range(near, near + _CONTEXT_CHARACTERS):
            (before,) = tokenizer.encode([document[first:cut]])
            if around[: len(before)] == before:
                yield _Passage(document[start:cut], context, ends_document=False)
                start, context = cut, document[first:cut]
                break
    yield _Passage(document[start:], context)


def _batches(passages: Iterable[_Passage]) -> Iterator[list[_Passage]]:
    batch, size = [], 0
    for passage in passages:
        batch.append(passage)
        size += len(passage.text)
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
