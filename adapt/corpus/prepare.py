"""Build the corpus folder from the recipe's sources, in three passes over the text.

1. Scan: read the sources into shards, count and hash them, and find the duplicates and the boilerplate.
2. Clean: drop those, the evaluation text, and what the recipe's filters reject.
3. Split: choose the held-out documents, cut their text out of the others, and write both splits.

Each pass needs a decision over the whole corpus from the one before. Between passes the text waits in scratch
files, which worker processes take one at a time. The parent keeps only hashes, sizes and counts, so its
memory grows with the number of documents and not with their size.
"""

import pickle
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adapt.console import log, progress
from adapt.corpus import dedup
from adapt.corpus.additions import keep_split
from adapt.corpus.bilingual import KINDS, Pairs, TargetSplits
from adapt.corpus.characters import usual_scripts
from adapt.corpus.cleaning import Cleaner, Filters
from adapt.corpus.dedup import NO_HASHES, Hashes, Mask, hash_texts
from adapt.corpus.held_out import HeldOut, Unseen, name_of_test, refuse_trained
from adapt.corpus.sources import SourceReader
from adapt.corpus.spellings import Respelling
from adapt.corpus.splits import Corpus, Split, choose_splits, cut_end, cut_passages
from adapt.corpus.statistics import RoleStats, Stats, TextCounts, eval_json, statistics_json
from adapt.corpus.workers import Workers, start_workers
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.recipe import Data, Role, Source
from adapt.recipe.languages import count_scripts

# Large enough to make numpy calls efficient, and small enough that a worker needs little memory.
# Each shard becomes one file of the corpus.
SHARD_BYTES = 2_000_000
# About what Python spends on a `bytes` object in a list, so that a shard of single words is not huge.
_BYTES_PER_DOCUMENT = 40
# A small source is one shard, and needs more excerpts for a fair estimate than each shard of a large one.
_EXCERPTS_OF_FIRST_SHARD = 1000
_EXCERPTS_OF_OTHER_SHARDS = 40


def prepare(
    data: Data,
    *,
    languages: Sequence[str],
    seed: int,
    folder: Path,
    tasks: Mapping[str, Unseen] | None = None,
    earlier: Corpus | None = None,
) -> Json:
    """Fill the empty `folder`, and return the statistics that are saved in it.

    `tasks` is the recipe's test data other than `data.eval`, by the name to use in messages. `earlier` is the
    corpus of the version before, whose held-out text stays held out.
    """
    corpus = Corpus(folder)
    scripts = set(data.scripts) or usual_scripts(languages)
    eval_readers, eval_sets = _write_tests(corpus, data, languages, tasks or {})
    tests = _in_both_spellings(corpus.tests(), data)
    if earlier:
        _refuse_trained_tests(corpus, earlier, data)
    evaluation = HeldOut(tests.values()) if tests else None

    with tempfile.TemporaryDirectory(dir=folder) as scratch, start_workers(Path(scratch)) as workers:
        # All are opened first, so that a missing replay source fails before the long work on the target.
        parallel, dictionary = (Pairs(kind, data, languages, seed, workers) for kind in KINDS)
        texts = [*_open(data.target, languages), *parallel.target_sides()]
        target = _Passes("target", texts, data, seed, workers, languages)
        replay = _Passes("replay", _open(data.replay), data, seed, workers)
        dictionary.read()
        if data.parallel:
            parallel.add_examples(dictionary)
        elif any(source.reader.examples for source in dictionary.sources):
            log.warning("To train on a dictionary's example sentences, list it in `data.parallel` too.")
        parallel.read()

        boilerplate = target.scan(scripts, data.boilerplate_repeats)
        own_scripts = scripts or target.most_common_scripts(len(languages))
        filters = partial(Filters.of, scripts=own_scripts)
        cleaner = Cleaner(boilerplate, evaluation, filters(data))
        # The limits on length are meant for documents, and would drop most sentences.
        any_length = data.model_copy(update={"min_characters": None, "max_characters": None})
        for_pairs = replace(cleaner, filters=filters(any_length))
        target.clean([cleaner] * len(data.target) + [for_pairs] * len(data.parallel))
        _refuse_only_test_data(target, tests)
        target.choose_splits(in_target=NO_HASHES)
        held_out = target.gather_held_out(earlier)
        unseen = [*tests.values(), _unseen(held_out)]
        if data.parallel:
            unseen.append(Unseen.of_pairs(parallel.hold_out(corpus, held_out)))
        if earlier:
            unseen.append(Unseen.of_pairs(earlier.held_out_pairs()))
        roles = [target.stats]

        if data.replay:
            # Replay may be source code, so it keeps its repeated lines. Target documents are removed from it.
            replay.scan(scripts=(), boilerplate_repeats=0)
            replay.clean([Cleaner(NO_HASHES, evaluation, filters=None)] * len(data.replay))
            _refuse_only_test_data(replay, tests)
            replay.choose_splits(in_target=target.kept_hashes())
            own = _unseen(replay.gather_held_out(earlier))
            replay.write(corpus, HeldOut(unseen), own=HeldOut([own]))
            unseen.append(own)
            roles.append(replay.stats)

        everything = HeldOut(unseen)
        target.write(corpus, everything)
        bilingual = [pairs for pairs in (parallel, dictionary) if pairs.sources]
        if bilingual:
            kept = np.union1d(target.cleaned_hashes[target.sizes > 0], parallel.example_hashes())
            splits = TargetSplits(kept, np.sort(hash_texts(held_out, seed)))
            for pairs in bilingual:
                pairs.write(corpus, everything, splits if pairs is parallel else None)

    statistics = statistics_json(roles, eval_readers, eval_sets, data, scripts)
    for pairs in bilingual:
        statistics[pairs.kind] = pairs.to_json()
        statistics["warnings"] += pairs.warnings()
    corpus.write_statistics(statistics)
    for summary in [*(stats.summary() for stats in roles), *map(Pairs.summary, bilingual)]:
        log.info(summary)
    for warning in statistics["warnings"]:
        log.warning(warning)
    return statistics


def prepare_from_trained(
    trained: Corpus, data: Data, *, languages: Sequence[str], folder: Path, tasks: Mapping[str, Unseen]
) -> Json:
    """Prepare the corpus of a run that has trained. The splits are copied, and only the tests change.

    A new test that overlaps the training split is refused.
    """
    corpus, statistics = Corpus(folder), trained.statistics()
    eval_readers, eval_sets = _write_tests(corpus, data, languages, tasks)
    _refuse_trained_tests(corpus, trained, data)
    for split in trained.folder.glob("*/"):
        shutil.copytree(split, folder / split.name)
    statistics["eval"] = eval_json(eval_readers, eval_sets)
    for reader in eval_readers.values():
        statistics["warnings"] += [text for text in reader.warnings if text not in statistics["warnings"]]
        reader.warn()
    corpus.write_statistics(statistics)
    return statistics


def _refuse_trained_tests(corpus: Corpus, trained: Corpus, data: Data) -> None:
    before = trained.tests()
    new = {name: test for name, test in corpus.tests().items() if test != before.get(name)}
    refuse_trained(_in_both_spellings(new, data), trained.train_records(), "the text")


def _write_tests(
    corpus: Corpus, data: Data, languages: Sequence[str], tasks: Mapping[str, Unseen]
) -> tuple[dict[str, SourceReader], dict[str, list[str]]]:
    """Write the evaluation sets and the tasks. Return the readers of the sets, and their documents."""
    readers = {name: SourceReader(source, languages) for name, source in data.eval.items()}
    eval_sets = {name: list(map(bytes.decode, reader.documents())) for name, reader in readers.items()}
    corpus.write_eval_sets(eval_sets)
    corpus.write_tasks(tasks)
    return readers, eval_sets


def _in_both_spellings(tests: Mapping[str, Unseen], data: Data) -> dict[str, Unseen]:
    """Add each test's normalized spelling, since target text is normalized but other text may not be."""
    respell = Respelling.of(data, "target")

    def both(*texts: str) -> list[str]:
        return list(dict.fromkeys([*texts, *map(respell, texts)]))

    both_spellings = {}
    for name, test in tests.items():
        pairs = [pair for question, answer in test.pairs for pair in product(both(question), both(answer))]
        both_spellings[name] = Unseen(both(*test.texts), pairs, both(*test.questions))
    return both_spellings


def _unseen(held_out: Iterable[bytes]) -> Unseen:
    return Unseen.of_documents(list(map(bytes.decode, held_out)))


def _refuse_only_test_data(passes: "_Passes", tests: Mapping[str, Unseen]) -> None:
    dropped = passes.stats.total.dropped
    if passes.sizes.any() or dropped.keys() - {"duplicate"} != {"in_eval_set"}:
        return
    example = dropped["in_eval_set"].examples[0]
    sources = ", ".join(reader.name for reader in passes.stats.readers)
    raise AdaptError(
        f"Nothing is left of {sources} to train on, because all of it is also test data. For example, "
        f"{name_of_test(tests, [example])} contains {example!r}. Put the test data in a file of its own, and "
        "train on other text."
    )


_Stream = tuple[SourceReader, Iterator[bytes]]


def _open(sources: Iterable[Source], languages: Sequence[str] = ()) -> list[_Stream]:
    readers = (SourceReader(source, languages) for source in sources)
    return [(reader, reader.documents()) for reader in readers]


@dataclass(frozen=True)
class _Shard:
    """Consecutive documents of one source, in a scratch file."""

    path: Path
    source: int
    number: int
    span: slice
    """Its place among all documents of its role."""

    def load(self) -> list[bytes]:
        return pickle.loads(self.path.read_bytes())

    def save(self, documents: list[bytes]) -> None:
        # Overwriting a file makes ext4 flush it to the disk.
        self.path.unlink(missing_ok=True)
        self.path.write_bytes(pickle.dumps(documents))


class _Passes:
    """The parent's side of the three passes over one role's text. Its arrays have an entry per document."""

    hashes: Hashes
    """The hashes before cleaning. Cleaning depends on other documents, and the split must not."""
    duplicates: Mask
    cleaned_hashes: Hashes
    sizes: NDArray[np.uint32]
    """In bytes, after cleaning. A dropped document has size 0."""
    splits: NDArray[np.uint8]
    in_target: Mask

    def __init__(
        self,
        role: Role,
        sources: Sequence[_Stream],
        data: Data,
        seed: int,
        workers: Workers,
        languages: Sequence[str] = (),
    ) -> None:
        self.role = role
        self.respell = Respelling.of(data, role)
        self.seed = seed
        self.workers = workers
        self.shards: list[_Shard] = []
        self.streams = [documents for _, documents in sources]
        self.stats = RoleStats(role, [reader for reader, _ in sources], [Stats() for _ in sources], languages)

    def scan(self, scripts: Collection[str], boilerplate_repeats: int) -> Hashes:
        """Read the sources and find the duplicates. Return the hashes of the lines that are boilerplate."""
        scan = partial(
            _scan_shard,
            respell=self.respell,
            scripts=scripts,
            with_lines=boilerplate_repeats > 0,
            seed=self.seed,
        )
        hashes = []
        lines = []
        with progress(desc=f"Reading {self.role} text", unit="B", unit_scale=True, leave=False) as bar:
            for scanned in self.workers.map(scan, self._read_shards()):
                self.shards.append(scanned.shard)
                self.stats.sources[scanned.shard.source].add(scanned.stats)
                hashes.append(scanned.hashes)
                if len(scanned.line_hashes):
                    lines.append((scanned.shard.span, scanned.line_counts, scanned.line_hashes))
                bar.update(scanned.stats.read.size)
        # Both lists are emptied as they are used, to keep the peak of memory low.
        self.hashes = np.concatenate(hashes)
        hashes.clear()
        self.duplicates = dedup.find_duplicates(self.hashes)

        # The lines of a document that was merely copied many times are not boilerplate.
        counted = [NO_HASHES]
        while lines:
            span, counts, line_hashes = lines.pop()
            counted.append(line_hashes[np.repeat(~self.duplicates[span], counts)])
        return dedup.frequent(np.concatenate(counted), boilerplate_repeats)

    def clean(self, cleaners: Sequence[Cleaner]) -> None:
        """Clean each source with its own cleaner."""
        self.cleaned_hashes = np.empty_like(self.hashes)
        self.sizes = np.empty(len(self.hashes), np.uint32)
        jobs = ((shard, self.duplicates[shard.span]) for shard in self.shards)
        results = self.workers.map(partial(_clean_shard, cleaners=cleaners, seed=self.seed), jobs)
        for shard, (stats, hashes, sizes) in zip(self._shards_with_bar("Cleaning"), results, strict=True):
            self.stats.sources[shard.source].add(stats)
            self.cleaned_hashes[shard.span] = hashes
            self.sizes[shard.span] = sizes
        # Pages that differed only in their boilerplate are duplicates now.
        self.sizes[dedup.find_duplicates(self.cleaned_hashes, among=self.sizes > 0)] = 0

    def choose_splits(self, in_target: Hashes) -> None:
        """Choose each document's split, and drop those `in_target`."""
        known = dedup.contained(self.hashes, in_target) | dedup.contained(self.cleaned_hashes, in_target)
        self.sizes[known] = 0
        self.in_target = known
        self.splits = choose_splits(self.hashes, self.sizes)

    def gather_held_out(self, earlier: Corpus | None) -> list[bytes]:
        """Return the held-out text. If an earlier version has some, the splits are changed to keep it."""
        if earlier and (kept := dict.fromkeys(map(str.encode, earlier.held_out(self.role)))):
            for shard in self.shards:
                keep_split(shard.load(), self.splits[shard.span], kept, self.seed)
            return list(kept)
        divided = (_divide(shard.load(), self.splits[shard.span], self.seed) for shard in self.shards)
        return [document for _, held_out in divided for document in held_out]

    def write(self, corpus: Corpus, unseen: HeldOut, own: HeldOut | None = None) -> None:
        """Write both splits, with what is `unseen` cut out of the training one.

        A cut would break source code, so `own` drops a whole document, and only if most of it is a copy.
        """
        jobs = ((shard, self.splits[shard.span], self.in_target[shard.span]) for shard in self.shards)
        write = partial(_write_shard, corpus=corpus, role=self.role, unseen=unseen, own=own, seed=self.seed)
        results = self.workers.map(write, jobs)
        held_out: list[bytes] = []
        sources: list[int] = []
        for shard, (stats, documents) in zip(self._shards_with_bar("Writing"), results, strict=True):
            self.stats.sources[shard.source].add(stats)
            held_out += documents
            sources += [shard.source] * len(documents)
        self.stats.refuse_empty()
        # A different seed makes the order independent of the hashes that chose these documents.
        order = np.argsort(hash_texts(held_out, self.seed + 1))
        corpus.write_held_out(self.role, ((sources[index], held_out[index]) for index in order))

    def most_common_scripts(self, count: int) -> set[str]:
        return {script for script, _ in count_scripts(self.stats.total.read.characters).most_common(count)}

    def kept_hashes(self) -> Hashes:
        """Return the sorted hashes of the documents that were kept, both as read and as cleaned."""
        kept = self.sizes > 0
        trimmed = kept & (self.hashes != self.cleaned_hashes)
        return np.sort(np.concatenate([self.hashes[trimmed], self.cleaned_hashes[kept]]))

    def _read_shards(self) -> Iterator[_Shard]:
        start = 0
        for source, stream in enumerate(self.streams):
            for number, documents in enumerate(_batches(stream)):
                path = self.workers.scratch / f"{self.role}-{source}-{number}"
                shard = _Shard(path, source, number, slice(start, start + len(documents)))
                shard.save(documents)
                start += len(documents)
                yield shard

    def _shards_with_bar(self, verb: str) -> Iterable[_Shard]:
        return progress(self.shards, desc=f"{verb} {self.role} text", unit="shard", leave=False)


def _batches(documents: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch = []
    size = 0
    for document in documents:
        batch.append(document)
        size += len(document) + _BYTES_PER_DOCUMENT
        if size >= SHARD_BYTES:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


# The workers' side of the three passes: each function takes one shard.


@dataclass(frozen=True)
class _Scanned:
    shard: _Shard
    stats: Stats
    hashes: Hashes
    line_hashes: Hashes
    line_counts: NDArray[np.uint32]
    """How many of `line_hashes` belong to each document."""


def _scan_shard(
    shard: _Shard, *, respell: Respelling, scripts: Collection[str], with_lines: bool, seed: int
) -> _Scanned:
    """Count the raw text, normalise it if asked, and hash it."""
    documents = shard.load()
    excerpts = _EXCERPTS_OF_OTHER_SHARDS if shard.number else _EXCERPTS_OF_FIRST_SHARD
    stats = Stats.of_raw_text(documents, scripts, excerpts)
    if respell:
        normalized = [respell(document.decode()).encode() for document in documents]
        stats.normalized_documents = sum(map(bytes.__ne__, documents, normalized))
        documents = normalized
        shard.save(documents)
    line_hashes, line_counts = dedup.distinct_lines(documents if with_lines else [])
    return _Scanned(shard, stats, hash_texts(documents, seed), line_hashes, line_counts)


def _clean_shard(
    job: tuple[_Shard, Mask], *, cleaners: Sequence[Cleaner], seed: int
) -> tuple[Stats, Hashes, NDArray[np.uint32]]:
    """Clean the shard, and return its documents' new hashes and sizes."""
    shard, duplicates = job
    documents = shard.load()
    stats = cleaners[shard.source].clean(documents, duplicates)
    if stats.dropped:
        shard.save(documents)
    return stats, hash_texts(documents, seed), np.array(list(map(len, documents)), np.uint32)


def _write_shard(
    job: tuple[_Shard, NDArray[np.uint8], Mask],
    *,
    corpus: Corpus,
    role: Role,
    unseen: HeldOut,
    own: HeldOut | None,
    seed: int,
) -> tuple[Stats, list[bytes]]:
    """Write the shard's training text, and return its held-out text."""
    shard, splits, in_target = job
    documents = shard.load()
    stats = Stats()
    for index in np.flatnonzero(splits == Split.DROPPED).tolist():
        if documents[index]:  # It survived cleaning, and was dropped by the parent afterwards.
            stats.count_dropped("in_target" if in_target[index] else "duplicate", documents[index])
    train, held_out = _divide(documents, splits, seed)
    for index, rest, first_cut in unseen.remove_from(train):
        stats.count_dropped("in_held_out", train[index], rest, first_cut)
        train[index] = rest
    for index, rest, first_cut in own.remove_from(train) if own else ():
        if len(rest) < len(train[index]) / 2:
            stats.count_dropped("in_held_out", train[index], example=first_cut)
            train[index] = b""
    train = list(filter(None, train))
    corpus.write_train(role, shard.source, shard.number, train)
    shard.path.unlink()
    stats.train = TextCounts.of(train)
    stats.held_out = TextCounts.of(held_out)
    return stats, held_out


def _divide(documents: list[bytes], splits: NDArray[np.uint8], seed: int) -> tuple[list[bytes], list[bytes]]:
    """Return the training text and the held-out text."""
    train = []
    held_out = []
    # Most documents are trained on, so the loop visits only the others and copies the slices between them.
    start = 0
    for index in np.flatnonzero(splits != Split.TRAIN).tolist():
        train += documents[start:index]
        start = index + 1
        document = documents[index]
        split = int(splits[index])
        if split == Split.HELD_OUT:
            held_out.append(document)
        elif split != Split.DROPPED:
            stretches, passages = cut_end(document) if split == Split.END else cut_passages(document, seed)
            train += stretches
            held_out += passages
    return train + documents[start:], held_out
