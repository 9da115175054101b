"""TMX, XLIFF and PO. A unit's sides are named by language code, or else `source` and `target`."""

import re
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from langcodes import Language, tag_is_valid

from adapt.corpus.readers.common import (
    Columns,
    File,
    NoUsableText,
    Rows,
    is_named,
    library_errors,
    read_whole,
    xml_elements,
)
from adapt.corpus.readers.languages import names_language
from adapt.recipe import PairSource, Source

Units = Iterator[tuple[int, dict[str, str]]]
"""The line number of each unit, and its texts by language."""

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# These hold the original document's markup. Other inline elements enclose text.
_NATIVE_CODE = ("{*}bpt", "{*}ept", "{*}it", "{*}ph", "{*}ut")
_EMPTY_CODE = ("{*}x", "{*}lb")
# A code that separates words: a line break, a tab or a paragraph's end, by its type or by its markup.
_BREAK = re.compile(
    r"(^|[\s:-])(lb|pb|tab)(\s|$)|<(br|/p|/div|/li|/td)\b|\\(n|t|line|par|tab)\b", re.IGNORECASE
)
_BREAK_MARK = "\u2029"
# XLIFF's states of a unit that no translator has finished. `needs-` begins several.
_UNFINISHED = ("new", "initial", "needs-")
# In these entries, GNOME's and KDE's translators give their own names.
_CREDITS = {"translator-credits", "translator_credits", "Your names", "Your emails"}
# A menu's shortcut key, as GTK, Qt and LibreOffice mark it at the start of a label.
_MARKED_LABEL = re.compile(r"([_&~])[A-Z][a-z]+(?: |\.*$)")


def read_units(
    units_of: Callable[[File, Source], Units], file: File, source: Source, columns: Columns
) -> Rows:
    """Yield whole units, or the side that `column` names, or else that in the wanted language."""
    wanted: dict[str, bool] = {}
    with library_errors(file.path, file.format.upper()):
        units = units_of(file, source)
        if isinstance(source, PairSource):
            units = _in_our_languages(units, file, source)
        for line, unit in units:
            if columns is not None:
                yield "line", line, unit
                continue
            for code, text in unit.items():
                if code not in wanted:
                    wanted[code] = _is_wanted(code, file, source)
                if wanted[code]:
                    yield "line", line, text
    if wanted and not any(wanted.values()):
        asked = source.column or " or ".join(file.languages)
        cause = f"has no text in {asked}" if asked else "contains several languages"
        raise NoUsableText(f"{file.path} {cause}. Set the source's `column` to one of {list(wanted)}.")


def _in_our_languages(units: Units, file: File, source: PairSource) -> Units:
    """Give each language one column whatever its region, and leave out the other languages."""

    @cache
    def column_of(code: str) -> str | None:
        keys = [str(key) for key in (source.source, source.target) if key]
        if named := [key for key in keys if is_named(code, key)]:
            return named[0]
        tag = code.replace("_", "-")
        if any(map(str.isdecimal, keys)) or not tag_is_valid(tag):
            return code
        language = Language.get(tag, normalize=False)
        column = Language.make(language.language, script=language.script).to_tag()
        is_ours = names_language(column, file.languages) or any(is_named(column, key) for key in keys)
        return column if is_ours or not language.language else None

    others: set[str] = set()
    has_pairs = False
    for line, unit in units:
        ours = {code: column for code in unit if (column := column_of(code))}
        others.update(unit.keys() - ours.keys())
        if len(ours) > 1 or len(ours) == len(unit):
            has_pairs = True
            # A unit that has two varieties of a language keeps both codes, for the user to choose from.
            is_clear = len(set(ours.values())) == len(ours)
            yield line, {ours[code] if is_clear else code: unit[code] for code in ours}
    if others and not has_pairs:
        raise NoUsableText(
            f"{file.path} has translations in {', '.join(sorted(others))}, which is neither `language` nor "
            "`data.pivot`. To read it all the same, give its codes as the source's `source` and `target`."
        )


def _is_wanted(code: str, file: File, source: Source) -> bool:
    if source.column:
        return is_named(code, source.column) or is_named(code.replace("_", "-").split("-")[0], source.column)
    return bool(file.languages) and (code == "target" or names_language(code, file.languages))


def tmx_units(file: File, source: Source) -> Units:
    for unit in xml_elements(file.path, "tu"):
        sides = unit.iterfind("{*}tuv")
        yield (
            unit.sourceline,
            {side.get(_XML_LANG, side.get("lang", "")): _text(side, "seg") for side in sides},
        )


def xliff_units(file: File, source: Source) -> Units:
    """Yield the translated units, which are `trans-unit` elements in XLIFF 1 and `segment` in XLIFF 2."""
    for unit in xml_elements(file.path, "trans-unit", "segment"):
        target = unit.find("{*}target")
        if target is None or target.get("state", unit.get("state", "")).startswith(_UNFINISHED):
            continue
        stated = {key: value for parent in unit.iterancestors() for key, value in parent.items()}
        codes = (
            stated.get("source-language") or stated.get("srcLang"),
            stated.get("target-language") or stated.get("trgLang") or target.get(_XML_LANG),
        )
        yield from _translated(unit.sourceline, codes, _text(unit, "source"), _text(unit, "target"))


def read_catalog(path: Path, encoding: str) -> Any:
    """Return a PO file as polib's `POFile`."""
    import polib

    # Given text in place of a file, polib would end lines at U+2028 too.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        copy.write_text(read_whole(path, encoding), "utf-8")
        try:
            return polib.pofile(str(copy), encoding="utf-8")
        except OSError as error:
            raise ValueError(str(error).replace(f" {copy}", "")) from error


def po_units(file: File, source: Source) -> Units:
    catalog = read_catalog(file.path, source.encoding)
    codes = None, catalog.metadata.get("Language")
    entries = [entry for entry in catalog.translated_entries() if entry.msgid not in _CREDITS]
    labels = filter(None, (_MARKED_LABEL.match(entry.msgid) for entry in entries))
    markers = set(catalog.metadata.get("X-Accelerator-Marker") or (label[1] for label in labels))
    for entry in entries:
        for form, text in (entry.msgstr_plural or {0: entry.msgstr}).items():
            sides = entry.msgid_plural if form else entry.msgid, text
            for marker in sorted(markers):
                sides = _without_shortcut(marker, *sides), _without_shortcut(marker, *sides[::-1])
            yield from _translated(entry.linenum, codes, *sides)


def _without_shortcut(marker: str, text: str, other_side: str) -> str:
    """Remove the mark of a shortcut key, as in `_Open` or `開く(_O)`, but not of a copied `file_name`."""
    if text.count(marker) != 1:
        return text
    mark = re.escape(marker)
    word = re.search(rf"\b\w+{mark}\w+", text)
    if word and word[0] in other_side:
        return text
    return re.sub(rf" ?\({mark}\w\)|{mark}(?=\w)(?!\w+;)", "", text)


def _translated(line: int, codes: tuple[str | None, str | None], original: str, translation: str) -> Units:
    """Yield the unit if it is translated. Tools fill an untranslated unit with a copy of its source."""
    if translation.strip() and translation != original:
        source, target = (None, None) if codes[0] == codes[1] else codes
        yield line, {source or "source": original, target or "target": translation}


def _text(parent: Any, name: str) -> str:
    from lxml import etree

    element = parent.find(f"{{*}}{name}")
    if element is None:
        return ""
    for code in element.iter(*_NATIVE_CODE, *_EMPTY_CODE):
        if _BREAK.search(" ".join([etree.QName(code).localname, *code.attrib.values(), code.text or ""])):
            code.tail = _BREAK_MARK + (code.tail or "")
    etree.strip_elements(element, *_NATIVE_CODE, with_tail=False)
    parts = "".join(element.itertext()).split(_BREAK_MARK)
    return " ".join(filter(None, map(str.strip, parts))) if parts[1:] else parts[0]
