"""Tables that are read a batch at a time: Parquet, Arrow, datasets on the Hub, and SQLite.

pyarrow and `datasets` are slow to import, so each is imported only by the reader that needs it.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from adapt.corpus.readers.common import (
    MAX_DOCUMENT_BYTES,
    Columns,
    File,
    Rows,
    choose,
    max_unpacked_bytes,
    too_compressed,
    too_long,
    undecodable,
    unpacked,
)
from adapt.errors import AdaptError
from adapt.hub import explained, retried
from adapt.recipe import Source

# A row may be a whole book, so a batch is small. A larger one trades memory for fewer calls.
_ARROW_BATCH_ROWS = 256


def read_parquet(file: File, source: Source, columns: Columns) -> Rows:
    from pyarrow.parquet import ParquetFile

    with _arrow_file(file) as stream:
        # Buffered, so that a large row group is not read into memory whole.
        parquet = ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        if sum(group.total_byte_size for group in groups) > max_unpacked_bytes(file.path):
            raise too_compressed(file.path)
        column = _text_column(parquet.schema_arrow, source, columns, file.path)
        batches = parquet.iter_batches(_ARROW_BATCH_ROWS, columns=column and [column], use_threads=False)
        yield from _arrow_rows(batches, column)


def read_arrow(file: File, source: Source, columns: Columns) -> Rows:
    """Read a Feather file, or the stream that `datasets` writes with `save_to_disk`."""
    from pyarrow.ipc import open_file, open_stream

    with _arrow_file(file) as stream:
        is_feather = stream.read_at(6, 0) == b"ARROW1"
        stream.seek(0)
        reader = open_file(stream) if is_feather else open_stream(stream)
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_feather else reader
        yield from _arrow_rows(batches, _text_column(reader.schema, source, columns, file.path))


def _text_column(schema: Any, source: Source, columns: Columns, place: object) -> str | None:
    """Return the name of the text column, or None if the caller wants whole records."""
    return choose("column", source.column, _names(schema), place) if columns is None else None


def _names(fields: Iterable[Any]) -> Iterator[str]:
    """Name a schema's columns, and the fields within them as in `translation.kn`."""
    from pyarrow.types import is_struct

    for field in fields:
        if is_struct(field.type):
            yield from _names(field.flatten())
        elif not field.name.startswith("__index_level_"):
            # pandas saves its index as a column, which must not hide that there is only one other.
            yield field.name


def _column(batch: Any, name: str) -> Any:
    import pyarrow

    table = pyarrow.table(batch)
    while name not in table.column_names:
        flat = table.flatten()
        if flat.schema == table.schema:
            raise ValueError(f"some of its rows have no column {name!r}")
        table = flat
    return table[name]


@contextmanager
def _arrow_file(file: File) -> Iterator[Any]:
    import pyarrow

    try:
        with unpacked(file.path) as path, pyarrow.OSFile(str(path)) as stream:
            yield stream
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise AdaptError(
            f"Cannot read {file.path} as {file.format.title()}: {error}. Check that the file is complete "
            "and not damaged."
        ) from error


def _arrow_rows(batches: Iterable[Any], column: str | None) -> Rows:
    """Yield the values of one column, or else whole records."""
    values = (
        value for batch in batches for value in (_column(batch, column) if column else batch).to_pylist()
    )
    return (("row", number, value) for number, value in enumerate(values, 1))


def read_hub_dataset(source: Source, columns: Columns) -> Rows:
    """Stream a dataset at its pinned commit. A wrong `config` or `split` is refused at this call."""
    import datasets

    what = f"The dataset {source.dataset}"
    options = {"revision": source.revision, "streaming": True}
    with _streaming_errors(what):
        splits = retried(
            what, lambda: datasets.load_dataset(source.dataset, source.config, **options), only_if_quick=True
        )
    if source.split not in splits:
        raise AdaptError(
            f"{what} has no split {source.split!r}. Set `split` to one of {[str(split) for split in splits]}."
        )
    dataset = splits[source.split]
    if dataset.column_names and columns is None:
        name = choose("column", source.column, _names(dataset.features.arrow_schema), what)
        dataset = dataset.select_columns(name if name in dataset.column_names else name.partition(".")[0])

    def rows() -> Rows:
        with _streaming_errors(what):
            batches = iter(dataset.with_format("arrow").iter(_ARROW_BATCH_ROWS))
            # A dataset that declares no features shows its columns only in its first batch.
            first = next(batches, None)
            if first is not None:
                column = _text_column(first.schema, source, columns, what)
                yield from _arrow_rows(chain([first], batches), column)

    return rows()


@contextmanager
def _streaming_errors(what: str) -> Iterator[None]:
    try:
        with explained(what):
            yield
    except (ValueError, TypeError, RuntimeError, OSError) as error:
        # `datasets` raises these for a wrong config, a loading script and files that it cannot parse.
        raise AdaptError(
            f"{what} cannot be streamed: {str(error)[:600]}\n"
            "Check its `config`, or download its files and set `path` to them."
        ) from error


def read_sqlite(file: File, source: Source, columns: Columns) -> Rows:
    number = 0
    try:
        with unpacked(file.path) as path, closing(_connect(path)) as database:
            # SQLite would fill a truncated page with empty rows.
            if path.stat().st_size % database.execute("PRAGMA page_size").fetchone()[0]:
                raise sqlite3.DatabaseError("the file ends in the middle of a page")
            cursor = database.execute(_query(database, file, source, columns))
            names = [name for name, *_ in cursor.description]
            # Bytes, so that the source's `encoding` applies and a failure can name its row.
            database.text_factory = bytes
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_DOCUMENT_BYTES)
            while batch := cursor.fetchmany(source.batch_size):
                for row in batch:
                    number += 1
                    cells = [
                        cell.decode(source.encoding) if isinstance(cell, bytes) else cell for cell in row
                    ]
                    value = cells[0] if columns is None else dict(zip(names, cells, strict=True))
                    yield "row", number, value
    except UnicodeDecodeError as error:
        raise undecodable(f"{file.path}, row {number}", error, source.encoding) from error
    except sqlite3.DataError as error:
        raise too_long(f"{file.path}, after row {number}") from error
    except sqlite3.Error as error:
        raise AdaptError(
            f"Cannot read {file.path} as SQLite: {error}. Check that the file is complete, and that no "
            "program is writing to it."
        ) from error


def write_ahead_log(path: Path) -> Path | None:
    """Find the file beside a database that holds its newest rows, if there is one."""
    log = path.with_name(f"{path.name}-wal")
    return log if log.is_file() and log.stat().st_size else None


def _connect(path: Path) -> sqlite3.Connection:
    # Even to read, SQLite may create a file beside the database, unless it is opened as immutable.
    frozen = not os.access(path.parent, os.W_OK) and not write_ahead_log(path)
    return sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable={frozen:d}", uri=True)


def _query(database: sqlite3.Connection, file: File, source: Source, columns: Columns) -> str:
    # A view is read only if `table` names it.
    listed = database.execute(
        "SELECT name FROM sqlite_master WHERE (type = 'table' OR type = 'view' AND ?) "
        "AND name NOT GLOB 'sqlite_*'",
        [source.table is not None],
    )
    table = choose("table", source.table, (name for (name,) in listed), file.path)
    selection = "*"
    if columns is None:
        described = database.execute(f"SELECT * FROM {_quoted(table)} LIMIT 0").description
        names = [name for name, *_ in described]
        selection = _quoted(choose("column", source.column, names, f"{file.path}, table {table!r},"))
    # An index on the text column would otherwise give the rows in its own order.
    return f"SELECT {selection} FROM {_quoted(table)} NOT INDEXED"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
