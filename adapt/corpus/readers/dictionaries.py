"""Dictionaries and interlinear texts, read as tables with a column for each language.

Each form of a word gives a row with all its meanings, and each example sentence a row with its translations.
A column is named by its language's code where the file gives one.
"""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from adapt.corpus.readers.common import (
    BadRow,
    Columns,
    File,
    NoUsableText,
    Rows,
    library_errors,
    read_lines,
    read_whole,
    xml_elements,
)
from adapt.corpus.readers.json_files import read_json
from adapt.corpus.readers.languages import names_language
from adapt.errors import AdaptError
from adapt.recipe import Source

IS_EXAMPLE = "is_example"
"""The field of a row that tells an example sentence from a word. Rows of other formats lack it."""

Text = tuple[str, str]
"""A language, and a text in it."""

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_AFFIX = re.compile(r"(?i)\b(?:(?:pre|suf|in|inter|circum|af)fix|suff?|pref|sfx|pfx)\b")
# As in `PL`, `3sg` and `$loc`, by the Leipzig Glossing Rules and their common variants.
_GRAMMAR_LABEL = re.compile(r"[A-Z\d/>+]{2,}|[123](?:[sdp]|sg|du|pl)?|\$.*|\*+|\?+")
# Dictionaria's dictionaries set names of species in italics with LaTeX.
_LATEX_STYLE = re.compile(r"\\(?:emph|text(?:it|bf|sc))\{([^{}]*)\}")
_LANGUAGES_IN_NAME = re.compile(r"([a-z]{2,3})-([a-z]{2,3})\b")


@dataclass
class Entry:
    line: int
    forms: list[Text]
    """The headword with its inflected forms and variants, or one sentence."""
    meanings: list[Text]
    is_example: bool = False


Entries = Iterator[Entry | tuple[int, BadRow]]


def read_entries(
    entries_of: Callable[[File, Source], Entries], file: File, source: Source, columns: Columns
) -> Rows:
    """Yield the rows or, as target text, only the example sentences."""
    is_empty = True
    with library_errors(file.path, file.format.upper()):
        for entry in entries_of(file, source):
            if not isinstance(entry, Entry):
                yield "line", *entry
                continue
            for row in _rows(entry) if columns is not None else _sentences(entry, file):
                is_empty = False
                yield "line", entry.line, row
    if is_empty:
        wanted = "entries with a meaning" if columns is not None else "example sentences"
        raise NoUsableText(
            f"{file.path} has no {wanted} in the recipe's languages. Check `language`, and that the file is "
            "a dictionary and is listed in `data.dictionary`."
        )


def _rows(entry: Entry) -> Iterator[dict[str, object]]:
    meanings = defaultdict(list)
    for language, text in _tidy(entry.meanings):
        # A definition in square brackets describes the word's grammar.
        if entry.is_example or not re.fullmatch(r"\[.*\]", text):
            meanings[language].append(text)
    for language, form in _tidy(entry.forms) if meanings else ():
        yield {
            **meanings,
            language: form if entry.is_example else form.strip("-=*"),
            IS_EXAMPLE: entry.is_example,
        }


def _sentences(entry: Entry, file: File) -> list[str]:
    texts = _tidy(entry.forms + entry.meanings) if entry.is_example else []
    return [text for language, text in texts if _is_own(language, file.languages)][:1]


def _is_own(code: str, languages: Sequence[str]) -> bool:
    """FLEx gives a language a private code such as `qaa-x-name` if its user does not choose one."""
    return code.startswith("qaa") or names_language(code, languages)


def _tidy(texts: Iterable[Text]) -> list[Text]:
    plain = ((language, _LATEX_STYLE.sub(r"\1", text or "")) for language, text in texts)
    spaced = ((language, re.sub(r"[ \t\r\n]+", " ", text).strip()) for language, text in plain)
    return list(dict.fromkeys((language, text) for language, text in spaced if text))


def _glosses(texts: Iterable[Text]) -> list[Text]:
    """Turn linguists' glosses into plain words: `go.out-PST` becomes `go out`, and `ERG` nothing."""
    glosses = []
    for language, text in texts:
        for gloss in text.split(";"):
            words = (word for word in re.split(r"[\s._=:]+|-(?=[A-Z\d$])|(?<=[A-Z\d])-", gloss))
            glosses.append((language, " ".join(word for word in words if not _GRAMMAR_LABEL.fullmatch(word))))
    return glosses


def _vernacular(file: File) -> str:
    """Return the name for a column of headwords whose language the file does not state."""
    return file.languages[-1] if file.languages else "qaa"


def _languages_in_name(file: File, default: tuple[str, str]) -> tuple[str, str]:
    """FreeDict and MUSE name a file for its two languages, as in `swh-eng.tei`."""
    found = _LANGUAGES_IN_NAME.match(file.path.name.lower())
    if found and any(names_language(code, file.languages) for code in found.groups()):
        return found[1], found[2]
    return default


def lift_entries(file: File, source: Source) -> Entries:
    def texts(element: Any, path: str) -> list[Text]:
        return [(form.get("lang", ""), form.xpath("string(text)")) for form in element.xpath(path)]

    meanings_by_id: dict[str, list[Text]] = {}
    variants: list[tuple[Entry, str]] = []
    for element in xml_elements(file.path, "entry"):
        if element.get("dateDeleted"):
            continue
        for example in element.iter("example"):
            yield Entry(example.sourceline, texts(example, "form"), texts(example, "translation/form"), True)
        if _AFFIX.search(element.xpath("string(trait[@name='morph-type']/@value)")):
            continue
        entry = Entry(element.sourceline, texts(element, "lexical-unit/form|citation/form|variant/form"), [])
        for sense in element.iter("sense", "subsense"):
            meanings = _glosses(texts(sense, "gloss")) + texts(sense, "definition/form")
            meanings_by_id[sense.get("id")] = meanings
            entry.meanings += meanings
        meanings_by_id[element.get("id")] = entry.meanings
        # FLEx writes a variant or an irregular form as an entry that refers to the main one.
        variants += [(entry, main) for main in element.xpath("relation[trait/@name='variant-type']/@ref")]
        yield entry
    yield from (replace(entry, meanings=meanings_by_id.get(main, [])) for entry, main in variants)


def flextext_entries(file: File, source: Source) -> Entries:
    def items(element: Any, kind: str) -> list[Text]:
        return [(item.get("lang", ""), item.text or "") for item in element.iterfind(f"item[@type='{kind}']")]

    for phrase in xml_elements(file.path, "phrase"):
        words = phrase.findall("words/word")
        tokens = [token for word in words for token in (items(word, "txt") or items(word, "punct"))[:1]]
        # Unless the export has the sentence as it was typed, it has punctuation marks as separate words.
        joined = " ".join(text for _, text in tokens)
        joined = re.sub(r" (?=[.,;:!?)\]”»।،؟])|(?<=[(\[“«¿¡]) ", "", joined)
        joined = re.sub(r'" (.*?) ?"', r'"\1"', joined)
        sentences = items(phrase, "txt") or [(language, joined) for language, _ in tokens[:1]]
        yield Entry(phrase.sourceline, sentences, items(phrase, "gls"), True)
        for word in words:
            yield Entry(word.sourceline, items(word, "txt"), _glosses(items(word, "gls")))
            for morph in word.iterfind("morphemes/morph"):
                if morph.get("type") in ("root", "stem"):
                    yield Entry(morph.sourceline, items(morph, "cf"), _glosses(items(morph, "gls")))


# The markers of the Multi-Dictionary Formatter. The last letter of a meaning's marker is its language.
_TOOLBOX_LANGUAGES = {"e": "en", "n": "national", "r": "regional"}
_TOOLBOX_FORM = re.compile(r"lc|va|a|sg|pl|pdv|[1-4][sdpie]")
_TOOLBOX_STYLE = re.compile(r"\|\w+\{([^{}]*)\}|\b(?:f[vensrl]|u[cl]|sc):|\|[bir]")


def toolbox_entries(file: File, source: Source) -> Entries:
    language = _vernacular(file)
    entries: list[Entry] = []
    word = example = Entry(0, [], [])
    for line, marker, text in _toolbox_fields(read_whole(file.path, source.encoding)):
        meaning = _TOOLBOX_LANGUAGES.get(marker[1:])
        if marker in ("lx", "se"):
            word = Entry(line, [(language, text)], [])
            example = Entry(line, [], [])
            entries.append(word)
        elif marker == "xv":
            example = Entry(line, [(language, text)], [], True)
            entries.append(example)
        elif marker == "ps" and _AFFIX.search(text):
            word.forms.clear()
        elif word.forms and _TOOLBOX_FORM.fullmatch(marker):
            word.forms += [(language, form) for form in re.split("[;,]", text)]
        elif meaning and marker[0] == "x":
            example.meanings.append((meaning, text))
        elif meaning and marker[0] in "gr":
            word.meanings += _glosses([(meaning, text)])
        elif meaning and marker[0] == "d":
            word.meanings.append((meaning, text))
    return iter(entries)


def _toolbox_fields(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield each field's line, marker and text. A field goes on until a line starts with a backslash."""
    line = 0
    for field in re.split(r"\n[ \t]*\\", f"\n{text}"):
        marker, *value = field.split(maxsplit=1) or [""]
        yield line, marker.lower(), _TOOLBOX_STYLE.sub(r"\1", "".join(value))
        line += field.count("\n") + 1


def tei_entries(file: File, source: Source) -> Entries:
    """Read FreeDict's TEI, in which a meaning is a `def`, or a `cit` of type `trans`."""
    from lxml import etree

    def texts(language: str, parent: Any, *paths: str) -> list[Text]:
        return [(language, "".join(each.itertext())) for path in paths for each in parent.iterfind(path)]

    own, other = _languages_in_name(file, ("", ""))
    translations = ("{*}cit[@type='trans']/{*}quote", "{*}cit[@type='translation']/{*}quote")
    for element in xml_elements(file.path, "entry"):
        if not own:
            stated = element.find("{*}form[@" + _XML_LANG + "]")
            own, other = "headword" if stated is None else stated.get(_XML_LANG), "translation"
        etree.strip_elements(element, "{*}note", "{*}usg", "{*}gramGrp", with_tail=False)
        for example in element.iterfind(".//{*}cit[@type='example']"):
            sentences = texts(own, example, "{*}quote")
            yield Entry(example.sourceline, sentences, texts(other, example, *translations), True)
        forms = texts(own, element, "{*}form//{*}orth", "{*}xr[@type='plural-form']/{*}ref")
        meanings = []
        for sense in element.iter("{*}entry", "{*}sense"):
            # Beside a translation, a definition may be in the headword's own language.
            meanings += texts(other, sense, *translations, "{*}trans/{*}tr")
        yield Entry(element.sourceline, forms, meanings or texts(other, element, ".//{*}def"))


# With these tags, an item of kaikki's `forms` describes the table of forms, or is in another script.
_NOT_FORMS = {"table-tags", "inflection-template", "class", "romanization", "auxiliary", "classifier"}
_CROSS_REFERENCE = re.compile(r"(?i)(?:synonym|[\w -]* (?:form|spelling)) of ")


def kaikki_entries(file: File, source: Source) -> Entries:
    """Read wiktextract's records. A gloss is in the language of the Wiktionary that it comes from."""
    is_wanted: dict[tuple[str, str], bool] = {}
    for _, line, record in read_json(replace(file, format="jsonl"), source, ()):
        if isinstance(record, BadRow):
            yield line, record
        if not isinstance(record, dict) or "word" not in record:
            continue
        key = language, name = record.get("lang_code", ""), record.get("lang", "")
        if key not in is_wanted:
            # The English Wiktionary explains English words in English, which translates nothing.
            is_wanted[key] = names_language(language, file.languages) and name != "English"
        if not is_wanted[key]:
            continue
        meanings = []
        for sense in record.get("senses", ()):
            for example in sense.get("examples", ()):
                translation = example.get("translation") or example.get("english", "")
                yield Entry(line, [(language, example.get("text", ""))], [("gloss", translation)], True)
            # The last gloss is the sense's own, after those of the senses that it belongs to.
            for gloss in sense.get("glosses", [])[-1:]:
                if not ({"form_of", "alt_of"} & sense.keys() or _CROSS_REFERENCE.match(gloss)):
                    meanings.append(("gloss", gloss))
        forms = [record["word"]]
        for form in record.get("forms", ()):
            text = form.get("form", "")
            # A form with more words than the headword has an auxiliary verb or a remark.
            if _NOT_FORMS.isdisjoint(form.get("tags", ())) and text.count(" ") <= forms[0].count(" "):
                forms.append(text)
        if not _AFFIX.search(record.get("pos", "")):
            yield Entry(line, [(language, form) for form in forms if form.strip("-")], meanings)


def has_two_words_a_line(file: File, source: Source) -> bool:
    head = list(islice(filter(str.strip, read_lines(file.path, source.encoding)), 200))
    return (
        bool(head) and "\t" not in head[0] and sum(len(line.split()) == 2 for line in head) >= 0.8 * len(head)
    )


def read_muse(file: File, source: Source) -> Rows:
    """Read a word, a space and its translation on each line, as in the MUSE dictionaries."""
    columns = _languages_in_name(file, ("1", "2"))
    for number, line in enumerate(read_lines(file.path, source.encoding), 1):
        words = line.split()
        if len(words) == 2:
            yield "line", number, dict(zip(columns, words, strict=True))
        elif words:
            yield "line", number, BadRow("not two words. For phrases, put a tab between the languages")


@dataclass(frozen=True)
class _CldfTable:
    path: Path
    delimiter: str
    terms: dict[str, str]
    """The CLDF term for each column that has one."""


_CLDF_FORM = re.compile(r"(?i)variant|singular|dual|plural|citation.form")


def _cldf_tables(metadata: Path) -> dict[str, _CldfTable]:
    """Return the tables of a CLDF dataset by their kind, such as `EntryTable`."""
    tables = {}
    with library_errors(metadata, "CLDF"):
        dataset = json.loads(read_whole(metadata, "utf-8"))
        for table in dataset["tables"]:
            columns = (column for column in table["tableSchema"]["columns"] if "propertyUrl" in column)
            terms = {column["name"]: column["propertyUrl"].rpartition("#")[2] for column in columns}
            dialect = table.get("dialect") or dataset.get("dialect") or {}
            path = metadata.with_name(Path(table["url"]).name)
            kind = table.get("dc:conformsTo", path.name).rpartition("#")[2]
            tables[kind] = _CldfTable(path, dialect.get("delimiter", ","), terms)
    return tables


def cldf_files(metadata: Path) -> tuple[Path, ...]:
    return tuple(table.path for table in _cldf_tables(metadata).values() if table.path.exists())


def cldf_entries(file: File, source: Source) -> Entries:
    """Read a CLDF dictionary or word list. The line of an entry is its row in its table."""
    tables = _cldf_tables(file.path)

    def rows(kind: str) -> Iterator[tuple[int, dict[str, str]]]:
        if table := tables.get(kind):
            lines = read_lines(table.path, source.encoding)
            reader = csv.DictReader(lines, delimiter=table.delimiter, restval="")
            if missing := [name for name in table.terms if name not in (reader.fieldnames or ())]:
                raise AdaptError(
                    f"{table.path} has no column {missing[0]!r}, which {file.path.name} describes. Use the "
                    "dataset's files as they were published."
                )
            for line, row in enumerate(reader, 2):
                yield line, {table.terms.get(name, name): cell for name, cell in row.items() if name}

    languages = {row["id"]: row.get("iso639P3code") for _, row in rows("LanguageTable")}

    def language_of(row: dict[str, str]) -> str:
        key = row.get("languageReference", "")
        return languages.get(key) or (key if len(languages) > 1 else _vernacular(file))

    meanings: dict[str, list[Text]] = defaultdict(list)
    for _, sense in rows("SenseTable"):
        meanings[sense["entryReference"]] += [("meaning", text) for text in sense["description"].split(" ; ")]
    for line, row in rows("EntryTable"):
        others = (form for name in filter(_CLDF_FORM.search, row) for form in re.split("[;,]", row[name]))
        if not _AFFIX.search(row.get("partOfSpeech", "")):
            yield Entry(
                line, [(language_of(row), form) for form in (row["headword"], *others)], meanings[row["id"]]
            )
    concepts = {row["id"]: row.get("name", "") for _, row in rows("ParameterTable")}
    for line, row in rows("FormTable"):
        concept = concepts.get(row["parameterReference"], "")
        yield Entry(line, [(language_of(row), row["form"])], [("meaning", concept)])
    for line, row in rows("ExampleTable"):
        yield Entry(
            line, [(language_of(row), row["primaryText"])], [("meaning", row.get("translatedText", ""))], True
        )
