"""The table of file formats, each with its reader.

A reader is a function `(file, source, columns) -> Rows`. It reports what it finds, row by row, and leaves
counting, limits and cleaning to its caller. `common` has the types, and the helpers that readers share.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from adapt.corpus.readers import corpora, dictionaries, documents, scripture, sheets, translations, wikis
from adapt.corpus.readers.binary import read_arrow, read_parquet, read_sqlite
from adapt.corpus.readers.common import Columns, File, Notice, NoUsableText, Rows, library_errors
from adapt.corpus.readers.delimited import read_delimited
from adapt.corpus.readers.json_files import read_json
from adapt.corpus.readers.plain_text import read_leipzig, read_text
from adapt.recipe import Source

Read = Callable[[File, Source, Columns], Rows]


@dataclass(frozen=True)
class Reader:
    read: Read
    suffixes: list[str]
    """In lower case, and without a suffix of compression."""
    keys: list[str]
    """The source keys that this reader uses. A key that only other readers use is an error."""


def text_only(rows_of: Callable[[File, Source], Rows]) -> Read:
    """Make a reader for a format that has no columns."""

    def read(file: File, source: Source, columns: Columns) -> Rows:
        if columns is not None:
            raise NoUsableText(
                f"{file.path} is read as {file.format}, which has no columns. Use a table, such as a CSV "
                "file."
            )
        yield from rows_of(file, source)

    return read


def prose(paragraphs_of: Callable[[File, Source], Iterator[str | Notice]]) -> Read:
    """Make a reader from a file's paragraphs, which applies the source's `document` as plain text does."""

    def rows(file: File, source: Source) -> Rows:
        whole = []
        with library_errors(file.path, file.format.upper()):
            for number, paragraph in enumerate(paragraphs_of(file, source), 1):
                if isinstance(paragraph, Notice):
                    yield "paragraph", number, paragraph
                    continue
                lines = [line for line in paragraph.split("\n") if line.strip()]
                if source.document == "file":
                    whole += lines
                elif lines:
                    texts = lines if source.document == "line" else ["\n".join(lines)]
                    yield from (("paragraph", number, text) for text in texts)
        if whole:
            yield "paragraph", 1, "\n".join(whole)

    return text_only(rows)


def _pdf_paragraphs(file: File, source: Source) -> Iterator[str | Notice]:
    from adapt.corpus.readers.pdf import pdf_paragraphs  # pdfminer is slow to import.

    return pdf_paragraphs(file, source)


def translated(units_of: Callable[[File, Source], translations.Units]) -> Read:
    return partial(translations.read_units, units_of)


def dictionary(entries_of: Callable[[File, Source], dictionaries.Entries]) -> Read:
    return partial(dictionaries.read_entries, entries_of)


def _read_bible(file: File, source: Source, columns: Columns) -> Rows:
    if columns is not None:
        scripture.VERSE_READERS[file.format](file, source)  # This refuses a file that is no Bible either.
        raise NoUsableText(
            f"{file.path} is a Bible in one language. For pairs, give two Bibles, as in {{source: english/, "
            "target: ours/}. To train on its text alone, list it in `data.target`."
        )
    return prose(scripture.chapters)(file, source, columns)


def _read_text(file: File, source: Source, columns: Columns) -> Rows:
    if columns is not None and dictionaries.has_two_words_a_line(file, source):
        return dictionaries.read_muse(file, source)
    return read_text(file, source, columns)


# The names are the values of a source's `format` key, which the recipe lists as `Format`.
READERS = {
    "text": Reader(_read_text, [".txt", ".text"], ["encoding", "document"]),
    "leipzig": Reader(read_leipzig, [], ["encoding", "document"]),
    "conllu": Reader(prose(corpora.conllu_sentences), [".conllu"], ["encoding", "document"]),
    "subtitles": Reader(prose(corpora.subtitle_cues), [".srt", ".ass", ".ssa"], ["encoding", "document"]),
    "vtt": Reader(prose(corpora.vtt_cues), [".vtt"], ["encoding", "document"]),
    "wet": Reader(text_only(corpora.read_wet), [".wet"], []),
    "mediawiki": Reader(text_only(wikis.read_mediawiki), [], []),
    "wikiextractor": Reader(text_only(wikis.read_wikiextractor), [], ["encoding"]),
    "docx": Reader(prose(documents.docx_paragraphs), [".docx"], ["document"]),
    "odt": Reader(prose(documents.odt_paragraphs), [".odt"], ["document"]),
    "epub": Reader(prose(documents.epub_paragraphs), [".epub"], ["document"]),
    "html": Reader(prose(documents.html_paragraphs), [".html", ".htm", ".xhtml"], ["encoding", "document"]),
    "pdf": Reader(prose(_pdf_paragraphs), [".pdf"], ["document"]),
    "tmx": Reader(translated(translations.tmx_units), [".tmx"], ["column"]),
    "xliff": Reader(translated(translations.xliff_units), [".xlf", ".xliff", ".sdlxliff"], ["column"]),
    "po": Reader(translated(translations.po_units), [".po"], ["encoding", "column"]),
    "jsonl": Reader(read_json, [".jsonl", ".ndjson"], ["encoding", "column"]),
    "json": Reader(read_json, [".json"], ["encoding", "column", "table"]),
    "csv": Reader(read_delimited, [".csv"], ["encoding", "column", "header", "quoting"]),
    "tsv": Reader(read_delimited, [".tsv", ".tab"], ["encoding", "column", "header", "quoting"]),
    "xlsx": Reader(sheets.read_xlsx, [".xlsx", ".xlsm"], ["column", "header", "table"]),
    "ods": Reader(sheets.read_ods, [".ods"], ["column", "header", "table"]),
    "parquet": Reader(read_parquet, [".parquet"], ["column"]),
    "arrow": Reader(read_arrow, [".arrow", ".feather"], ["column"]),
    "sqlite": Reader(
        read_sqlite, [".db", ".sqlite", ".sqlite3"], ["encoding", "column", "table", "batch_size"]
    ),
    # These are recognised by their content, in `language_formats`.
    "usfm": Reader(_read_bible, [], ["encoding", "document"]),
    "usx": Reader(_read_bible, [], ["encoding", "document"]),
    "osis": Reader(_read_bible, [], ["encoding", "document"]),
    "lift": Reader(dictionary(dictionaries.lift_entries), [], []),
    "flextext": Reader(dictionary(dictionaries.flextext_entries), [], []),
    "toolbox": Reader(dictionary(dictionaries.toolbox_entries), [], ["encoding"]),
    "tei": Reader(dictionary(dictionaries.tei_entries), [], []),
    "kaikki": Reader(dictionary(dictionaries.kaikki_entries), [], ["encoding"]),
    "cldf": Reader(dictionary(dictionaries.cldf_entries), [], ["encoding"]),
}
