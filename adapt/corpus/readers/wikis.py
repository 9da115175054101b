"""Wikipedia's dumps, and what wikiextractor makes of them. An article is a document."""

import html
import re
from dataclasses import replace
from itertools import chain, groupby

from adapt.corpus.readers.common import File, Rows, join_parts, library_errors, read_lines, xml_elements
from adapt.corpus.readers.json_files import read_json
from adapt.recipe import Source

_MEDIA_AND_CATEGORIES = ("-2", "6", "14")
# A wiki has more names for its files than its dump lists. `[[en:Rain]]` links to another language.
_UNSEEN_LINK = re.compile(r"(?i:.*\.(jpe?g|png|svg|gif|tiff?|webp|og[agv]|webm|pdf))$|[a-z]{2,3}(-[a-z]+)*:")
_NO_PROSE = ("ref", "references", "table", "gallery", "math", "timeline", "imagemap")
_QUOTES_AND_SWITCHES = re.compile(r"'{2,}|__[A-Z]+__")


def read_mediawiki(file: File, source: Source) -> Rows:
    """Yield each article's prose. As in the `wikimedia/wikipedia` dataset, templates are dropped."""
    hidden = {"file", "image", "media", "category"}
    with library_errors(file.path, "a MediaWiki dump"):
        for element in xml_elements(file.path, "namespace", "page"):
            if element.get("key") in _MEDIA_AND_CATEGORIES:
                hidden.add(element.text.casefold())
            elif element.findtext("{*}ns") == "0" and element.find("{*}redirect") is None:
                markup = element.findtext("{*}revision[last()]/{*}text") or ""
                yield "line", element.sourceline, _prose(markup, hidden)


def _prose(markup: str, hidden_namespaces: set[str]) -> str:
    import mwparserfromhell

    # Unbalanced quotes for bold and italics would keep the parser from seeing the markup around them.
    code = mwparserfromhell.parse(markup, skip_style_tags=True)
    # Emptied in place, since removing a node searches the whole article for it.
    for link in code.filter_wikilinks():
        title = str(link.title).strip()
        namespace, colon, _ = title.partition(":")
        if (colon and namespace.strip().casefold() in hidden_namespaces) or _UNSEEN_LINK.match(title):
            link.title, link.text = "", None
    for tag in code.filter_tags():
        name = str(tag.tag).lower()
        if name in _NO_PROSE or name == "br":
            tag.contents = "\n" if name == "br" else ""
    lines = _QUOTES_AND_SWITCHES.sub("", code.strip_code()).split("\n")
    return "\n".join(filter(None, map(str.strip, lines)))


def read_wikiextractor(file: File, source: Source) -> Rows:
    """Read JSON Lines, or `<doc>` elements, which start with the title and are not valid XML together."""
    if next(filter(str.strip, read_lines(file.path, source.encoding)), "").lstrip().startswith("<"):
        rows = _doc_elements(file, source)
    else:
        rows = read_json(replace(file, format="jsonl"), source, None)
    return (
        (unit, number, html.unescape(text) if isinstance(text, str) else text) for unit, number, text in rows
    )


def _doc_elements(file: File, source: Source) -> Rows:
    numbered = (line for line in enumerate(read_lines(file.path, source.encoding), 1) if line[1].strip())
    tag = ""
    for is_tag, group in groupby(numbered, lambda line: line[1].startswith(("<doc id=", "</doc>"))):
        lines = iter(group)
        if is_tag:
            *_, (_, tag) = lines
            continue
        number, first = next(lines)
        is_title = f'title="{html.unescape(first.strip())}"' in html.unescape(tag)
        article = chain([] if is_title else [first], (line for _, line in lines))
        yield "line", number, join_parts(article, f"{file.path}, line {number}")
