"""Plain text, with a document per line, paragraph or file."""

from itertools import chain

from adapt.corpus.paths import File
from adapt.corpus.readers.json_files import parse_line
from adapt.corpus.readers.rows import MAX_DOCUMENT_BYTES, Landmarks, Rows, is_named, too_long
from adapt.corpus.readers.streams import read_lines
from adapt.errors import AdaptError
from adapt.recipe.data import Source


def read_text(file: File, source: Source, landmarks: Landmarks) -> Rows:
    if landmarks is not None:
        raise AdaptError(f"{file.path} is plain text, which has no columns. Give a table, or set `format`.")
    lines = read_lines(file.path, source.encoding)
    first = next(lines, "")
    if source.format is None:
        _refuse_disguised_table(file, first)
    numbered = enumerate(chain([first], lines), 1)
    if source.document == "line":
        yield from (("line", number, line) for number, line in numbered if line and not line.isspace())
        return
    gathered: list[str] = []
    start = length = 0
    for number, line in numbered:
        if line.strip() or (gathered and source.document == "file"):
            if not gathered:
                start, length = number, 0
            gathered.append(line)
            length += len(line)
            if length > MAX_DOCUMENT_BYTES + 1:
                raise too_long(f"{file.path}, line {start}")
        elif gathered:
            yield "line", start, "".join(gathered)
            gathered = []
    if gathered:
        yield "line", start, "".join(gathered)


def _refuse_disguised_table(file: File, first: str) -> None:
    """Spreadsheets export tables as .txt, and wikiextractor gives its JSON Lines no suffix."""
    if first.startswith("{") and isinstance(parse_line(first), dict):
        likely = "jsonl"
    elif "\t" in first and any(is_named(cell.strip('"\n'), None) for cell in first.split("\t")):
        likely = "tsv"
    else:
        return
    raise AdaptError(
        f"{file.path} looks like {likely.upper()}, though its name says plain text. "
        f"Give the source `format: {likely}`, or `format: text` to take it as it is."
    )
