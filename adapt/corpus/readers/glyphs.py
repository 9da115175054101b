"""Extract the glyphs of each PDF page with pdfminer, in drawing order, with their text and position.

A shaped script is drawn in a different order than it is written, and only a PDF's `ActualText` says what was
written. pdfminer's own text extraction ignores that, as pypdf's does.
"""

import logging
import math
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pdfminer.pdfdevice import PDFTextDevice
from pdfminer.pdfdocument import PDFDocument
from pdfminer.pdfexceptions import PDFObjectNotFound
from pdfminer.pdffont import PDFUnicodeNotDefined
from pdfminer.pdfinterp import PDFPageInterpreter, PDFResourceManager
from pdfminer.pdfpage import PDFPage
from pdfminer.pdfparser import PDFParser
from pdfminer.pdftypes import PDFStream
from pdfminer.psparser import LIT
from pdfminer.utils import decode_text

from adapt.corpus.readers.common import MAX_DOCUMENT_BYTES, unpacked
from adapt.errors import AdaptError

# A large newspaper page has about 30,000.
MAX_PAGE_GLYPHS = 200_000
# pdfminer warns about every unusual colour and font box.
logging.getLogger("pdfminer").setLevel(logging.ERROR)


@dataclass
class Span:
    """A glyph, a letter with its marks, or a line."""

    text: str
    left: float
    right: float
    baseline: float
    """Counted downwards."""
    size: float
    font: object


def glyphs_by_page(path: Path) -> Iterator[list[Span]]:
    with unpacked(path) as plain, plain.open("rb") as file:
        # pdfminer would silently return only some pages of an incomplete download.
        file.seek(max(plain.stat().st_size - 4096, 0))
        if b"%%EOF" not in file.read():
            raise EOFError("the end of the file is missing")
        document = PDFDocument(PDFParser(file))
        _check_stream_sizes(document, path)
        resources = PDFResourceManager()
        for number, page in enumerate(PDFPage.create_pages(document), 1):
            recorder = _Recorder(resources, f"{path}, page {number}")
            PDFPageInterpreter(resources, recorder).process_page(page)
            yield recorder.glyphs


def _check_stream_sizes(document: PDFDocument, path: Path) -> None:
    """Check the size of each stream, since pdfminer unpacks all of them but pictures into memory."""
    for table in document.xrefs:
        for number in table.get_objids():
            with suppress(zlib.error, KeyError, PDFObjectNotFound):
                is_within_stream = table.get_pos(number)[0]  # Getting it would unpack that stream.
                stream = None if is_within_stream else document.getobj(number)
                if not isinstance(stream, PDFStream) or stream.get("Subtype") is LIT("Image"):
                    continue
                start = zlib.decompressobj().decompress(stream.rawdata or b"", MAX_DOCUMENT_BYTES)
                if len(start) == MAX_DOCUMENT_BYTES:
                    raise _too_large(f"{path}: a page or font unpacks to over {len(start) // 10**6} MB")


def _too_large(cause: str) -> AdaptError:
    return AdaptError(f"{cause}. Use the document that the PDF was made from.")


@dataclass
class _Section:
    is_artifact: bool
    """Whether the section is not part of the content, such as a running head."""
    actual_text: str | None


class _Recorder(PDFTextDevice):
    def __init__(self, resources: PDFResourceManager, place: str) -> None:
        super().__init__(resources)
        self.place = place
        self.glyphs: list[Span] = []
        self.sections: list[_Section] = []

    def begin_tag(self, tag: Any, props: Any = None) -> None:
        text = props.get("ActualText") if isinstance(props, dict) else None
        self.sections.append(_Section(tag is LIT("Artifact"), decode_text(text) if text else None))

    def end_tag(self) -> None:
        del self.sections[-1:]

    def render_char(
        self, matrix: Any, font: Any, font_size: float, scaling: float, rise: float, code: int, *_: object
    ) -> float:
        advance = font.char_width(code) * font_size * scaling
        if not any(section.is_artifact for section in self.sections):
            a, _b, c, d, x, y = matrix
            size = abs(font_size) * math.hypot(c, d)
            self.glyphs.append(Span(self._text(font, code), x, x + a * advance, -y, size, font))
        if len(self.glyphs) > MAX_PAGE_GLYPHS:
            raise _too_large(f"{self.place}: the page is over the limit of {MAX_PAGE_GLYPHS:,} letters")
        return advance

    def _text(self, font: Any, code: int) -> str:
        """Return a glyph's text. The first glyph of an `ActualText` gets all of it, and the others none."""
        for section in self.sections:
            if section.actual_text is not None:
                text, section.actual_text = section.actual_text, ""
                return text
        try:
            return font.to_unichr(code)
        except PDFUnicodeNotDefined:
            return "\ufffd"
