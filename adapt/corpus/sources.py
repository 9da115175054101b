"""A source's documents, whatever holds them, and what identifies them."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import xxhash

from adapt.console import log
from adapt.corpus.cutting import clip
from adapt.corpus.paths import File, find_files
from adapt.corpus.readers import READERS
from adapt.corpus.readers.binary import write_ahead_log
from adapt.corpus.readers.hub import open_dataset, pinned_commit
from adapt.corpus.readers.rows import MAX_DOCUMENT_BYTES, Fault, Remark, Rows, too_long
from adapt.errors import AdaptError
from adapt.files import Json, file_digest
from adapt.recipe.data import Data, Source

_EXAMPLES = 5


@dataclass
class Reading:
    """One pass over a source: its documents in UTF-8, and then what else it met."""

    source: Source
    pins: dict[str, str]
    good_rows: int = 0
    empty_rows: int = 0
    bad_rows: int = 0
    bad_row_examples: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        """Without local folders, since statistics may be published."""
        if self.source.path:
            return self.source.path.name
        return "/".join(filter(None, [self.source.dataset, self.source.config]))

    @property
    def warnings(self) -> list[str]:
        if not self.bad_rows:
            return self.remarks
        skipped = f"{self.name}: bad rows skipped: {self.bad_rows:,}. The first: {self.bad_row_examples[0]}."
        return [*self.remarks, skipped]

    def documents(self) -> Iterator[bytes]:
        """A source that cannot be found fails at this call, and not once its turn comes."""
        parts: Iterable[tuple[str, object, Rows]]
        if self.source.dataset:
            parts = [(self.name, self.name, open_dataset(self.source, self.pins))]
        else:
            files, passed_over = find_files(self.source)
            if passed_over:
                names = ", ".join(path.name for path in passed_over[:_EXAMPLES])
                self.remarks.append(
                    f"{self.name}: files not read: {len(passed_over):,} ({names}). Name any that hold text."
                )
            parts = ((file.name, file.path, READERS[file.format](file, self.source)) for file in files)
        documents = self._good_rows(parts)
        return self._judged(_limited(documents, self.source.limit) if self.source.limit else documents)

    def _good_rows(self, parts: Iterable[tuple[str, object, Rows]]) -> Iterator[bytes]:
        for name, location, rows in parts:
            before = self.good_rows
            for unit, number, value in rows:
                if not isinstance(value, str) or not value or value.isspace():
                    self._record(f"{name}, {unit} {number}", value)
                    continue
                try:
                    document = value.encode().strip()
                except UnicodeEncodeError:
                    self._record(f"{name}, {unit} {number}", Fault("half of a surrogate pair"))
                    continue
                if len(document) > MAX_DOCUMENT_BYTES:
                    raise too_long(f"{location}, {unit} {number}")
                self.good_rows += 1
                yield document
            if self.good_rows == before:
                self._remark(f"{name} holds no text.")

    def _judged(self, documents: Iterator[bytes]) -> Iterator[bytes]:
        yield from documents
        origin = self.source.path or self.name
        if self.bad_rows > self.good_rows:
            examples = "".join(f"\n  {example}" for example in self.bad_row_examples)
            raise AdaptError(
                f"{origin}: most rows are bad ({self.bad_rows:,} of {self.bad_rows + self.good_rows:,}). "
                f"Mend them, or check the source's `column` and `format`.{examples}"
            )
        if not self.good_rows:
            where = f" Its {self.empty_rows:,} rows are empty in this `column`." if self.empty_rows else ""
            raise AdaptError(f"{origin} is empty: it holds no text.{where} Fill it, or remove the source.")

    def _record(self, place: str, value: object) -> None:
        if isinstance(value, Remark):
            self._remark(f"{place}: {value.message}.")
        elif value is None or isinstance(value, str):
            self.empty_rows += 1
        else:
            self.bad_rows += 1
            if self.bad_rows <= _EXAMPLES:
                reason = value.reason if isinstance(value, Fault) else f"{value!r:.40} is not text"
                self.bad_row_examples.append(f"{place}: {reason}")

    def _remark(self, message: str) -> None:
        if len(self.remarks) < _EXAMPLES:
            self.remarks.append(message)


def _limited(documents: Iterator[bytes], limit: int) -> Iterator[bytes]:
    room = limit
    for document in documents:
        if len(document) > room:
            # Documents stay whole, unless that would leave much of the limit unused.
            if room > limit / 10 and (part := clip(document, room)):
                yield part
            elif room == limit:
                raise AdaptError(f"A `limit` of {limit} bytes leaves no text. Give a unit, as in {limit}MB.")
            return
        room -= len(document)
        yield document


def read_documents(source: Source) -> Iterator[str]:
    """One source's documents, uncleaned."""
    reading = Reading(source, {})
    yield from map(bytes.decode, reading.documents())
    for warning in reading.warnings:
        log.warning(warning)


def identify(data: Data, pins: dict[str, str]) -> Json:
    """By recipe key, all that the prepared corpus depends on. Sources that cannot be read fail here."""
    settings = data.chosen(exclude={"target", "replay", "replay_share", "eval"})
    for words in {"stop_words", "foreign_words"} & settings.keys():
        settings[words] = sorted(set(settings[words]))
    sources = {
        "target": [_identity(source, pins) for source in data.target],
        "replay": [_identity(source, pins) for source in data.replay],
        "eval": {name: _identity(source, pins) for name, source in data.eval.items()},
    }
    chosen = {**{key: value for key, value in sources.items() if value}, **settings}
    return {f"data.{key}": value for key, value in chosen.items()}


def _identity(source: Source, pins: dict[str, str]) -> Json:
    keys = source.chosen(exclude={"path", "revision", "weight", "batch_size"})
    if source.dataset:
        return {**keys, "commit": pinned_commit(source, pins)}
    next(Reading(source, pins).documents())
    contents = [_content(file) for file in find_files(source)[0]]
    return {**keys, "content": xxhash.xxh3_128_hexdigest(json.dumps(contents).encode())}


def _content(file: File) -> list[str]:
    try:
        return [file.format, *map(file_digest, filter(None, [file.path, write_ahead_log(file.path)]))]
    except OSError as error:
        raise AdaptError(f"Cannot read {file.path}: {error.strerror}. Check the file.") from error
