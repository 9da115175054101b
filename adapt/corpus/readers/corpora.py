"""Readers for subtitles, treebanks and Common Crawl's WET files."""

import html
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from adapt.corpus.readers.common import (
    MAX_DOCUMENT_BYTES,
    BadRow,
    File,
    Notice,
    Rows,
    decompressed,
    library_errors,
    read_whole,
    too_long,
)
from adapt.corpus.readers.plain_text import read_blocks
from adapt.recipe import Source


def subtitle_cues(file: File, source: Source) -> Iterator[str]:
    import pysubs2

    text = read_whole(file.path, source.encoding)
    if text.strip():
        cues = pysubs2.SSAFile.from_string(text)
        yield from (_unwrapped(cue.plaintext) for cue in cues if cue.is_text)


def vtt_cues(file: File, source: Source) -> Iterator[str | Notice]:
    """Yield the cues with webvtt-py, since pysubs2 reads WebVTT's notes and cue names as speech."""
    import webvtt

    text = read_whole(file.path, source.encoding).strip()
    if not text:
        return
    cues = [html.unescape(cue.text).strip() for cue in webvtt.from_string(text).captions]
    skipped = text.count(" --> ") - len(cues)
    if skipped > 0:
        yield Notice(f"cues skipped because their times are not in WebVTT format: {skipped:,}")
    if "><c>" in text:  # YouTube's captions time each word, and scroll: a cue repeats the line before it.
        cues = [line for line, _ in groupby(line for cue in cues for line in cue.split("\n"))]
    yield from map(_unwrapped, cues)


def _unwrapped(cue: str) -> str:
    """Join a cue's lines, which were broken only to fit the screen."""
    return " ".join(filter(None, map(str.strip, cue.split("\n"))))


def conllu_sentences(file: File, source: Source) -> Iterator[str]:
    import conllu

    for _, _, block in read_blocks(file, source.encoding, "paragraph"):
        for sentence in conllu.parse(block):
            yield sentence.metadata.get("text") or "".join(_written_words(sentence))


def _written_words(tokens: Any) -> Iterator[str]:
    """Yield the words as written: a token such as `1-2 del` replaces its parts, and `1.1` is skipped."""
    covered = 0
    for token in tokens:
        first, kind, last = token["id"] if isinstance(token["id"], tuple) else (token["id"], "-", token["id"])
        if kind == "-" and first > covered:
            covered = last
            yield token["form"] + ("" if (token.get("misc") or {}).get("SpaceAfter") == "No" else " ")


def read_wet(file: File, source: Source) -> Rows:
    from warcio import ArchiveIterator

    with library_errors(file.path, "WET"), decompressed(file.path) as stream:
        for number, record in enumerate(ArchiveIterator(stream), 1):
            if record.rec_type == "response":
                raise ValueError(
                    "it is a WARC file of raw pages. Extract their text to JSON Lines with a tool such as "
                    "datatrove, and give that file instead"
                )
            if record.rec_type != "conversion":
                continue
            if record.length > MAX_DOCUMENT_BYTES:
                raise too_long(f"{file.path}, record {number}")
            page = record.content_stream().read()
            if len(page) < record.length:
                raise EOFError(f"record {number} is incomplete")
            try:
                yield "record", number, page.decode()
            except UnicodeDecodeError:
                yield "record", number, BadRow("not UTF-8")
