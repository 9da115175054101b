"""TMX, XLIFF and PO. A unit's sides are named by language code, or else `source` and `target`."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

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
from adapt.recipe import Source

Units = Iterator[tuple[int, dict[str, str]]]
"""The line number of each unit, and its texts by language."""

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# These hold the original document's markup. Other inline elements enclose text.
_NATIVE_CODE = ("{*}bpt", "{*}ept", "{*}it", "{*}ph", "{*}ut")


def read_units(
    units_of: Callable[[File, Source], Units], file: File, source: Source, columns: Columns
) -> Rows:
    """Yield whole units, or the side that `column` names, or else that in the wanted language."""
    wanted: dict[str, bool] = {}
    with library_errors(file.path, file.format.upper()):
        for line, unit in units_of(file, source):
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
        if target is None or target.get("state") in ("new", "needs-translation"):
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
    for entry in catalog.translated_entries():
        for form, text in (entry.msgstr_plural or {0: entry.msgstr}).items():
            yield from _translated(entry.linenum, codes, entry.msgid_plural if form else entry.msgid, text)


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
    etree.strip_elements(element, *_NATIVE_CODE, with_tail=False)
    return "".join(element.itertext())
