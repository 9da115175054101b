"""Recognise Bibles and dictionaries by their content, since their suffixes say little.

A `.sfm` file may be either, and both are often saved as `.txt` or `.xml`.
"""

import re
from itertools import islice
from pathlib import Path

from adapt.corpus.readers.common import plain_suffix, read_lines
from adapt.errors import AdaptError

_PROLOG = r"(?:<\?[^>]*>\s*|<!--.*?-->\s*|<!DOCTYPE[^>\[]*(?:\[.*?\]\s*)?>\s*)*+"
_SIGNATURES = {
    "toolbox": r"(?i)(?=\\)(?:.*\n)?\\lx\s",
    "usfm": r"(?i)(?:\\[^\n]*\n\s*)*?\\id\s+\w{3}\b(?!.*\n\\tx\s)",
    "usx": _PROLOG + r"<usx\b",
    "osis": _PROLOG + r"<(?:\w+:)?osis\b",
    "lift": _PROLOG + r"<lift\b",
    "flextext": _PROLOG + r"<document\b[^>]*>\s*<interlinear-text\b",
    "tei": _PROLOG + r"<TEI\b.*(?:<entry\b|(?i:freedict))",
    "kaikki": r'(?=.*"lang_code":)(?=.*"word":).*"senses":',
    "cldf": r'\{.*"dc:conformsTo":\s*"http://cldf\.clld\.org/',
}
# The format to assume if the content shows none, so that its reader can say what is wrong.
_BY_SUFFIX = {
    ".usfm": "usfm",
    ".sfm": "usfm",
    ".ptx": "usfm",
    ".usx": "usx",
    ".osis": "osis",
    ".lift": "lift",
    ".flextext": "flextext",
    ".tei": "tei",
}
# In a folder, a file with another suffix may be a backup, such as Paratext's `.BAK`.
_GENERAL_SUFFIXES = ("", ".txt", ".text", ".xml", ".html", ".json", ".jsonl", ".csv", ".tsv", ".db")
# Markup, JSON, or a comment above JSON. A file that starts otherwise is not read further.
_FIRST_CHARACTERS = "\\<{[/`"
_HEAD_LINES, _HEAD_CHARACTERS = 200, 300_000


def language_format(path: Path, encoding: str, *, is_named: bool) -> str | None:
    """Return the format of a Bible or a dictionary. `is_named` says that the user chose this very file."""
    suffix = plain_suffix(path)
    if not (is_named or suffix in _BY_SUFFIX or suffix in _GENERAL_SUFFIXES):
        return None
    head = ""
    try:
        for line in islice(read_lines(path, encoding, pieces_of=_HEAD_CHARACTERS), _HEAD_LINES):
            head = (head + line).lstrip()
            if len(head) > _HEAD_CHARACTERS or head[:1] not in _FIRST_CHARACTERS:
                break
    except AdaptError:
        return _BY_SUFFIX.get(suffix)
    found = (name for name, signature in _SIGNATURES.items() if re.match(signature, head, re.DOTALL))
    return next(found, _BY_SUFFIX.get(suffix))


def is_reference_list(path: Path) -> bool:
    """Return whether this is the list of references that comes with Bibles in eBible's format."""
    return path.name.lower().startswith("vref.") and plain_suffix(path) == ".txt"
