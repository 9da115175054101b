"""JSON and JSON Lines. Both suffixes are used for both formats, so the first lines decide.

Only the text field is looked at, so the others may change their type from row to row, which Arrow's reader
refuses. A whole JSON file is streamed with ijson.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import ijson

from adapt.corpus.readers.common import (
    MAX_DOCUMENT_BYTES,
    BadRow,
    Columns,
    File,
    Notice,
    Rows,
    choose,
    flattened,
    is_named,
    read_lines,
    too_long,
)
from adapt.errors import AdaptError
from adapt.recipe import Source

# The text field is chosen from the fields of this many records, which wait in memory meanwhile.
_HEAD_RECORDS = 100
# A JSON file may be one line of gigabytes, so it is read in pieces of this many characters.
_PIECE = 1_000_000
# Real records are nested a few levels deep. ijson's memory grows with the square of the depth.
MAX_DEPTH = 100
_DEPTH_STEPS = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
# What a parsed value takes in memory beyond its text, at the least.
_BYTES_PER_EVENT = 16
# Not strict: scripts that write JSON by hand leave tabs in their strings.
_DECODER = json.JSONDecoder(strict=False)


def read_json(file: File, source: Source, columns: Columns) -> Rows:
    if _is_json_lines(file, source):
        records = _read_json_lines(file, source)
    else:
        records = _read_whole(file, source, columns)
    if columns is not None:
        yield from records
        return
    head = list(islice(records, _HEAD_RECORDS))
    fields = dict.fromkeys(field for *_, record in head if isinstance(record, dict) for field in record)
    names = _names([record for *_, record in head if isinstance(record, dict)])
    column = choose("column", source.column, names, file.path) if fields or source.column else "text"
    is_guessed = not source.column and not is_named(column, None)
    for unit, number, record in chain(head, records):
        # A field that was taken because it was the only one may turn out to be a URL or a title.
        if is_guessed and isinstance(record, dict) and record.keys() - fields.keys():
            others = record.keys() - fields.keys()
            raise AdaptError(
                f"{file.path}, {unit} {number}: {column!r} is not the only field in this record. "
                f"Set the source's `column` to the one with the text: {[column, *sorted(others)]}."
            )
        yield unit, number, _field(record, column) if isinstance(record, dict) else record


def _names(records: list[dict[str, Any]]) -> list[str]:
    """Return the field names. A field that only contains other fields is replaced by those."""
    plain = {name for record in records for name, value in record.items() if isinstance(value, str)}
    flat = (
        [name] if name in plain or value is None else flattened({name: value})
        for record in records
        for name, value in record.items()
    )
    return list(dict.fromkeys(chain.from_iterable(flat)))


def _field(record: dict[str, Any], column: str) -> object:
    if column in record:
        return record[column]
    matches = (value for name, value in flattened(record).items() if is_named(name, column))
    return next(matches, BadRow(f"no {column!r} field"))


def parse_line(line: str) -> object:
    """Parse one JSON value, or return a `BadRow` that says why not."""
    try:
        return _DECODER.decode(line)
    except RecursionError:
        return BadRow("JSON that is nested too deeply")
    except ValueError as error:
        return BadRow(f"not valid JSON ({str(error).partition(':')[0]})")


def _is_json_lines(file: File, source: Source) -> bool:
    pieces = read_lines(file.path, source.encoding, pieces_of=_PIECE)
    head = list(islice(filter(str.strip, pieces), 2))
    if not head:
        return True
    cells = parse_line(head[0]) if len(head) == 2 and file.format == "jsonl" else None
    if isinstance(cells, list) and len(cells) > 1 and not any(isinstance(cell, dict) for cell in cells):
        return True  # Rows of cells, which read as one list would make each cell a document.
    if source.table or head[0].strip() == "{" or head[0].lstrip().startswith("["):
        return False
    return file.format == "jsonl" or (len(head) == 2 and isinstance(parse_line(head[0]), dict))


def _read_json_lines(file: File, source: Source) -> Rows:
    for number, line in enumerate(read_lines(file.path, source.encoding), 1):
        if line and not line.isspace():
            yield "line", number, parse_line(line)


def _read_whole(file: File, source: Source, columns: Columns) -> Rows:
    number = 1
    for record in _records(file, source, columns):
        yield "row", number, record
        number += not isinstance(record, Notice)


def _records(file: File, source: Source, columns: Columns) -> Iterator[object]:
    """Find the records: the file's array, a list or column within its object, or that object itself."""

    items = partial(_items, file, source)
    kinds = _kinds_by_key(file, source, columns or [source.column or "text"])
    if kinds is None:
        if source.table:
            raise AdaptError(f"`table` does not apply to {file.path}, which is one list. Remove the key.")
        return items("item")
    lists = [key for key, kind in kinds.items() if kind in ("start_array", "objects")]
    if source.table:
        if source.table not in kinds and kinds.get(source.table.partition(".")[0]) in ("start_map", "record"):
            return items(f"{source.table}.item")
        return items(choose("table", source.table, lists, file.path) + ".item")
    if any(is_named(key, name) for key in kinds for name in columns or ()):
        return items("")  # The object is itself a record.
    if text := next((key for key in kinds if is_named(key, source.column)), None):
        if kinds[text] in ("start_map", "record"):  # pandas' default: each column maps row numbers to values.
            return ({text: value} for _, value in items(text, ijson.kvitems))
        if text in lists:
            return ({text: value} for value in items(f"{text}.item"))
        # Beside a list of objects, `text` may be no more than their title.
        if source.column or "objects" not in kinds.values():
            left_out = f"only {text!r} was read. To read one of the lists {lists}, set the source's `table`"
            return chain([Notice(left_out)] if lists and not source.column else [], items(""))
    if set(kinds.values()) == {"record"}:  # Records by their ids.
        return (record for _, record in items("", ijson.kvitems))
    if lists and len(kinds) > 1:
        raise AdaptError(
            f"{file.path} is one object. If it contains a list of documents, set the source's `table` to "
            f"one of {lists}. If the object is one document, set `column` to the field with the text, one "
            f"of {list(kinds)}."
        )
    return items(f"{lists[0]}.item" if lists else "")


def _kinds_by_key(file: File, source: Source, names: Sequence[str]) -> dict[str, str] | None:
    """Map each key of the file's first object to the ijson event that starts its value.

    A list of objects is "objects", and an object with a field of these names "record". A file that starts
    with no object gives None.
    """
    events = ijson.parse(_events(file, source))
    if next(events)[1] != "start_map":
        return None
    kinds: dict[str, str] = {}
    key = ""
    for prefix, event, value in events:
        if (prefix, event) == ("", "end_map"):
            break
        if (prefix, event) == ("", "map_key"):
            if len(kinds) == _HEAD_RECORDS and set(kinds.values()) == {"record"}:
                break
            key = value
            kinds[key] = next(events)[1]
        elif event == "start_map" and kinds[key] == "start_array" and prefix == f"{key}.item":
            kinds[key] = "objects"
        elif event == "map_key" and prefix == key and any(is_named(value, name) for name in names):
            kinds[key] = "record"
    return kinds


def _items(file: File, source: Source, prefix: str, build: Callable[..., Any] = ijson.items) -> Iterator[Any]:
    """Yield the values at `prefix`. Each is held whole, so each has the limit of a document."""
    size = 0

    def events() -> Iterator[tuple[str, str, Any]]:
        nonlocal size
        for event in ijson.parse(_events(file, source)):
            if event[0].startswith(prefix):
                size += len(event[2]) if event[1] == "string" else _BYTES_PER_EVENT
                if size > MAX_DOCUMENT_BYTES + _PIECE:
                    raise AdaptError(
                        f"{file.path}: one record is over the limit of {MAX_DOCUMENT_BYTES // 10**6} MB. "
                        "If the documents are a list within it, set the source's `table`, as in data.items."
                    )
                yield event

    for item in build(events(), prefix):
        size = 0
        yield item


def _events(file: File, source: Source) -> Iterator[tuple[str, Any]]:
    """Parse a piece at a time, so that a large file is never in memory whole."""
    parsed = ijson.sendable_list()
    parser = ijson.basic_parse_coro(parsed, multiple_values=True)
    line = 1
    depth = 0
    unparsed = 0  # Characters since the last whole value.
    try:
        for piece in read_lines(file.path, source.encoding, pieces_of=_PIECE):
            if piece:
                parser.send(piece.encode())
            unparsed = 0 if parsed else unparsed + len(piece)
            if unparsed > MAX_DOCUMENT_BYTES + 2 * _PIECE:
                raise too_long(f"{file.path}, line {line}")
            for event in parsed:
                depth += _DEPTH_STEPS.get(event[0], 0)
                if depth > MAX_DEPTH:
                    raise AdaptError(
                        f"{file.path}, line {line}: the JSON is nested over {MAX_DEPTH} levels deep. "
                        "Save it as a list of records."
                    )
                yield event
            parsed.clear()
            line += piece.endswith("\n")
        parser.close()
    except (ijson.JSONError, UnicodeError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise AdaptError(
            f"{file.path}, line {line}: not valid JSON ({detail.splitlines()[0].rstrip('.')}). Fix that "
            "line, or set `format: jsonl` if each line is a record."
        ) from error
    yield from parsed
