"""Reading sentence pairs and dictionaries: every form of source, and which column is which."""

import csv
import gzip
import json
import sqlite3
from contextlib import closing
from xml.sax.saxutils import escape

import pyarrow
import pyarrow.parquet
import pytest
from pydantic import ValidationError

from adapt import AdaptError
from adapt.corpus import Pair, identify, identify_pairs
from adapt.recipe import Data
from tests.corpus.texts import save
from tests.corpus.translations import SENTENCES, WORDS, in_latin, read_pairs, reader_of, tsv

PAIRS = [*SENTENCES[:8], Pair('She said, "Come; it is late."', 'ಅವಳು "ಬಾ, ತಡವಾಯಿತು" ಎಂದಳು.')]
LATIN = in_latin(SENTENCES[:8])


def swapped(rows):
    return [row[::-1] for row in rows]


def jsonl(path, records):
    return str(save(path, list(map(json.dumps, records))))


def two_files(folder, pairs, names=("train.en", "train.kn")):
    sides = zip(("source", "target"), names, zip(*pairs, strict=True), strict=True)
    return {key: str(save(folder / name, list(lines))) for key, name, lines in sides}


# Which column is which.


@pytest.mark.parametrize("pairs", [PAIRS, WORDS[:8], PAIRS[:1]], ids=["sentences", "words", "one row"])
@pytest.mark.parametrize("order", [list, swapped])
@pytest.mark.parametrize(
    "header", [(), ("English", "ಕನ್ನಡ"), ("en", "kn"), ("src", "tgt"), ("A", "B")], ids=str
)
def test_two_scripts_are_told_apart_in_either_order_with_or_without_a_header(pairs, order, header, tmp_path):
    if header == ("A", "B") and len(pairs) == 1:
        header = ("1", "2")
    assert read_pairs(tsv(tmp_path / "pairs.tsv", order([header, *pairs]))) == pairs


@pytest.mark.parametrize("order", [list, swapped])
@pytest.mark.parametrize(
    "header",
    [
        ("English", "Kinyarwanda"),
        ("en-US", "rw_RW"),
        ("sentence_eng_Latn", "sentence_kin_Latn"),
        ("English text", "translation"),
        ("meaning", "kin"),
    ],
    ids=str,
)
def test_in_one_script_a_languages_name_tells(order, header, tmp_path):
    assert read_pairs(tsv(tmp_path / "pairs.tsv", order([header, *LATIN])), "kin") == LATIN


@pytest.mark.parametrize("header", [(), ("source", "target")], ids=str)
def test_what_neither_names_nor_scripts_nor_words_tell_is_asked(header, tmp_path):
    path = tsv(tmp_path / "pairs.tsv", swapped(LATIN), header)
    assert read_pairs(path, "kin") == LATIN
    with pytest.raises(AdaptError, match=r"which column is Swahili .* which is Kinyarwanda") as error:
        read_pairs(path, "kin", pivot="swa")
    assert all(side[:20] in str(error.value) for side in LATIN[-1])
    assert read_pairs({"path": path, "source": 2, "target": 1}, "kin") == LATIN
    assert read_pairs({"path": path, "target": "1"}, "kin") == LATIN


def test_the_keys_name_columns_whatever_the_header_calls_them(tmp_path):
    rows = [(target, "noun", pivot) for pivot, target in LATIN]
    path = tsv(tmp_path / "words.tsv", rows, ("Headword", "Class", " Gloss "))
    assert read_pairs({"path": path, "source": "gloss", "target": "Headword"}, "kin") == LATIN
    with pytest.raises(AdaptError, match=r"(?s)no column 'sense'.*Column 1, 'Headword'"):
        read_pairs({"path": path, "source": "sense", "target": "Headword"}, "kin")


def test_the_header_key_overrules_the_guess(tmp_path):
    words = [Pair("word", "ಪದ"), *WORDS[:4]]
    path = tsv(tmp_path / "words.tsv", words)
    assert read_pairs({"path": path, "header": False}) == words
    path = tsv(tmp_path / "words.tsv", WORDS[:4], ("Gloss", "ಶಬ್ದ"))
    assert read_pairs({"path": path, "header": True}) == WORDS[:4]


def test_references_numbers_and_labels_are_not_taken_for_a_language(tmp_path):
    rows = [(str(n), f"1 Samuel 3:{n}", pair.target, "checked", pair.pivot) for n, pair in enumerate(PAIRS)]
    assert read_pairs(tsv(tmp_path / "bible.tsv", rows)) == PAIRS
    assert read_pairs(tsv(tmp_path / "ಬೈಬಲ್, 2.tsv", rows, ("n", "verse", "B", "state", "A"))) == PAIRS


def test_two_of_many_languages_are_found_by_name(tmp_path):
    rows = [(other.target, *pair) for pair, other in zip(PAIRS, LATIN, strict=False)]
    path = tsv(tmp_path / "many.tsv", rows, ("French", "English", "Kannada"))
    assert read_pairs(path) == PAIRS[:8]
    assert read_pairs(path, pivot="fra") == [(french, kannada) for french, _, kannada in rows]


@pytest.mark.parametrize(
    ("header", "pairs", "language"), [(("fr", "kn"), PAIRS, "kan"), (("English", "Swahili"), LATIN, "kin")]
)
def test_a_column_of_a_third_language_is_not_taken_for_one_of_the_two(header, pairs, language, tmp_path):
    with pytest.raises(AdaptError, match=r"`data\.pivot`.*`language`"):
        read_pairs(tsv(tmp_path / "pairs.tsv", pairs, header), language)


def test_swapped_keys_are_refused(tmp_path):
    by_script = {"path": tsv(tmp_path / "a.tsv", PAIRS), "source": 2, "target": 1}
    by_name = {"path": tsv(tmp_path / "b.tsv", LATIN, ("en", "rw")), "source": "rw", "target": "en"}
    by_suffix = two_files(tmp_path, swapped(LATIN), ("train.rw.txt", "train.en.txt"))
    for source, language in (by_script, "kan"), (by_name, "kin"), (by_suffix, "kin"):
        with pytest.raises(AdaptError, match="Swap them: `source` must be the English side"):
            read_pairs(source, language)


def test_each_file_of_a_folder_has_its_own_columns(tmp_path):
    tsv(tmp_path / "a.tsv", PAIRS[:4], ("en", "kn"))
    tsv(tmp_path / "b.tsv", swapped(PAIRS[4:]))
    assert read_pairs(str(tmp_path)) == PAIRS


@pytest.mark.parametrize("header", [(), ("en", "kn")], ids=str)
def test_a_side_that_begins_late_is_still_found(header, tmp_path):
    old_testament = [(pair.pivot, "") for pair in SENTENCES[:300]]
    reader = reader_of(tsv(tmp_path / "bible.tsv", old_testament + PAIRS, header))
    assert [pair for _, pair in reader.pairs()] == PAIRS
    assert (reader.untranslated + reader.empty_rows, reader.bad_rows) == (300, 0)


def test_the_pivot_is_another_language_than_the_target(tmp_path):
    with pytest.raises(AdaptError, match=r"`data\.pivot` and `language` are both"):
        read_pairs(tsv(tmp_path / "pairs.tsv", PAIRS), "eng", pivot="en")


# Formats.


def write_csv(path):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([("kannada", "english"), *swapped(PAIRS)])


def write_sqlite(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE memory (id INTEGER PRIMARY KEY, original, rendering)")
        database.executemany("INSERT INTO memory (original, rendering) VALUES (?, ?)", PAIRS)


def write_parquet(path):
    records = [{"translation": {"en": pivot, "kn": target}} for pivot, target in PAIRS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)


def write_xlsx(path):
    from openpyxl import Workbook

    book = Workbook()
    for row in ("No.", "Kannada", "English"), *((n, *pair[::-1]) for n, pair in enumerate(PAIRS, 1)):
        book.active.append(row)
    book.save(path)


def marked_up(unit):
    return "".join(unit.format(*map(escape, pair)) for pair in PAIRS)


TMX_UNIT = '<tu><tuv xml:lang="kn-IN"><seg>{1}</seg></tuv><tuv xml:lang="EN-GB"><seg>{0}</seg></tuv></tu>'
XLIFF_UNIT = "<trans-unit><source>{}</source><target>{}</target></trans-unit>"
FORMATS = {
    "pairs.csv": write_csv,
    "pairs.db": write_sqlite,
    "pairs.parquet": write_parquet,
    "pairs.xlsx": write_xlsx,
    "pairs.txt": lambda path: tsv(path, PAIRS),
    "pairs.tsv.gz": lambda path: save(path, gzip.compress("\n".join(map("\t".join, PAIRS)).encode())),
    "pairs.jsonl": lambda path: jsonl(path, [{"id": n, "a": b, "b": a} for n, (a, b) in enumerate(PAIRS)]),
    "lists.json": lambda path: save(path, json.dumps(PAIRS)),
    "pairs.tmx": lambda path: save(path, f'<tmx version="1.4"><body>{marked_up(TMX_UNIT)}</body></tmx>'),
    "pairs.xlf": lambda path: save(
        path,
        '<xliff version="1.2"><file source-language="en" target-language="kn">'
        f"<body>{marked_up(XLIFF_UNIT)}</body></file></xliff>",
    ),
    "pairs.po": lambda path: save(
        path, ["msgid {}\nmsgstr {}\n".format(*(json.dumps(s, ensure_ascii=False) for s in p)) for p in PAIRS]
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_kind_of_table_gives_the_same_pairs(name, tmp_path):
    FORMATS[name](tmp_path / name)
    assert read_pairs(str(tmp_path / name)) == PAIRS


def test_a_list_holds_a_words_translations_and_two_lists_a_documents_sentences(tmp_path):
    entries = [{"sl": "en", "src": "you", "trgs": ["ನೀನು", "ನೀವು"]}, {"sl": "en", "src": "I", "trgs": ["ನಾನು"]}]
    expected = [("you", "ನೀನು"), ("you", "ನೀವು"), ("I", "ನಾನು")]
    assert read_pairs(jsonl(tmp_path / "words.jsonl", entries)) == expected

    pivots, targets = zip(*PAIRS, strict=True)
    documents = [
        (pivots[:4], targets[:4]),
        (["***", *pivots[4:]], ["***", *targets[4:]]),
        (pivots, targets[1:]),
    ]
    reader = reader_of(jsonl(tmp_path / "stories.jsonl", [{"srcs": a, "trgs": b} for a, b in documents]))
    assert [pair for _, pair in reader.pairs()] == PAIRS
    assert "line 3: 9 sentences on one side and 8 on the other" in reader.warnings[0]


def test_rows_without_a_translation_are_counted_and_left_out(tmp_path):
    rows = [*PAIRS, (PAIRS[0].pivot, ""), ("Save as", "Save as"), ("-", PAIRS[1].target)]
    reader = reader_of(tsv(tmp_path / "pairs.tsv", rows))
    assert ([pair for _, pair in reader.pairs()], reader.untranslated) == (PAIRS, 3)

    rows = [("taxi", "taxi"), (LATIN[0].pivot, LATIN[0].pivot), *LATIN]
    assert read_pairs(tsv(tmp_path / "latin.tsv", rows, ("en", "rw")), "kin") == [("taxi", "taxi"), *LATIN]


def test_text_that_no_tokenizer_can_encode_is_a_bad_row(tmp_path):
    reader = reader_of(jsonl(tmp_path / "pairs.jsonl", [*PAIRS, ["half \ud83d", "ಅರ್ಧ"]]))
    assert ([pair for _, pair in reader.pairs()], reader.bad_rows) == (PAIRS, 1)


@pytest.mark.parametrize(
    ("name", "lines", "cause"),
    [
        ("pairs.tsv", [], "is empty"),
        ("pairs.tsv", ["en\tkn"], "is empty"),
        ("pairs.txt", [pair.target for pair in PAIRS], "has no columns"),
        ("pairs.tsv", [pair.target for pair in SENTENCES[:8]], "the row has only one cell"),
        ("pairs.tsv", ["en\tkn", "cat\t", "dog\t"], "fewer than two columns with text"),
        ("pairs.tsv", ["en\tkn", "cat\t", "dog\t", "\tಹಸು", "\tಆನೆ"], "no row with text in both languages"),
    ],
)
def test_a_file_without_pairs_is_refused(name, lines, cause, tmp_path):
    with pytest.raises(AdaptError, match=cause):
        read_pairs(str(save(tmp_path / name, lines)))


# Two files, aligned by line.


def test_blank_lines_keep_two_files_in_step(tmp_path):
    rows = [PAIRS[0], ("", ""), ("Not translated yet.", ""), ("a\tb\u2028c", "ಅ\tಬ"), *PAIRS[1:]]
    source = two_files(tmp_path, rows)
    save(tmp_path / "train.kn", "\ufeff" + "".join(f"{target}\r\n" for _, target in rows) + "\r\n\r\n")
    assert read_pairs(source) == [PAIRS[0], rows[3], *PAIRS[1:]]


@pytest.mark.parametrize("limit", [{}, {"limit": 100}], ids=str)
@pytest.mark.parametrize(("short", "counts"), [("train.en", "7 lines .* 9"), ("train.kn", "9 lines .* 7")])
def test_files_of_unequal_length_are_refused(short, counts, limit, tmp_path):
    source = two_files(tmp_path, PAIRS) | limit
    save(tmp_path / short, (tmp_path / short).read_text().splitlines()[2:])
    with pytest.raises(AdaptError, match=rf"train\.en has {counts}, so they are not aligned"):
        read_pairs(source)


def test_verses_that_one_bible_joins_are_joined_in_the_other(tmp_path):
    (a, x), (b, y), (c, z) = PAIRS[:3]
    rows = [(a, f"{x} {y} {z}"), (b, "<range>"), (c, "<range>"), *PAIRS[3:]]
    assert read_pairs(two_files(tmp_path, rows)) == [(f"{a} {b} {c}", f"{x} {y} {z}"), *PAIRS[3:]]


def test_a_table_joins_verses_too(tmp_path):
    (a, x), (b, y) = PAIRS[:2]
    rows = [(f"{a} {b}", x), ("<range>", y), *PAIRS[2:]]
    assert read_pairs(tsv(tmp_path / "bible.tsv", rows)) == [(f"{a} {b}", f"{x} {y}"), *PAIRS[2:]]


def test_a_lone_cr_ends_a_line_only_in_a_file_without_lf(tmp_path):
    source = two_files(tmp_path, [(PAIRS[0].pivot.replace(" ", "\r ", 1), PAIRS[0].target), *PAIRS[1:]])
    assert read_pairs(source) == PAIRS
    save(tmp_path / "train.kn", "".join(f"{target}\r" for _, target in PAIRS))
    assert read_pairs(source) == PAIRS


def test_a_blank_last_line_does_not_hide_a_missing_one(tmp_path):
    source = two_files(tmp_path, PAIRS)
    save(tmp_path / "train.kn", [*(target for _, target in PAIRS[1:]), ""])
    with pytest.raises(AdaptError, match=r"ends at line 9 and that of .* at line 8, so a line may be"):
        read_pairs(source)
    save(tmp_path / "train.kn", ["", *(target for _, target in PAIRS[1:])])
    assert read_pairs(source) == PAIRS[1:]


def test_escapes_are_undone(tmp_path):
    rows = [("&quot;R&D&quot; &amp; more &#91;1&#93; &copyright;", "&amp;quot;ಮಳೆ&apos;"), *PAIRS]
    expected = [('"R&D" & more [1] &copyright;', "\"ಮಳೆ'"), *PAIRS]
    assert read_pairs(two_files(tmp_path, rows)) == read_pairs(tsv(tmp_path / "a.tsv", rows)) == expected


def test_aligned_json_lines_give_their_text_and_other_markup_is_refused(tmp_path):
    records = [[json.dumps({"id": 1, "text": side}) for side in pair] for pair in PAIRS]
    assert read_pairs(two_files(tmp_path, records)) == PAIRS
    for line in '<seg id="1">{}</seg>', r"\v 1 {}", "7\t{}":
        with pytest.raises(AdaptError, match="not like plain text"):
            read_pairs(two_files(tmp_path, [tuple(map(line.format, pair)) for pair in PAIRS]))


def test_a_limit_takes_whole_pairs(tmp_path):
    limit = {"limit": len("".join(PAIRS[0] + PAIRS[1]).encode()) + 1}
    assert read_pairs(two_files(tmp_path, PAIRS) | limit) == PAIRS[:3]
    assert read_pairs({"path": tsv(tmp_path / "pairs.tsv", PAIRS)} | limit) == PAIRS[:3]


# The recipe's keys, and what a run depends on.


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"parallel": {"source": "a.en"}}, "or two files"),
        ({"parallel": {"source": "a.en", "target": "a.en"}}, "are the same"),
        ({"parallel": {"source": "a.en", "target": "a.kn", "header": True}}, "`header` does not apply"),
        ({"parallel": {"path": "a.tsv", "column": "kn"}}, "not in `column`"),
        ({"dictionary": "a.tsv"}, "`target` is required"),
        ({"target": "a.txt", "dictionary": {"path": "a.tsv", "weight": 2}}, "remove its `weight`"),
        ({"target": "a.txt", "pivot": "fra"}, "`pivot` needs"),
    ],
)
def test_keys_that_cannot_work_are_refused(keys, cause):
    with pytest.raises(ValidationError, match=cause):
        Data(**keys)


def test_a_run_depends_on_the_content_of_every_bilingual_file_and_not_on_its_place(tmp_path):
    def identity(folder, pairs=PAIRS, lines=PAIRS, words=WORDS[:9], **keys):
        parallel = [tsv(folder / "pairs.tsv", pairs), two_files(folder, lines)]
        data = Data(parallel=parallel, dictionary=tsv(folder / "words.tsv", words), **keys)
        return identify(data, ["kan"]) | identify_pairs(data, ["kan"])

    def changed_keys(**changes):
        before, after = identity(tmp_path / "a"), identity(tmp_path / "b", **changes)
        return [key for key in after if before.get(key) != after[key]]

    assert changed_keys() == []
    assert changed_keys(pairs=PAIRS[1:]) == ["data.parallel"]
    assert changed_keys(lines=[("Other English.", PAIRS[0].target), *PAIRS[1:]]) == ["data.parallel"]
    assert changed_keys(lines=[(PAIRS[0].pivot, "ಬೇರೆ ಕನ್ನಡ."), *PAIRS[1:]]) == ["data.parallel"]
    assert changed_keys(words=WORDS[:8]) == ["data.dictionary"]
    assert changed_keys(pivot="fra") == ["data.pivot"]
