"""Detect a file's format from its content, when its suffix says only that it is text or XML."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from adapt.corpus.readers.common import NoUsableText, decompressed, plain_suffix, read_lines
from adapt.errors import AdaptError

NUMBERED = re.compile(r"^ *\d+\t", re.MULTILINE)
_PROLOG = r"(?:<\?[^>]*>\s*|<!--.*?-->\s*|<!(?i:doctype)[^>]*>\s*)*+"
# How each format's files start.
_SIGNATURES = {
    "mediawiki": _PROLOG + r"<mediawiki\b",
    "tmx": _PROLOG + r"<tmx\b",
    "xliff": _PROLOG + r"<xliff\b",
    "html": rf"(?i:(?=<!doctype html|{_PROLOG}<html\b){_PROLOG}(<html[^>]*>\s*)?+<)",
    "wikiextractor": r'<doc id="[^"]*" (url|title)=[^\n]*\n++(?!<p\b)',
    "vtt": r"WEBVTT\b",
    "subtitles": r"\d+ *\n[\d:,.]{8,} --> |\[Script Info\]",
    "wet": r"WARC/1\.\d\n",
    "conllu": r"(#[^\n]*\n)*+1(-\d)?(\t[^\t\n]+){9}\n",
    "po": r'(#[^\n]*\n|\n)*+(msgctxt|msgid) "',
}
_WIKIEXTRACTOR_NAME = re.compile(r"wiki_\d+(\.(gz|zst|bz2|xz))?")
# This does not match words in double angle brackets, which people type for « and ».
_TAG = r"(?<!<)</?[A-Za-z][\w:.-]*(?:\s[^<>=]*=[^<>]*|\s*/?)>"
# What markup looks like within a line, what its lines look like, and what only its files start with.
_MARKUP = {
    "XML or HTML tags": (_TAG, rf"(?:{_TAG}\s*)+$|{_TAG}.*</[^<>]+>$", rf"(?=<\?xml){_PROLOG}<"),
    "backslash commands, as in RTF, LaTeX or USFM": (
        r"\\[a-z]+-?\d*",
        r"\{?\\[a-z*]",
        r"\{\\rtf|\\documentclass|\\id [^\n]*\s+\\",
    ),
    "wiki markup": (r"\{\{[^{}]*\}\}|\[\[[^\[\]]*\]\]", r"\{[{|]|\|[-}]|\[\[", None),
    "time codes": (r"\d+:\d\d:\d\d[.,]\d+", r"\[\d\d:\d\d[.:\]]|\{\d+\}\{\d+\}", None),
}
_HEAD_LINES, _HEAD_CHARACTERS = 100, 1000
# Subtitles have a time code in one line of three or four.
_TIMED = re.compile(r"^\d+:\d\d:\d\d[.,]\d+ *(,|-->) *\d+:", re.MULTILINE)


def recognise(path: Path, encoding: str) -> str | None:
    """Return the format that the file starts like. One that cannot be read is left to its reader."""
    try:
        with decompressed(path) as stream:
            if stream.read(5) == b"%PDF-":
                return "pdf"
        head = _head(path, encoding)
    except AdaptError:
        return None
    if _WIKIEXTRACTOR_NAME.fullmatch(path.name) and re.search(r"^\{", head, re.MULTILINE):
        return "wikiextractor"
    for name, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return name
    lines = _lines(head)
    sentences = sum(bool(NUMBERED.match(line)) and line.count("\t") == 1 for line in lines)
    return "leipzig" if sentences > max(0.8 * len(lines), 1) and NUMBERED.match(head) else None


def is_named_for_its_language(path: Path) -> bool:
    """Detect a suffix that is a language code, as in Rarámuri's `train.tar`, by the lack of zero bytes."""
    if plain_suffix(path) in (".tar", ".rar", ".mo", ".ppt"):
        with suppress(AdaptError), decompressed(path) as stream:
            return b"\0" not in stream.read(512)
    return False


def refuse_markup(path: Path, encoding: str) -> None:
    if kind := _markup_in(_head(path, encoding), plain_suffix(path)):
        raise NoUsableText(
            f"{path} is mostly {kind}, and the model would be trained on that markup. Save only its text as "
            "plain text, "
            "or set `format: text` if the model should learn the markup too."
        )


def _markup_in(head: str, suffix: str) -> str | None:
    lines = [line.strip() for line in _lines(head)]
    if suffix == ".xml" and head.startswith("<"):
        return "XML or HTML tags"
    if len(_TIMED.findall(head)) > len(lines) / 5:
        return "time codes"
    for kind, (within, whole_line, file_start) in _MARKUP.items():
        marked = sum(len(found[0]) for found in re.finditer(within, head))
        marked_lines = sum(bool(re.match(whole_line, line)) for line in lines)
        starts_like_markup = file_start and re.match(file_start, head, re.DOTALL)
        if starts_like_markup or marked > len(head) / 2 or marked_lines > len(lines) / 2:
            return kind
    return None


def _head(path: Path, encoding: str) -> str:
    return "".join(islice(read_lines(path, encoding, pieces_of=_HEAD_CHARACTERS), _HEAD_LINES)).lstrip()


def _lines(head: str) -> list[str]:
    return [line.rstrip() for line in head.split("\n") if line.strip()]
