"""Bibles in each format, alone and paired by verse."""

import random
from itertools import groupby, product

import pytest

from adapt import AdaptError
from adapt.corpus import identify_pairs
from adapt.recipe import Data
from tests.corpus.texts import read, save
from tests.corpus.translations import SENTENCES, read_pairs, reader_of, tsv

ENGLISH, KANNADA = zip(*SENTENCES, strict=True)
OSIS_BOOKS = {"JUD": "Jude", "3JN": "3John", "MAL": "Mal"}


# A Bible is given as a list of (book, chapter, first verse, last verse, text).


def verses(book, chapter, texts):
    return [(book, chapter, number, number, text) for number, text in enumerate(texts, 1)]


def numbers(first, last):
    return f"{first}-{last}" if last > first else first


def books(bible):
    for book, in_book in groupby(bible, lambda verse: verse[0]):
        yield book, groupby(in_book, lambda verse: verse[1])


def usfm(folder, bible):
    for book, chapters in books(bible):
        lines = [rf"\id {book}", r"\h Title", r"\ip An introduction."]
        for chapter, in_chapter in chapters:
            lines += [rf"\c {chapter}", r"\s A heading", r"\p"]
            lines += [rf"\v {numbers(a, b)} {text}\f + \ft A note.\f*" for _, _, a, b, text in in_chapter]
        save(folder / f"{book}.SFM", lines)
    save(folder / "Settings.xml", "<ScriptureText><Name>Ours</Name></ScriptureText>")
    return str(folder)


def usx(folder, bible):
    for book, chapters in books(bible):
        body = f'<book code="{book}">Title</book>'
        for chapter, in_chapter in chapters:
            body += f'<chapter number="{chapter}"/><para style="s">A heading</para><para style="p">'
            for _, _, first, last, text in in_chapter:
                body += f'<verse number="{numbers(first, last)}"/>{text}<note>A note.</note><verse eid="x"/>'
            body += "</para>"
        save(folder / "release" / f"{book}.usx", f'<usx version="3.0">{body}</usx>')
    return str(folder)


def osis(folder, bible):
    body = ""
    for book, chapter, first, last, text in bible:
        ids = " ".join(f"{OSIS_BOOKS[book]}.{chapter}.{number}" for number in range(first, last + 1))
        body += f'<title>A heading</title><verse osisID="{ids}">{text}<note>A note.</note></verse>'
    return str(save(folder / "bible.xml", f'<osis xmlns="urn:osis"><osisText>{body}</osisText></osis>'))


def ebible(folder, bible):
    lines = [""] * 41_899
    for book, chapter, first, last, text in bible:
        start = {("3JN", 1): 30_725, ("JUD", 1): 30_740}[book, chapter]
        lines[start + first - 1 : start + last] = [text, *["<range>"] * (last - first)]
    return str(save(folder / "bible.txt", lines))


def sides(folder, english, kannada, write_english=usfm, write_kannada=usfm):
    return {"source": write_english(folder / "en", english), "target": write_kannada(folder / "kn", kannada)}


@pytest.mark.parametrize(("write_english", "write_kannada"), [*product([usfm, usx, osis, ebible], repeat=2)])
def test_any_two_formats_pair_by_reference(write_english, write_kannada, tmp_path):
    english = verses("3JN", 1, ENGLISH[20:22]) + verses("JUD", 1, ENGLISH[:7])
    # Verses 2 and 3 are merged, verse 5 is missing, and so is 3 John.
    kannada = verses("JUD", 1, KANNADA[:7])
    kannada[1:5] = [("JUD", 1, 2, 3, " ".join(KANNADA[1:3])), kannada[3]]
    merged = " ".join(ENGLISH[1:3]), " ".join(KANNADA[1:3])
    source = sides(tmp_path, english, kannada, write_english, write_kannada)
    assert read_pairs(source) == [SENTENCES[0], merged, SENTENCES[3], *SENTENCES[5:7]]


def test_merged_verses_that_overlap_become_one_pair_unless_a_part_is_missing(tmp_path):
    english = [("JUD", 1, 1, 2, "One two."), ("JUD", 1, 3, 3, "Three."), ("JUD", 1, 4, 5, "Four five.")]
    kannada = [("JUD", 1, 1, 1, "ಒಂದು."), ("JUD", 1, 2, 3, "ಎರಡು ಮೂರು."), ("JUD", 1, 5, 5, "ಐದು.")]
    assert read_pairs(sides(tmp_path, english, kannada)) == [("One two. Three.", "ಒಂದು. ಎರಡು ಮೂರು.")]


def test_the_english_and_the_original_versification_are_told_by_the_chapters(tmp_path):
    english = verses("MAL", 3, ENGLISH[:18]) + verses("MAL", 4, ENGLISH[18:24])
    assert read_pairs(sides(tmp_path, english, verses("MAL", 3, KANNADA[:24]))) == SENTENCES[:24]


def test_a_projects_own_versification_is_used_and_the_run_depends_on_it(tmp_path):
    kannada = verses("MAL", 1, KANNADA[:3]) + verses("MAL", 2, KANNADA[3:6])
    source = sides(tmp_path, verses("MAL", 1, ENGLISH[:6]), kannada)
    before = identify_pairs(Data(parallel=source), ["kan"])
    save(tmp_path / "kn" / "custom.vrs", ["# Ours", "MAL 2:1-3 = MAL 1:4-6"])
    assert read_pairs(source) == SENTENCES[:6]
    assert identify_pairs(Data(parallel=source), ["kan"]) != before


def test_a_last_verse_that_one_bible_splits_is_joined(tmp_path):
    english = [*ENGLISH[:13], " ".join(ENGLISH[13:15])]
    source = sides(tmp_path, verses("3JN", 1, english), verses("3JN", 1, KANNADA[:15]))
    assert read_pairs(source) == [*SENTENCES[:13], (english[13], " ".join(KANNADA[13:15]))]


def of_varied_length(count):
    rng = random.Random(0)
    passages = (rng.sample(SENTENCES, rng.randint(1, 6)) for _ in range(count))
    return [tuple(map(" ".join, zip(*passage, strict=True))) for passage in passages]


def test_verses_after_a_slip_are_left_out_but_a_short_chapter_is_kept(tmp_path):
    pairs = of_varied_length(20)
    english, kannada = map(list, zip(*pairs, strict=True))
    assert (
        read_pairs(sides(tmp_path, verses("JUD", 1, english), verses("JUD", 1, kannada[:17]))) == pairs[:17]
    )

    kannada[9:11] = [" ".join(kannada[9:11])]
    reader = reader_of(sides(tmp_path, verses("JUD", 1, english), verses("JUD", 1, kannada)))
    assert [pair for _, pair in reader.pairs()] == pairs[:8]
    assert "JUD 1:9 to the end of its chapter" in reader.warnings[0]


def in_chapters(book, texts):
    return [(book, 1 + n // 20, 1 + n % 20, 1 + n % 20, text) for n, text in enumerate(texts)]


def test_a_book_whose_chapters_are_numbered_in_another_way_is_left_out(prepared, tmp_path):
    english, kannada = zip(*of_varied_length(400), strict=True)
    bibles = [
        in_chapters("GEN", texts[:240]) + in_chapters("PRO", texts[start : start + 140])
        for texts, start in ((english, 240), (kannada, 260))
    ]
    statistics = prepared(parallel=sides(tmp_path, *bibles)).statistics()
    assert 135 <= statistics["parallel"]["dropped"]["misaligned"] <= 145
    assert "PRO 7:20" in "".join(statistics["warnings"])


def test_a_book_whose_verses_are_all_about_as_long_is_kept(prepared, tmp_path):
    proverbs = sorted(SENTENCES, key=lambda pair: len(pair.pivot))[300:420]
    source = sides(tmp_path, *(in_chapters("PRO", texts) for texts in zip(*proverbs, strict=True)))
    corpus = prepared(parallel=source)
    assert {*corpus.train_pairs(), *corpus.held_out_pairs()} == set(proverbs)


def test_a_list_of_references_beside_a_file_numbers_its_lines(tmp_path):
    save(tmp_path / "vref.txt", ["JUD 1:2", "JUD 1:3"])
    source = {"source": str(save(tmp_path / "en.txt", list(ENGLISH[1:3])))}
    source["target"] = usfm(tmp_path / "kn", verses("JUD", 1, KANNADA[:3]))
    assert read_pairs(source) == SENTENCES[1:3]


@pytest.mark.parametrize("name", ["a.usfm", "a.SFM", "a.txt", "a.kn", "a.xml", "a.csv", "a"])
def test_only_the_words_of_verses_are_read_from_usfm_of_any_name(name, tmp_path):
    text = r"""\id PSA A remark
        \mt Psalms
        \c 3
        \d A title
        \q1
        \V 1 \w Rain|strong="H1"\w* fell \x - \xo 3:1 \xt Job 1\x* on the \nd lake\nd*,
        \s A heading
        \r (Job 2)
        \q2 and it \add was\add*
        full. \fig A boat|src="a.png"\fig*
        \s A heading with no paragraph after it
        \v2 \va 3\va* \wj बारिश हुई | झील भरी |\wj* \rq Job 3\rq*
        \p
        \v 3 The end.\f + \ft A note that is never closed.
        \v 4 \zaln-s |x-lemma="a"\*\w Amen|x-n="1"\w*\zaln-e\*.
    """
    expected = ["Rain fell on the lake, and it was full.", "बारिश हुई | झील भरी |", "The end.", "Amen."]
    assert read(save(tmp_path / name, text)) == expected


def test_an_osis_verse_may_cross_paragraphs(tmp_path):
    text = """<osis><osisText><header><work><title>Title</title></work></header><p>An introduction.</p>
        <lg><l><verse sID="a" osisID="Ps.1.1"/>Rain <w lemma="a">fell</w>,</l><title>Heading</title><l>and
        stopped.<verse eID="a"/></l></lg><p>A remark.</p></osisText></osis>"""
    assert read(save(tmp_path / "a.txt", text)) == ["Rain fell, and stopped."]


def test_one_bible_is_target_text(tmp_path, caplog):
    bible = [*verses("JUD", 1, KANNADA[:2]), ("JUD", 1, 3, 4, KANNADA[2])]
    for write in usfm, usx, osis, ebible:
        assert read(write(tmp_path / write.__name__, bible)) == list(KANNADA[:3])
    assert read(tmp_path / "usfm", document="paragraph") == ["\n".join(KANNADA[:3])]
    assert read(osis(tmp_path, verses("JUD", 1, [KANNADA[0], r"ಮಳೆ \is Heading\ie"]))) == [KANNADA[0]]
    assert "its text contains markup" in caplog.text


def test_mistakes_are_refused_with_their_cause(tmp_path):
    source = sides(tmp_path, verses("JUD", 1, ENGLISH[:5]), verses("JUD", 1, KANNADA[:5]))
    marked_up = [(rf"\v {n} {pivot}", rf"\v {n} {target}") for n, (pivot, target) in enumerate(SENTENCES[:5])]
    usfm(tmp_path / "two" / "old", verses("JUD", 1, KANNADA[:5]))
    usfm(tmp_path / "two" / "new", verses("JUD", 1, KANNADA[1:6]))
    mistakes = {
        "Swap them": {"source": source["target"], "target": source["source"]},
        "a Bible in one language": source["target"],
        "no book in common": source | {"target": usfm(tmp_path / "b", verses("3JN", 1, KANNADA[:5]))},
        "has no verse references": source | {"source": str(save(tmp_path / "en.txt", list(ENGLISH[:5])))},
        "both contain JUD 1:1": source | {"target": str(tmp_path / "two")},
        "neither a book of the Bible": source | {"target": str(save(tmp_path / "a.usfm", r"\c 1 \v 1 ಮಳೆ"))},
        "USFM or OSIS markup": tsv(tmp_path / "pairs.tsv", marked_up),
    }
    for cause, mistake in mistakes.items():
        with pytest.raises(AdaptError, match=cause):
            read_pairs(mistake)


def test_variant_readings_pronunciations_and_line_breaks_are_not_text(tmp_path):
    verse = 'Rain <rdg>Snow </rdg>fell<milestone type="line"/>today.'
    assert read(osis(tmp_path, verses("JUD", 1, [verse]))) == ["Rain fell today."]
    bible = verses("JUD", 1, [r"Rain \pro rayn\pro* fell.", "Rain<br>fell."])
    assert read(usfm(tmp_path / "usfm", bible)) == ["Rain fell."]


@pytest.mark.parametrize("marked", [r"{} \f + \ft ಟಿಪ್ಪಣಿ", r"\q1 {}", r"{} \p", r"{} \s1 ಶೀರ್ಷಿಕೆ"])
def test_a_row_that_was_copied_with_its_markers_is_no_pair(marked, tmp_path):
    rows = [*SENTENCES[:5], (ENGLISH[5], marked.format(KANNADA[5]))]
    reader = reader_of(tsv(tmp_path / "pairs.tsv", rows))
    assert [pair for _, pair in reader.pairs()] == SENTENCES[:5]
    assert "USFM or OSIS markup" in reader.warnings[0]
