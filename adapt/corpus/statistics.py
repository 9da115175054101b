"""Describe the corpus: the counts in `statistics.json`, a summary, and warnings.

Workers count a shard each, and their counts are added up by source and by role.
"""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Self

from adapt.console import format_size
from adapt.corpus.characters import count_characters, count_strays, count_words
from adapt.corpus.sources import SourceReader
from adapt.corpus.spellings import count_split_letters, mixed_spellings
from adapt.corpus.wrong_encodings import ENCODING_WARNINGS, suspect_bytes
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.recipe import Data, PairSource, Role
from adapt.recipe.languages import count_scripts, script_name

# Enough dropped text to see what a step removes, while the statistics stay readable.
_EXAMPLES = 3
_EXAMPLE_BYTES = 400
# Any real corpus has a little of everything, and a warning that always shows is never read.
_WARNING_SHARE = 0.05
_RARE_LETTER_SHARE = 1e-4

# Any other reason for dropping text is the name of a filter's key.
_CAUSES = {
    "duplicate": "de-duplication",
    "boilerplate": "`data.boilerplate_repeats`",
    "in_eval_set": "overlap with `data.eval` or `evaluation`",
    "in_target": "overlap with `data.target`",
    "in_held_out": "overlap with held-out or evaluation text",
}


@dataclass
class TextCounts:
    """The size and make-up of some text."""

    documents: int = 0
    size: int = 0
    """In UTF-8 bytes."""
    words: int = 0
    characters: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, documents: Sequence[bytes], decoded: str | None = None) -> Self:
        """Count the documents. `decoded` is all of them as one text, if the caller has that already."""
        joined = b"\n".join(documents)
        characters = count_characters(decoded or joined.decode())
        return cls(len(documents), sum(map(len, documents)), count_words(joined), characters)

    def add(self, other: Self) -> None:
        self.documents += other.documents
        self.size += other.size
        self.words += other.words
        self.characters.update(other.characters)

    def scripts(self) -> dict[str, float]:
        """Return each script's share of the letters, the largest first."""
        counts = count_scripts(self.characters)
        shares = {script: round(count / counts.total(), 4) for script, count in counts.most_common()}
        return {script: share for script, share in shares.items() if share}

    def to_json(self) -> Json:
        return {
            "documents": self.documents,
            "bytes": self.size,
            "words": self.words,
            "scripts": self.scripts(),
        }


@dataclass
class Dropped:
    """What one step of cleaning removed. The fields are the keys in `statistics.json`."""

    documents: int = 0
    """The number of documents that were dropped entirely."""
    trimmed_documents: int = 0
    bytes: int = 0
    examples: list[str] = field(default_factory=list)

    def add_example(self, example: str) -> None:
        if len(self.examples) < _EXAMPLES and example not in self.examples:
            self.examples.append(example)

    def add(self, other: Self) -> None:
        self.documents += other.documents
        self.trimmed_documents += other.trimmed_documents
        self.bytes += other.bytes
        for example in other.examples:
            self.add_example(example)


@dataclass
class Stats:
    """The counts of read, kept and dropped text for a shard, a source or a role."""

    read: TextCounts = field(default_factory=TextCounts)
    train: TextCounts = field(default_factory=TextCounts)
    held_out: TextCounts = field(default_factory=TextCounts)
    dropped: dict[str, Dropped] = field(default_factory=dict)
    normalized_documents: int = 0
    split_letters: Counter[str] = field(default_factory=Counter)
    strays: Counter[str] = field(default_factory=Counter)
    suspect_bytes: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of_raw_text(cls, documents: Sequence[bytes], scripts: Collection[str], excerpts: int) -> Self:
        text = b"\n".join(documents).decode()
        return cls(
            read=TextCounts.of(documents, text),
            split_letters=count_split_letters(text),
            strays=count_strays(text, scripts) if scripts else Counter(),
            suspect_bytes=suspect_bytes(documents, scripts, excerpts),
        )

    def count_dropped(
        self, reason: str, document: bytes, rest: bytes = b"", example: bytes | None = None
    ) -> None:
        """Record that only `rest` is left of `document`."""
        if reason not in self.dropped:
            self.dropped[reason] = Dropped()
        dropped = self.dropped[reason]
        if rest:
            dropped.trimmed_documents += 1
        else:
            dropped.documents += 1
        dropped.bytes += len(document) - len(rest)
        if len(dropped.examples) < _EXAMPLES:  # This avoids decoding examples that are not kept.
            dropped.add_example((example or document)[:_EXAMPLE_BYTES].decode(errors="ignore"))

    def add(self, other: Self) -> None:
        self.read.add(other.read)
        self.train.add(other.train)
        self.held_out.add(other.held_out)
        self.normalized_documents += other.normalized_documents
        self.split_letters.update(other.split_letters)
        self.strays.update(other.strays)
        self.suspect_bytes.update(other.suspect_bytes)
        for reason, dropped in other.dropped.items():
            self.dropped.setdefault(reason, Dropped()).add(dropped)

    def suspect_shares(self) -> dict[str, float]:
        kinds = [*ENCODING_WARNINGS, "other_script"]
        return {kind: round(self.suspect_bytes[kind] / self.read.size, 3) for kind in kinds}

    def mixed_spellings(self, languages: Sequence[str]) -> list[Json]:
        return mixed_spellings(self.read.characters, self.split_letters, self.strays, languages)

    def to_json(self, languages: Sequence[str]) -> Json:
        return {
            "read": self.read.to_json(),
            "train": self.train.to_json(),
            "held_out": self.held_out.to_json(),
            "dropped": {reason: asdict(dropped) for reason, dropped in sorted(self.dropped.items())},
            "normalized_documents": self.normalized_documents,
            "mixed_spellings": self.mixed_spellings(languages),
            "suspect_shares": self.suspect_shares(),
        }


@dataclass
class RoleStats:
    """The counts for the target or replay sources. `readers` and `sources` have one entry per source."""

    role: Role
    readers: list[SourceReader]
    sources: list[Stats]
    languages: Sequence[str] = ()
    """Empty for replay, which may be in any language."""

    @property
    def total(self) -> Stats:
        total = Stats()
        for stats in self.sources:
            total.add(stats)
        return total

    def to_json(self) -> Json:
        pairs = zip(self.readers, self.sources, strict=True)
        sources = [_reader_json(reader) | stats.to_json(self.languages) for reader, stats in pairs]
        return {**self.total.to_json(self.languages), "sources": sources}

    def summary(self) -> str:
        total = self.total
        line = (
            f"{self.role.title()} text: {_describe_amount(total.read)} in {_describe_scripts(total.read)}. "
            f"Training on {format_size(total.train.size)}, holding out {format_size(total.held_out.size)}."
        )
        return f"{line}\n  {_describe_dropped(total)}." if total.dropped else line

    def refuse_empty(self) -> None:
        total = self.total
        if not total.train.documents:
            raise AdaptError(
                f"Nothing is left of `data.{self.role}` ({_describe_amount(total.read)}). "
                f"{_describe_dropped(total)}. Relax that setting, or use other text."
            )

    def warnings(self, data: Data, scripts: Collection[str]) -> Iterator[str]:
        for reader, stats in zip(self.readers, self.sources, strict=True):
            yield from reader.warnings
            for warning in _source_warnings(reader, stats, data, scripts):
                yield f"{reader.name}: {warning}."
        for warning in _spelling_warnings(self.total, data, self.languages):
            yield f"The {self.role} text spells {warning}."


def statistics_json(
    roles: Sequence[RoleStats],
    eval_readers: dict[str, SourceReader],
    eval_sets: dict[str, list[str]],
    data: Data,
    scripts: Collection[str],
) -> Json:
    """Return the contents of `statistics.json`."""
    statistics: Json = {stats.role: stats.to_json() for stats in roles}
    warnings = [warning for stats in roles for warning in stats.warnings(data, scripts)]
    warnings += [warning for reader in eval_readers.values() for warning in reader.warnings]
    sets = eval_json(eval_readers, eval_sets)
    return {**statistics, "eval": sets, "expected_scripts": sorted(scripts), "warnings": warnings}


def eval_json(readers: dict[str, SourceReader], eval_sets: dict[str, list[str]]) -> Json:
    counts = {name: TextCounts.of([text.encode() for text in texts]) for name, texts in eval_sets.items()}
    return {
        name: {**_reader_json(reader), "read": counts[name].to_json()} for name, reader in readers.items()
    }


def _reader_json(reader: SourceReader) -> Json:
    bad_rows = {"count": reader.bad_rows, "examples": reader.bad_row_examples}
    return {"name": reader.name, "empty_rows": reader.empty_rows, "bad_rows": bad_rows}


def _source_warnings(
    reader: SourceReader, stats: Stats, data: Data, scripts: Collection[str]
) -> Iterator[str]:
    read = stats.read
    for kind, share in stats.suspect_shares().items():
        if share <= _WARNING_SHARE or (kind == "vowels_first" and data.reorder_vowels):
            continue
        if kind in ENCODING_WARNINGS:
            yield f"{share:.0%} of the text {ENCODING_WARNINGS[kind]}"
        elif not data.min_script_share:
            yield (
                f"{share:.0%} of the text is not in {' or '.join(map(script_name, sorted(scripts)))} script "
                f"(it has {_describe_scripts(read)}). Check `language`. To drop that text, set "
                "`data.min_script_share: 0.5`. To accept it, list all of your scripts in `data.scripts`"
            )
    if isinstance(reader.source, PairSource):
        return  # Pairs often repeat the other text, and `bilingual` counts those that are lost.
    empty = reader.empty_rows
    if empty > read.documents:
        yield f"{empty:,} rows are empty and only {read.documents:,} contain text. Check its `column` key"
    if sum(dropped.bytes for dropped in stats.dropped.values()) > read.size / 2:
        yield f"cleaning removed most of its {format_size(read.size)}. {_describe_dropped(stats)}"


def _spelling_warnings(stats: Stats, data: Data, languages: Sequence[str]) -> Iterator[str]:
    """Describe the most frequent mixed spellings that NFC would fix, and those that need `data.unify`."""
    canonical, others = [], []
    for entry in stats.mixed_spellings(languages):
        both = entry["as_one"] + entry["as_two"]
        is_common = both > _RARE_LETTER_SHARE * stats.read.characters.total()
        if is_common and min(entry["as_one"], entry["as_two"]) > _WARNING_SHARE * both:
            spellings = entry["letter"], entry["parts"]
            if len({unicodedata.normalize("NFC", spelling) for spelling in spellings}) == 1:
                canonical.append(entry)
            elif not data.unify.keys() & spellings:
                others.append(entry)
    if canonical and data.normalize == "none":
        described = _describe_spellings(canonical[0])
        yield f"{described}. Set `data.normalize: nfc` to give each letter one spelling"
    if others and languages:
        unify = {entry["parts"]: entry["letter"] for entry in others}
        # Capitals may be too rare to be listed, but need the same replacement.
        unify |= {old.upper(): new.upper() for old, new in unify.items() if old.islower() and new.islower()}
        unify |= data.unify
        # With three spellings, one may map to a spelling that is itself replaced.
        unify = {old: unify.get(new, new) for old, new in unify.items()}
        # The text is escaped, since look-alikes cannot be told apart, and right-to-left text would swap
        # sides.
        entries = ", ".join(f'"{_escaped(old)}": "{_escaped(new)}"' for old, new in unify.items())
        yield (
            f"{', and '.join(map(_describe_spellings, others[:_EXAMPLES]))}. If these are one letter in your "
            f"language, set `data.unify: {{{entries}}}` to give each letter one spelling"
        )


def _describe_spellings(entry: Json) -> str:
    return (
        f"{entry['letter']} both as {_describe_code_points(entry['letter'])} ({entry['as_one']:,} times) "
        f"and as {_describe_code_points(entry['parts'])} ({entry['as_two']:,})"
    )


def _escaped(text: str) -> str:
    return text.encode("unicode_escape").decode().replace('"', '\\"')


def _describe_dropped(stats: Stats) -> str:
    steps = []
    for reason, dropped in sorted(stats.dropped.items(), key=lambda item: -item[1].bytes):
        cause = _CAUSES.get(reason, f"`data.{reason}`")
        documents = _describe_documents(dropped.documents + dropped.trimmed_documents)
        steps.append(f"{cause}: {format_size(dropped.bytes)} from {documents}")
    return "Dropped by " + "; by ".join(steps)


def _describe_amount(counts: TextCounts) -> str:
    return f"{_describe_documents(counts.documents)}, {format_size(counts.size)}"


def _describe_documents(count: int) -> str:
    return f"{count:,} document{'' if count == 1 else 's'}"


def _describe_scripts(counts: TextCounts) -> str:
    shares = counts.scripts()
    named = [f"{share:.0%} {script_name(script)}" for script, share in shares.items() if share >= 0.01]
    return ", ".join(named) or "no script"


def _describe_code_points(text: str) -> str:
    return " ".join(f"U+{ord(character):04X}" for character in text)
