"""Word, OpenDocument, EPUB and HTML files: the body's paragraphs, without notes, comments or deleted text."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote
from zipfile import ZipFile

from adapt.corpus.readers.archives import package
from adapt.corpus.readers.common import MAX_DOCUMENT_BYTES, File, marked_encoding, read_whole, too_long
from adapt.recipe import Source

# Word keeps moved text at its old place too, and a text box in a second form for older versions.
_DOCX_LEFT_OUT = (
    './/w:del | .//w:moveFrom | .//w:rt | .//*[local-name() = "Fallback"]'
    ' | .//w:r[w:rPr/w:vanish[not(@w:val = "0" or @w:val = "false")]]'
)
_ODT_LEFT_OUT = (
    ".//text:note | .//office:annotation | .//text:tracked-changes | .//text:number | .//text:ruby-text"
    " | .//svg:title | .//svg:desc"
)
_ODT_PARAGRAPHS = "(.//text:p | .//text:h)"
_HTML_LEFT_OUT = "title script style nav noscript template svg select button iframe rt rp annotation"
_HTML_HIDDEN = '//body//*[@hidden or contains(translate(@style, " ", ""), "display:none")]'
_HTML_BLOCKS = {
    "p", "div", "h1", "h2", "h3", "h4", "h5", "h6", "pre", "hr", "blockquote", "center", "address",
    "section", "article", "main", "header", "footer", "aside", "figure", "figcaption", "details", "summary",
    "ul", "ol", "li", "dl", "dt", "dd", "table", "caption", "tr", "td", "th", "form", "fieldset", "legend",
}  # fmt: skip
_SPACES = re.compile(r"[ \t\r\n\f]+")
# XHTML may close these in their start tag. As HTML, they would swallow the rest of the page.
_SELF_CLOSED = re.compile(r"<(title|script|style|textarea|iframe)\b[^<>]*/>")


def docx_paragraphs(file: File, source: Source) -> Iterator[str]:
    import docx
    from docx.oxml.ns import qn

    with package(file.path) as path:
        body = docx.Document(str(path)).element.body
    for element in body.xpath(_DOCX_LEFT_OUT):
        element.getparent().remove(element)
    for page_break in body.xpath(".//w:br"):
        page_break.attrib.clear()  # Otherwise python-docx would join the words around it.
    # `Paragraph.text` is not used, because it lacks tracked insertions and the text of fields.
    for paragraph in body.xpath(".//w:p"):
        runs = paragraph.iter(qn("w:r"))
        yield "".join(run.text for run in runs if next(run.iterancestors(qn("w:p"))) is paragraph)


def opendocument_body(file: File) -> Any:
    from odfdo import Document

    with package(file.path) as path:
        body: Any = Document(path).body
    if sum(map(int, body.xpath(".//text:s/@text:c"))) > MAX_DOCUMENT_BYTES:  # Runs of spaces.
        raise too_long(str(file.path))
    for element in body.get_elements(_ODT_LEFT_OUT):
        element.delete()
    for link in body.get_elements(".//text:a"):
        link.tag = "text:span"  # odfdo would add its address.
    return body


def odt_paragraphs(file: File, source: Source) -> Iterator[str]:
    body = opendocument_body(file)
    # A line end in the XML is only a space, and some writers wrap it.
    for element in body.get_elements(f'{_ODT_PARAGRAPHS}/descendant-or-self::*[text()[contains(., "\n")]]'):
        element.text = _SPACES.sub(" ", element.text)
        for child in element.children:
            child.tail = _SPACES.sub(" ", child.tail or "")
    for paragraph in body.get_elements(_ODT_PARAGRAPHS):
        own = paragraph
        if paragraph.get_elements(".//draw:*"):  # A frame's or a shape's paragraphs come next.
            own = paragraph.clone
            for drawing in own.get_elements(".//draw:*"):
                drawing.delete()
        yield own.inner_text


def epub_paragraphs(file: File, source: Source) -> Iterator[str]:
    """Yield the paragraphs in reading order. EbookLib, the only maintained EPUB library, is AGPL."""
    from lxml import etree

    with package(file.path) as path, ZipFile(path) as book:
        [contents, *_] = etree.fromstring(book.read("META-INF/container.xml")).xpath("//@full-path")
        listing = etree.fromstring(book.read(contents))
        items = {item.get("id"): item for item in listing.iter("{*}item")}
        for reference in listing.iter("{*}itemref"):
            item = items[reference.get("idref")]
            if "html" in item.get("media-type", "html"):
                name = posixpath.join(posixpath.dirname(contents), unquote(item.get("href")))
                chapter = book.read(posixpath.normpath(name))
                yield from _visible_paragraphs(chapter.decode(marked_encoding(chapter) or "utf-8-sig"))


def html_paragraphs(file: File, source: Source) -> Iterator[str]:
    yield from _visible_paragraphs(read_whole(file.path, source.encoding))


def _visible_paragraphs(markup: str) -> list[str]:
    """Return the visible text. HTML-to-text libraries would add bullets and rewrite no-break spaces."""
    from lxml import etree

    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True)
    page = etree.fromstring(_SELF_CLOSED.sub("", markup).encode(), parser)
    if page is None:
        return []
    if fatal := parser.error_log.filter_from_fatals():  # The parser has given up on the rest.
        raise ValueError(fatal[0].message)
    for element in page.xpath(_HTML_HIDDEN):
        element.tag = "template"
    etree.strip_elements(page, *_HTML_LEFT_OUT.split(), with_tail=False)
    parts = []
    preformatted = 0
    for event, element in etree.iterwalk(page, events=("start", "end")):
        starts = event == "start"
        if element.tag == "pre":
            preformatted += 1 if starts else -1
        text = (element.text if starts else element.tail) or ""
        parts.append("\n\n" if element.tag in _HTML_BLOCKS else "\n" * (starts and element.tag == "br"))
        parts.append(text if preformatted else _SPACES.sub(" ", text))
    return re.sub(" *\n *", "\n", re.sub("  +", " ", "".join(parts))).split("\n\n")
