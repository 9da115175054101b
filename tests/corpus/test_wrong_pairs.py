"""Bilingual files that could be read into wrong pairs without any error."""

import pytest

from adapt import AdaptError
from tests.corpus.texts import save
from tests.corpus.translations import SENTENCES, WORDS, in_latin, read_pairs, reader_of, tsv

LATIN = in_latin(SENTENCES[:8])
BACKWARDS = [pair[::-1] for pair in LATIN]


@pytest.mark.parametrize("title", [("Language:", "Kinyarwanda"), ("Project", "Health messages")])
def test_a_title_above_the_header_is_neither_the_header_nor_a_pair(title, tmp_path):
    path = tsv(tmp_path / "pairs.tsv", [title, ("Kinyarwanda", "English"), *BACKWARDS])
    assert read_pairs(path, "kin") == LATIN


def test_the_words_show_that_the_keys_or_the_names_are_swapped(tmp_path):
    path = tsv(tmp_path / "pairs.tsv", BACKWARDS, ("English", "Kinyarwanda"))
    with pytest.raises(AdaptError, match="the words of column 'Kinyarwanda' are English"):
        read_pairs(path, "kin")
    with pytest.raises(AdaptError, match="`source` is not in English and `target` is"):
        read_pairs({"path": path, "source": 1, "target": 2}, "kin")
    assert read_pairs({"path": path, "source": 2, "target": 1}, "kin") == LATIN


def test_a_transliteration_is_not_taken_for_the_meaning(tmp_path):
    words = WORDS[:20]
    rows = [
        (word.target, latin.target, word.pivot) for word, latin in zip(words, in_latin(words), strict=True)
    ]
    assert read_pairs(tsv(tmp_path / "plain.tsv", rows)) == words
    path = tsv(tmp_path / "named.tsv", rows, ("Kannada", "English spelling", "Meaning"))
    with pytest.raises(AdaptError, match="the words of column 'Meaning' are English"):
        read_pairs(path)
    assert read_pairs({"path": path, "source": "Meaning"}) == words


def test_columns_with_a_repeated_name_are_all_read(tmp_path):
    rows = [(*WORDS[0], *WORDS[1]), (*WORDS[2], *WORDS[3]), (*WORDS[4], "", "")]
    assert read_pairs(tsv(tmp_path / "blocks.tsv", rows, ("english", "kannada") * 2)) == WORDS[:5]
    rows = [("ಮನೆ", "house", "home"), ("ಕೈ", "hand", "")]
    path = tsv(tmp_path / "senses.tsv", rows, ("kannada", "english", "english"))
    assert read_pairs(path) == [("house", "ಮನೆ"), ("home", "ಮನೆ"), ("hand", "ಕೈ")]


def po(path, pairs, header):
    entries = [("", header), *pairs]
    return str(save(path, [f'msgid "{original}"\nmsgstr "{text}"\n' for original, text in entries]))


def test_a_catalogue_in_another_language_is_left_out(tmp_path):
    po(tmp_path / "kn.po", WORDS[:3], r"Language: kn_IN\n")
    tulu = po(tmp_path / "tcy.po", WORDS[3:6], r"Language: tcy\n")
    reader = reader_of(str(tmp_path))
    assert [pair for _, pair in reader.pairs()] == WORDS[:3]
    assert "tcy.po has translations in tcy" in reader.warnings[0]
    assert read_pairs({"path": tulu, "target": "tcy"}) == WORDS[3:6]


@pytest.mark.parametrize("marker", "_&~")
@pytest.mark.parametrize("declared", [True, False])
def test_shortcut_keys_and_credits_are_not_text(marker, declared, tmp_path):
    marked = [
        ("_Open", "ತೆರೆ (_O)"),
        ("Save _as", "ಹೀಗೆ ಉ_ಳಿಸು"),
        ("E_xit", "ನಿರ್ಗಮಿಸು"),
        ("Set a_b", "a_b ಅನ್ನು ಹೊಂದಿಸು"),
    ]
    pairs = [[side.replace("_", marker) for side in pair] for pair in marked]
    header = rf"X-Accelerator-Marker: {marker}\n" * declared
    path = po(tmp_path / "kn.po", [*pairs, ("translator-credits", "ಅನುವಾದಕರು")], header)
    assert read_pairs(path) == [("Open", "ತೆರೆ"), ("Save as", "ಹೀಗೆ ಉಳಿಸು"), ("Exit", "ನಿರ್ಗಮಿಸು"), tuple(pairs[3])]


def tmx(path, units):
    sides = (
        "".join(f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in unit) for unit in units
    )
    return str(save(path, f"<tmx><body>{''.join(f'<tu>{unit}</tu>' for unit in sides)}</body></tmx>"))


def test_codes_that_differ_in_case_or_region_are_one_language(tmp_path):
    codes = [("en-US", "kn")] * 250 + [("EN-GB", "kn_IN"), ("en", "KN")] * 5
    path = tmx(tmp_path / "memory.tmx", map(zip, codes, SENTENCES))
    assert read_pairs(path) == read_pairs({"path": path, "source": "en", "target": "kn"}) == SENTENCES[:260]
    assert read_pairs({"path": path, "source": "en-US"}) == SENTENCES[:250]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('<ph type="lb"/>', "rain fall"),
        ("<ph>&lt;br/&gt;</ph> ", "rain fall"),
        (r"<ph>\line</ph>", "rain fall"),
        ('<x ctype="lb"/>', "rain fall"),
        ("<bpt>&lt;b&gt;</bpt>", "rainfall"),
    ],
)
def test_a_line_break_code_separates_words(code, expected, tmp_path):
    path = tmx(tmp_path / "memory.tmx", [[("en", f"rain{code}fall"), ("kn", "ಮಳೆ")]])
    assert read_pairs(path) == [(expected, "ಮಳೆ")]


@pytest.mark.parametrize(
    ("unit", "unfinished"),
    [
        (
            '<trans-unit><source>{1}</source><target state="{0}">{2}</target></trans-unit>',
            "needs-review-translation",
        ),
        ('<segment state="{0}"><source>{1}</source><target>{2}</target></segment>', "initial"),
    ],
)
def test_units_that_await_review_are_left_out(unit, unfinished, tmp_path):
    units = unit.format("final", *WORDS[0]) + unit.format(unfinished, *WORDS[1])
    assert read_pairs(str(save(tmp_path / "a.xlf", f"<xliff>{units}</xliff>"))) == WORDS[:1]
