"""The training and held-out splits: how they are chosen, and how they are stored.

A document is held out if its seeded hash is among the lowest 5% of all possible hashes, whatever else the
corpus holds. So adding text never moves a document that a model was trained on into the held-out split.
A long document gives 5% of itself, so that a single book has a split too. Only at the extremes does the rest
of the corpus matter: a tiny corpus is protected from an unlucky draw, and a huge one holds out less.
"""

import itertools
import math
import random
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import IntEnum
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json, to_json
from xxhash import xxh3_64_intdigest

from adapt.corpus.characters import boundary, clip
from adapt.corpus.dedup import Hashes
from adapt.corpus.held_out import HeldOut, Record, Unseen
from adapt.files import Json, draft_of, read_json, write_json
from adapt.recipe import Role

# These values are chosen by judgement, not measured. Changing one changes every user's split.
# The share trades steady scores against training text, of which a low-resource language has little.
_HELD_OUT_SHARE = 0.05
# Less than this is too little to score, so more documents give a passage.
_MIN_HELD_OUT_BYTES = 1000
# The split is read into memory whole, and more of it would only be lost to training.
MAX_HELD_OUT_BYTES = 25_000_000
# One longer document, held out whole, could be most of the split.
_LONG_DOCUMENT_BYTES = 32_000
# This gives a passage of 100 bytes, about a sentence.
_MIN_BYTES_FOR_A_PASSAGE = 2000
# A passage from each section spreads the split over a book, in pieces long enough to give context.
_SECTION_BYTES = 100_000

# A limited sample clips its documents so as to draw on this many, but to no less than a sentence or so.
_MIN_SAMPLE_DOCUMENTS = 20
_MIN_CLIP_BYTES = 200

# A quarter of the held-out pairs choose the checkpoint. The minimum leaves each part enough to score.
_MIN_PAIRS_TO_DIVIDE, _MAX_VALIDATION_PAIRS = 64, 200


class Pair(NamedTuple):
    """A text in the pivot language, and the same in the target language."""

    pivot: str
    target: str


ROLES: tuple[Role, ...] = ("target", "replay")
PairFile = Literal["train", "held_out", "dictionary"]


@dataclass(frozen=True)
class Corpus:
    """A prepared corpus on disk. Its text is JSON Lines with a `text` field.

    train/<role>/<source index>/<shard number>.jsonl
    held_out/<role>.jsonl                       with the index of its `source` too
    eval.jsonl                                  with a `set` field too
    pairs/{train,held_out,dictionary}.jsonl     with `pivot` and `target` instead, if the recipe has any
    tasks.jsonl                                 the text of each task, and the prompts, if the recipe has any
    statistics.json
    """

    folder: Path

    @property
    def additions(self) -> "Corpus":
        """The corrections, and what is new since the version before: see `additions.py`."""
        return Corpus(self.folder / "additions")

    def train(self, role: Role, index: int | None = None) -> Iterator[str]:
        """Yield the training documents of the source at `index`, or of all sources in order."""
        shards = (self.folder / "train" / role).glob(f"{'*' if index is None else index}/*.jsonl")
        for shard in sorted(shards, key=lambda path: (int(path.parent.name), int(path.stem))):
            yield from (record["text"] for record in _read(shard))

    def held_out(self, role: Role, limit: int | None = None) -> list[str]:
        """Return the held-out documents, shuffled so that any prefix is fair. `limit` is in bytes."""
        documents = [text for _, text in self.held_out_with_sources(role)]
        return documents if limit is None else sample_of(documents, limit)

    def held_out_with_sources(self, role: Role) -> list[tuple[int | None, str]]:
        """Return (source index, document) pairs. The index is None in a stored corpus that lacks it."""
        path = self.folder / "held_out" / f"{role}.jsonl"
        return [(record.get("source"), record["text"]) for record in _read(path)] if path.exists() else []

    def train_pairs(self) -> Iterator[Pair]:
        return self._pairs("train")

    def indexed_pairs(self) -> Sequence[Pair]:
        """Return the training pairs for reading in any order. They stay on disk."""
        return PairLines(self.folder / "pairs" / "train.jsonl") if any(self.train_pairs()) else ()

    def held_out_pairs(self) -> list[Pair]:
        """Return the held-out sentence pairs, shuffled so that any prefix is a fair sample."""
        return list(self._pairs("held_out"))

    def validation_pairs(self) -> list[Pair]:
        """Return the held-out pairs that choose a checkpoint. With too few to divide, that is all of them."""
        pairs = self.held_out_pairs()
        return pairs[-_validation_size(len(pairs)) :]

    def test_pairs(self) -> list[Pair]:
        """Return the held-out pairs that the report may score: the others, or all if there are too few."""
        pairs = self.held_out_pairs()
        return pairs[: len(pairs) - _validation_size(len(pairs))]

    def dictionary(self) -> Iterator[Pair]:
        return self._pairs("dictionary")

    def _pairs(self, name: PairFile) -> Iterator[Pair]:
        path = self.folder / "pairs" / f"{name}.jsonl"
        return (Pair(**record) for record in (_read(path) if path.exists() else ()))

    def eval_sets(self) -> dict[str, list[str]]:
        sets: dict[str, list[str]] = {}
        for record in _read(self.folder / "eval.jsonl"):
            sets.setdefault(record["set"], []).append(record["text"])
        return sets

    def tasks(self) -> dict[str, Unseen]:
        path = self.folder / "tasks.jsonl"
        return {record.pop("name"): Unseen(**record) for record in (_read(path) if path.exists() else ())}

    def tests(self) -> dict[str, Unseen]:
        """Return the test data that the recipe gives, by the name to use in messages."""
        sets = {f"`data.eval.{name}`": Unseen(texts) for name, texts in self.eval_sets().items()}
        return sets | self.tasks()

    def unseen(self) -> HeldOut:
        """Return all that must not be trained on, for the steps that add training data of their own."""
        splits = (Unseen.of_documents(self.held_out(role)) for role in ROLES)
        return HeldOut([*self.tests().values(), *splits, Unseen.of_pairs(self.held_out_pairs())])

    def train_records(self) -> Iterator[Record]:
        """Yield all that is trained on: each document alone, then the pairs and the dictionary's entries."""
        documents = ([document] for role in ROLES for document in self.train(role))
        return itertools.chain(documents, self.train_pairs(), self.dictionary())

    def statistics(self) -> Json:
        return read_json(self.folder / "statistics.json")

    def write_train(self, role: Role, index: int, number: int, documents: Iterable[bytes]) -> None:
        path = self.folder / "train" / role / str(index) / f"{number:06}.jsonl"
        _write(path, ({"text": document} for document in documents))

    def remove_train(self, role: Role, index: int, documents: Container[str]) -> None:
        for shard in list((self.folder / "train" / role / str(index)).glob("*.jsonl")):
            _write(shard, [record for record in _read(shard) if record["text"] not in documents])

    def write_held_out(self, role: Role, documents: Iterable[tuple[int | None, bytes]]) -> None:
        records = ({"text": document, "source": index} for index, document in documents)
        _write(self.folder / "held_out" / f"{role}.jsonl", records)

    def write_pairs(self, name: PairFile, pairs: Iterable[Pair]) -> None:
        path = self.folder / "pairs" / f"{name}.jsonl"
        write_pairs(draft_of(path), pairs)  # The pairs may come from the file that they replace.
        draft_of(path).replace(path)

    def write_eval_sets(self, sets: dict[str, list[str]]) -> None:
        records = ({"set": name, "text": text} for name, texts in sets.items() for text in texts)
        _write(self.folder / "eval.jsonl", records)

    def write_tasks(self, tasks: Mapping[str, Unseen]) -> None:
        if tasks:
            _write(
                self.folder / "tasks.jsonl", ({"name": name, **asdict(task)} for name, task in tasks.items())
            )

    def write_statistics(self, statistics: Json) -> None:
        write_json(self.folder / "statistics.json", statistics)


def _validation_size(held_out: int) -> int:
    return min(held_out // 4, _MAX_VALIDATION_PAIRS) if held_out >= _MIN_PAIRS_TO_DIVIDE else 0


def write_pairs(path: Path, pairs: Iterable[Pair]) -> None:
    _write(path, map(Pair._asdict, pairs))


class PairLines(Sequence[Pair]):
    """The pairs of a file that is not empty, for reading in any order."""

    def __init__(self, path: Path) -> None:
        self._bytes = np.memmap(path, np.uint8, "r")
        with path.open("rb") as file:
            self._starts = np.fromiter(itertools.accumulate(map(len, file), initial=0), np.int64)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> Pair:  # type: ignore[override]
        return Pair(**from_json(self._bytes[self._starts[index] : self._starts[index + 1]].tobytes()))


def _write(path: Path, records: Iterable[Json]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb", buffering=1 << 20) as file:
        # Unlike `json`, pydantic's writer takes UTF-8 bytes as text, so documents need no decoding.
        file.writelines(to_json(record) + b"\n" for record in records)


def _read(path: Path) -> Iterator[Json]:
    with path.open("rb", buffering=1 << 20) as file:
        yield from map(from_json, file)


def sample_of(texts: Iterable[str], limit: int) -> list[str]:
    """Take documents from the start up to `limit` bytes, clipped so that no long one fills the sample."""
    documents = [text.encode() for text in texts]
    longest = max(limit // _MIN_SAMPLE_DOCUMENTS, _MIN_CLIP_BYTES)
    # A few long documents must be clipped less, or they would not reach the limit.
    while longest < limit and sum(min(len(document), longest) for document in documents) < limit:
        longest *= 2
    sample: list[str] = []
    room = limit
    for document in documents:
        if sample and room < min(len(document), _MIN_CLIP_BYTES):
            break
        if part := clip(document, min(longest, room)):
            sample.append(part.decode())
        if min(len(document), longest) >= room:
            break
        room -= len(part)
    return sample


class Split(IntEnum):
    """Where a document goes."""

    DROPPED = 0
    TRAIN = 1
    HELD_OUT = 2
    PASSAGES = 3
    """Passages of it are held out, and the rest is trained on."""
    END = 4
    """The corpus is this one short document. Its end is held out."""


def choose_splits(hashes: Hashes, sizes: NDArray[np.uint32]) -> NDArray[np.uint8]:
    """Return the `Split` of each document. One of size 0 has been dropped."""
    kept = sizes > 0
    long = sizes > _LONG_DOCUMENT_BYTES
    whole = kept & ~long & (hashes < np.uint64(_HELD_OUT_SHARE * 2**64))
    # Bad luck can take much of a tiny corpus. The last two rules below then choose instead.
    if sizes[whole].sum() > sizes.sum() / 3:
        whole[:] = False

    # If the split is too large, the lowest hashes stay. Long documents' hashes are scaled like the
    # others', so that both kinds keep the same share of their bytes.
    chosen = np.flatnonzero(whole | long)
    shares = np.where(long[chosen], _HELD_OUT_SHARE, 1)
    order = np.argsort(hashes[chosen] * shares, kind="stable")
    held_bytes = (sizes[chosen] * shares)[order]
    chosen = chosen[order][np.cumsum(held_bytes) <= MAX_HELD_OUT_BYTES]

    splits = kept.astype(np.uint8)  # DROPPED or TRAIN.
    splits[chosen] = np.where(long[chosen], Split.PASSAGES, Split.HELD_OUT)
    if held_bytes.sum() < _MIN_HELD_OUT_BYTES:
        splits[(splits == Split.TRAIN) & (sizes >= _MIN_BYTES_FOR_A_PASSAGE)] = Split.PASSAGES
    if splits.max() == Split.TRAIN:
        candidates = np.flatnonzero(kept)
        lowest = candidates[hashes[candidates].argmin()]
        splits[lowest] = Split.HELD_OUT if len(candidates) > 1 else Split.END
    return splits


def cut_end(document: bytes) -> tuple[list[bytes], list[bytes]]:
    """Return a short document without its last fifth, and that fifth."""
    cut = boundary(document, len(document) * 4 // 5, reach=len(document) // 2)
    start, end = document[:cut].strip(), document[cut:].strip()
    return [start] if start else [], [end]


def cut_passages(document: bytes, seed: int) -> tuple[list[bytes], list[bytes]]:
    """Hold out a passage from each section of a document. Return the text between them, and the passages."""
    rng = random.Random(xxh3_64_intdigest(document, seed))
    sections = math.ceil(len(document) / _SECTION_BYTES)
    section = len(document) // sections
    length = int(section * _HELD_OUT_SHARE)
    cuts = [0]
    for index in range(sections):
        start = index * section + length + int(rng.random() * (section - 2 * length))
        start = boundary(document, start, reach=length // 2)
        # `boundary` only moves back, so the end is aimed half of its reach too far.
        end = boundary(document, start + length + length // 8, reach=length // 4)
        cuts += [start, max(start, end)]
    pieces = [document[start:end].strip() for start, end in zip(cuts, [*cuts[1:], None], strict=True)]
    return list(filter(None, pieces[::2])), list(filter(None, pieces[1::2]))
