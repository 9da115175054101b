"""Documents, sheets, PDFs, subtitles, translation files and corpora."""

import gzip
import json

import pytest

from adapt import AdaptError
from adapt.corpus import read_documents
from adapt.corpus.folders import find_files
from adapt.corpus.pair_sources import PairReader, sides_of
from adapt.corpus.readers import READERS
from adapt.corpus.records import read_records
from adapt.recipe import Data, Source
from tests.corpus import writers
from tests.corpus.savings import write_parquet
from tests.corpus.texts import save
from tests.corpus.writers import (
    ENGLISH,
    FILES,
    PAIRS,
    TEXT,
    TEXT_FILES,
    TRANSLATIONS,
    edited,
    page,
    pdf,
    xlsx,
)

SHEET_OF_PAIRS = [("English", "Kannada"), *PAIRS]


@pytest.fixture
def read(tmp_path):
    def run(name, content, language="kan", **keys):
        return list(read_documents(Source(path=save(tmp_path / name, content), **keys), language.split()))

    return run


@pytest.mark.parametrize("name", FILES)
def test_one_text_gives_the_same_documents_in_each_format(read, name):
    assert read(name, FILES[name]) == TEXT
    if not name.endswith(".gz"):
        assert read(f"{name}.gz", gzip.compress(FILES[name])) == TEXT


def test_a_folder_of_all_formats_is_read_and_leaves_none_untested(tmp_path, caplog):
    examples = ["primaryText", *('"{}"'.format(text.replace('"', '""')) for text in TEXT)]
    for name, content in (FILES | writers.cldf({"ExampleTable": examples})).items():
        save(tmp_path / name, content)
    source = Source(path=tmp_path)
    assert {file.format for file in find_files(source)[0]} == set(READERS)
    assert list(read_documents(source, ["kan"])) == TEXT * (len(FILES) + 1)
    [warning] = caplog.messages
    assert "a.pdf" in warning and "Compare some of the extracted text with the page" in warning


@pytest.mark.parametrize("name", TEXT_FILES)
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("UTF-8", "UTF-16").encode("utf-16"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("UTF-8", "utf-16").encode("utf-8-sig"),
        lambda text: f"\n{text}\n\n".encode(),
    ],
    ids=["Notepad", "UTF-16", "UTF-16 declared as UTF-8", "UTF-8 declared as UTF-16", "empty lines"],
)
def test_what_editors_do_to_a_file_changes_nothing(read, name, saved):
    assert read(name, saved(TEXT_FILES[name])) == TEXT


@pytest.mark.parametrize(
    "name", [*TRANSLATIONS, "a.conllu", "a.srt", "a.ass", "a.vtt", "a.html", "a.warc.wet", "a.pdf", "wiki_00"]
)
def test_a_format_is_known_by_its_start_if_the_name_says_text(read, name):
    assert read("a.txt", FILES[name]) == TEXT


@pytest.mark.parametrize("name", [*writers.BINARY_FILES, "a.tmx", "a.xlf", "knwiki.xml"])
def test_a_file_that_is_cut_short_is_refused_by_name(read, name):
    with pytest.raises(AdaptError, match=f"Cannot read .*{name}"):
        read(name, FILES[name][: len(FILES[name]) * 2 // 3])


@pytest.mark.parametrize("name", ["a.docx", "a.odt", "a.epub", "a.html", "a.pdf", "a.srt", "a.conllu"])
def test_a_whole_file_may_be_one_document(read, name):
    assert read(name, FILES[name], document="file") == ["\n".join(TEXT)]


def test_a_word_file_gives_what_its_page_shows(read):
    body = """<w:p><w:r><w:t>one</w:t></w:r><w:del><w:r><w:delText>old</w:delText><w:tab/></w:r></w:del>
        <w:ins><w:r><w:t>, new</w:t></w:r></w:ins><w:r><w:instrText>PAGE</w:instrText></w:r>
        <w:hyperlink><w:r><w:br/><w:t>link</w:t></w:r></w:hyperlink></w:p>
        <w:tbl><w:tr><w:tc><w:p><w:r><w:t>cell</w:t></w:r></w:p></w:tc></w:tr></w:tbl>
        <w:p><w:r><mc:AlternateContent><mc:Choice><w:p><w:r><w:t>box</w:t></w:r></w:p></mc:Choice>
        <mc:Fallback><w:p><w:r><w:t>box</w:t></w:r></w:p></mc:Fallback></mc:AlternateContent></w:r></w:p>"""
    content = edited("a.docx", "word/document.xml", lambda xml: xml.replace("<w:body>", f"<w:body>{body}"))
    assert read("a.docx", content) == ["one, new", "link", "cell", "box", *TEXT]
    assert read("a.docx", content, document="paragraph")[0] == "one, new\nlink"


def test_a_word_file_may_hold_equations_hidden_text_and_page_breaks(read):
    body = """<w:p><w:r><w:t>one</w:t></w:r><w:r><w:rPr><w:vanish/></w:rPr><w:t>hidden</w:t></w:r>
        <m:oMath xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"><m:r><m:t>x</m:t></m:r>
        </m:oMath><w:r><w:rPr><w:vanish w:val="false"/></w:rPr><w:br w:type="page"/><w:t>two</w:t>
        </w:r></w:p>"""
    content = edited("a.docx", "word/document.xml", lambda xml: xml.replace("<w:body>", f"<w:body>{body}"))
    assert read("a.docx", content) == ["one", "two", *TEXT]


def test_wrapped_xml_shapes_and_ruby_break_no_opendocument_paragraph(read):
    body = (
        "<text:h><text:number>1.</text:number>one\n  <text:span>two\nthree</text:span>\n<text:ruby>"
        "<text:ruby-base>雨</text:ruby-base><text:ruby-text>あめ</text:ruby-text></text:ruby>"
        "<draw:custom-shape><text:p>shape</text:p></draw:custom-shape> four</text:h>"
    )
    content = edited("a.odt", "content.xml", lambda xml: xml.replace("<office:text>", f"<office:text>{body}"))
    assert read("a.odt", content) == ["one two three 雨 four", "shape", *TEXT]


def test_an_opendocument_file_gives_what_its_page_shows(read):
    body = (
        "<text:h>head</text:h><text:list><text:list-item><text:p>one<text:note><text:note-body><text:p>note"
        '</text:p></text:note-body></text:note>,<text:s text:c="2"/><text:a xlink:href="b.html">link</text:a>'
        ""
        "<office:annotation><text:p>remark</text:p></office:annotation>.<draw:frame><draw:text-box><text:p>box"
        "</text:p></draw:text-box></draw:frame><text:line-break/>two</text:p></text:list-item></text:list>"
    )
    content = edited("a.odt", "content.xml", lambda xml: xml.replace("<office:text>", f"<office:text>{body}"))
    assert read("a.odt", content) == ["head", "one,  link.", "two", "box", *TEXT]


def test_a_book_is_read_in_the_order_of_its_spine(read):
    items = "".join(
        f'<item id="{n}" href="text/ch%20{n}.xhtml" media-type="application/xhtml+xml"/>' for n in "12"
    )
    members = {
        "META-INF/container.xml": '<container><rootfile full-path="book/a.opf"/></container>',
        "book/a.opf": f'<package>{items}<itemref idref="2"/><itemref idref="1"/></package>',
        "book/text/ch 1.xhtml": page("<p>last</p>").encode("utf-16"),
        "book/text/ch 2.xhtml": "<html><head><title/></head><body><p>first</p></body></html>",
    }
    assert read("a.epub", writers.zipped(members)) == ["first", "last"]


def test_a_web_page_gives_its_visible_text(read):
    body = """<nav>Home</nav><script>a = 1</script><style>p {}</style><!-- remark --><h1>Head</h1>
        <div>ಮ<b>ಳೆ</b>
        fell&nbsp;hard.<br>It <a href="b.html">cleared</a>.<img alt="photo"></div><p hidden>no</p>
        <p style="display: none">no</p>
        <ul><li>one<li>two</ul><table><tr><td>left<td>right</table><pre>a\nb</pre>"""
    expected = ["Head", "ಮಳೆ fell\xa0hard.", "It cleared.", "one", "two", "left", "right", "a", "b"]
    assert read("a.html", page(body)) == expected


def test_a_sheet_is_chosen_and_its_header_found_as_in_csv(read):
    stories = [
        ("Stories of May",),
        (),
        (None, "id", "Text"),
        (None, 1, "one\r\ntwo"),
        (None, 2, "#N/A"),
        (None, 3, 7),
    ]
    content = xlsx(Stories=stories, Notes=[("text",), ("note",)])
    with pytest.raises(AdaptError, match=r"`table`.*: 'Stories', 'Notes'\."):
        read("a.xlsx", content)
    assert read("a.xlsx", content, table="stories") == ["one\ntwo", "7"]


def test_the_empty_cells_that_fill_a_sheet_cost_nothing(read):
    cells = '<table:table-cell table:number-columns-repeated="16384"/>'
    rows = f'<table:table-row table:number-rows-repeated="1048570">{cells}</table:table-row></table:table>'
    assert (
        read("a.ods", edited("a.ods", "content.xml", lambda xml: xml.replace("</table:table>", rows))) == TEXT
    )


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods", "a.feather"])
def test_a_sheet_gives_whole_records(tmp_path, name):
    records = read_records(Source(path=save(tmp_path / name, FILES[name])), ["id", "text"])
    assert [(int(record["id"]), record["text"]) for _, record in records] == list(enumerate(TEXT, 1))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *TRANSLATIONS.items(),
        ("no-language.po", TRANSLATIONS["a.po"].replace("Language: kn", "Language: ")),
        ("a.xlsx", xlsx(Pairs=SHEET_OF_PAIRS)),
        ("no-header.xlsx", xlsx(Pairs=PAIRS)),
        ("a.zip", writers.zipped({"a.tmx": TRANSLATIONS["a.tmx"]})),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_translation_files_and_sheets_give_pairs(tmp_path, name, content):
    data = Data(target="a.txt", parallel=[str(save(tmp_path / name, content))])
    pairs = PairReader.of(data.parallel[0], sides_of(data, ["kan"])).pairs()
    assert [tuple(pair) for _, pair in pairs] == PAIRS


def test_the_side_of_a_translation_file_follows_language_or_column(read):
    assert read("a.tmx", FILES["a.tmx"], "eng") == read("a.tmx", FILES["a.tmx"], column="en") == ENGLISH
    for language in ("tam", ""):
        with pytest.raises(AdaptError, match=r"`column` to one of \['en-GB', 'kn-IN'\]"):
            read("a.tmx", FILES["a.tmx"], language)


def test_untranslated_units_and_inline_codes_are_left_out(read):
    tagged = "<bpt i='1'>&lt;b></bpt>ಮಳೆ<ept i='1'>&lt;/b></ept> <g id='2'>ಬಂತು</g><x id='3'/>."
    targets = [f"<target>{tagged}</target>", "<target>Rain</target>", '<target state="new">ಹಳೆಯ</target>', ""]
    units = "".join(f"<trans-unit><source>Rain</source>{target}</trans-unit>" for target in targets)
    assert read("a.xlf", f'<xliff><file target-language="kn">{units}</file></xliff>') == ["ಮಳೆ ಬಂತು."]
    entries = [
        '#, fuzzy\nmsgid "a"\nmsgstr "ಊಹೆ"',
        'msgid "b"\nmsgstr ""',
        '#~ msgid "c"\n#~ msgstr "ಹಳೆಯ"',
        'msgid "lake"\nmsgid_plural "lakes"\nmsgstr[0] "ಕೆರೆ"\nmsgstr[1] ""\n"ಕೆರೆ\u2028" \n"ಗಳು"',
    ]
    assert read("a.po", "\n\n".join(entries)) == ["ಕೆರೆ", "ಕೆರೆ\u2028ಗಳು"]


def test_an_xml_file_cannot_pull_in_another(read, tmp_path):
    save(tmp_path / "other.txt", "private")
    entity = f'<!DOCTYPE tmx [<!ENTITY other SYSTEM "{tmp_path}/other.txt">]>'
    with pytest.raises(AdaptError, match="Entity 'other'"):
        read("a.tmx", f'{entity}<tmx><tu><tuv xml:lang="kn"><seg>&other;</seg></tuv></tu></tmx>')


def test_a_wiki_gives_its_articles_prose(read):
    markup = """{{Infobox|name=ಕೆರೆ}}[[ಚಿತ್ರ:Kere.jpg|thumb|A [[caption]]]]
'''ಕೆರೆ''' [[ಊರು|ಊರಿನ]] ಬಳಿ ಇದೆ.<ref>A source</ref><!-- remark -->
== ಇತಿಹಾಸ ==
* [https://example.org ಹಳೆಯ] &amp; ಆಳ
{| class="wikitable"
| 1 || 2
|}
[[ವರ್ಗ:ಕೆರೆಗಳು]] [[en:Lake]] __NOTOC__"""
    talk = writers.ARTICLE.replace("<ns>0", "<ns>1").format(text="talk")
    redirect = writers.ARTICLE.replace("</ns>", "</ns><redirect/>").format(text="#REDIRECT [[ಕೆರೆ]]")
    dump = writers.wiki(talk + redirect + writers.each(writers.ARTICLE, [markup]))
    assert read("knwiki.xml-p1p9", dump) == ["ಕೆರೆ ಊರಿನ ಬಳಿ ಇದೆ.\nಇತಿಹಾಸ\nಹಳೆಯ & ಆಳ"]


def test_a_cue_is_one_line_without_its_styles(read):
    cue = '1\n00:00:01,000 --> 00:00:02,000\n{\\an8}<font color="red">It rained</font>\nall night.\n\n'
    assert read("a.srt", cue + "2\n00:00:03,000 --> 00:00:04,000\n1947\n") == ["It rained all night.", "1947"]


def test_scrolling_captions_give_each_line_once_and_a_skipped_cue_is_reported(read, caplog):
    cues = [" \none<00:00:00.500><c> two</c>", "one two\n ", "one two\nthree<00:00:02.500><c> four</c>"]
    content = "WEBVTT\n\n" + writers.each("00:0{n}.000 --> 00:0{n}.900\n{text}\n\n", cues, spell=str)
    assert read("a.vtt", content) == ["one two", "three four"]
    assert not caplog.text
    read("a.vtt", content + "00:00:05,000 --> 00:00:06,000\nfive\n")
    assert "not in WebVTT format: 1" in caplog.text


def test_a_doc_element_loses_its_first_line_only_if_that_is_its_title(read):
    content = writers.each('<doc id="{n}" url="" title="A &amp; B">\n{text}\ntwo\n</doc>\n', ["one", "A & B"])
    assert read("a.txt", content) == ["one\ntwo", "two"]


def test_a_treebank_without_its_text_is_rebuilt_from_the_tokens(read):
    tokens = [("1", "Vino", "_"), ("2-3", "del", "_"), ("2", "de", "_"), ("3", "el", "_"), ("3.1", "es", "_")]
    tokens += [("4", "mar", "SpaceAfter=No"), ("5", ".", "_")]
    rows = ["\t".join([number, form, *"_______", misc]) for number, form, misc in tokens]
    assert read("a.conllu", rows) == ["Vino del mar."]


def test_raw_pages_are_not_taken_for_their_text(read):
    with pytest.raises(AdaptError, match="WARC file of raw pages"):
        read("a.wet", writers.wet(["HTTP/1.1 200 OK\r\n\r\n<html>"], "response"))


@pytest.mark.parametrize("keys", [{}, {"format": "tsv"}, {"format": "tsv", "column": "2"}])
def test_leipzigs_ids_are_left_out(read, keys):
    assert read("a.txt", FILES["sentences.txt"], **keys) == TEXT


def test_a_table_without_a_header_gives_its_one_column_of_text(read, caplog):
    tatoeba = writers.each("{n}\tkan\t{text}\n", spell=str)
    assert read("a.tsv", tatoeba) == read("a.xlsx", xlsx(Sheet1=writers.ROWS[1:])) == TEXT
    with pytest.raises(
        AdaptError, match=r"`column` to the number of the column with the text: 1 \('The rain.*, 2 \('ಮಳೆ"
    ):
        read("b.tsv", writers.each_pair("{en}\t{kn}\n", str))
    assert read("b.tsv", writers.each_pair("{en}\t{kn}\n", str), column="2") == TEXT
    assert not caplog.text
    read("a.txt", tatoeba)
    assert "a table with ids. If it is one, set `format: tsv`" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "Sentences of May\t\n\t\n" + TEXT_FILES["sentences.txt"]),
        ("a.tsv", TEXT_FILES["a.csv"].partition("\n")[2]),
        ("wiki_01", "// exported in May\n" + TEXT_FILES["wiki_01"]),
    ],
    ids=["title", "commas", "comment"],
)
def test_ids_and_syntax_are_never_taken_for_the_text(read, name, content):
    assert read(name, content) == TEXT


def test_a_fault_in_a_po_file_is_located(read):
    with pytest.raises(AdaptError, match=r"a\.po as PO: Syntax error in po file \(line 2\)"):
        read("a.po", 'msgid "a"\nmsgstr "a "quote""\n')


def test_a_nested_field_is_named_with_dots(tmp_path):
    nested = [{"en": english, "kn": text} for english, text in PAIRS]
    records = [{"id": 1, "translation": pair} for pair in nested]
    write_parquet(parquet := tmp_path / "a.parquet", translation=nested)
    lines = save(tmp_path / "a.jsonl", list(map(json.dumps, records)))
    for path in parquet, lines, save(tmp_path / "a.json", json.dumps({"data": records})):
        with pytest.raises(AdaptError, match=r"`column`.*'translation.en', 'translation.kn'"):
            list(read_documents(Source(path=path)))
        assert list(read_documents(Source(path=path, column="translation.kn"))) == TEXT


def test_json_records_are_found_by_id_or_deep_within(read):
    assert read("a.json", json.dumps({f"id{n}": {"text": text} for n, text in enumerate(TEXT)})) == TEXT
    assert read("a.json", json.dumps({"data": {"items": TEXT}}), table="data.items") == TEXT


@pytest.mark.parametrize(
    ("language", "drawn", "cause"),
    [
        ("hin", "िदन भर बािरश हुई", "visual order"),
        ("ara", "رطملا لطه", "right to left, and a PDF stores such text in visual order"),
        ("kan", "ªÀÄ¼É §AvÀÄ PÉgÉ vÀÄA©vÀÄ", "Latin, not Kannada, so it is in a legacy font"),
        ("hin", "fnu Hkj ckfj'k gqbZ", "legacy font"),
        ("kan", "ಮ\ue001 ಬಂ\ue002", "fonts do not say which letters"),
    ],
)
def test_a_garbled_pdf_is_refused_unless_it_is_asked_for(read, caplog, language, drawn, cause):
    with pytest.raises(AdaptError, match=cause):
        read("a.pdf", pdf([drawn]), language)
    assert read("a.pdf", pdf([drawn]), language, format="pdf")
    assert cause in caplog.text


def test_a_paragraph_runs_on_over_a_page_number(read, caplog):
    first = ["Rain", "The rain fell all night on the well-", "kept fields, and by the morning the", "1"]
    content = pdf(first, ["lake was full.", "2"], [])
    expected = [
        "Rain",
        "The rain fell all night on the well-kept fields, and by the morning the lake was full.",
    ]
    assert read("a.pdf", content, "eng") == expected
    assert "1 of its 3 pages have no text layer" in caplog.text


def test_columns_under_a_wide_title_give_whole_paragraphs(read):
    title = "The long title of this page spans both of its two columns."
    left = "The rain fell all night on the", "fields, and by the morning the"
    right = "lake behind the school was so", "full that it ran over."
    drawn = "({}) Tj 0 -30 Td ({}) Tj 0 -14 Td ({}) Tj 140 14 Td ({}) Tj 0 -14 Td ({}) Tj".format(
        title, *left, *right
    )
    to_unicode = b"begincmap 1 beginbfrange <20> <7e> <0020> endbfrange endcmap"
    content = writers.pdf_of_streams(to_unicode, [f"BT /F 10 Tf 50 700 Td {drawn} ET".encode()])
    assert read("a.pdf", content, "eng") == [title, " ".join(left + right)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("scan.pdf", pdf([]), "has no text layer"),
        ("nudi.pdf", pdf(["ªÀÄ¼É §AvÀÄ"]), "legacy font"),
        ("ta.po", TRANSLATIONS["a.po"].replace("Language: kn", "Language: ta"), "has no text in kan"),
        ("tags.txt", "<s>one</s>\n<s>two</s>\n", "is mostly XML"),
        ("sources.xlsx", xlsx(Sheet1=[("file", "url"), ("c.txt", "b.html")]), "has several columns"),
        ("half.docx", FILES["a.docx"][:999], "as DOCX"),
        ("old.html", b"<p>caf\xe9", "`encoding`"),
        ("backup.zip", writers.zipped({"sources.csv": "file,url\nc.txt,b.html"}), "has several columns"),
    ],
    ids=["scan", "legacy font", "another language", "markup", "notes", "damage", "encoding", "backup"],
)
def test_a_file_with_nothing_to_give_is_left_out_of_its_folder(tmp_path, caplog, name, content, cause):
    for folder in "ab":
        save(tmp_path / folder / name, content)
    with pytest.raises(AdaptError, match=f"no file that can be used.*{cause}"):
        list(read_documents(Source(path=tmp_path), ["kan"]))
    save(tmp_path / "c.txt", TEXT)
    assert list(read_documents(Source(path=tmp_path), ["kan"])) == TEXT
    [warning] = caplog.messages
    assert "files left out: 2" in warning and cause in warning and str(tmp_path) not in warning


@pytest.mark.parametrize(
    ("name", "content"),
    [("b.csv", "file,url\na.txt,b.html"), ("b.tmx", TRANSLATIONS["a.tmx"].removesuffix("</tmx>\n"))],
    ids=["a table", "read in part"],
)
def test_other_faults_in_a_folder_are_errors(tmp_path, name, content):
    save(tmp_path / "a.txt", TEXT)
    save(tmp_path / name, content)
    with pytest.raises(AdaptError, match=name):
        list(read_documents(Source(path=tmp_path), ["kan"]))


@pytest.mark.parametrize("keys", [{}, {"format": "text"}])
@pytest.mark.parametrize("code", ["tar", "rar", "mo"])
def test_a_suffix_may_be_a_languages_code(read, code, keys):
    assert read(f"train.{code}", TEXT, **keys) == TEXT


def test_a_folder_of_pictures_is_sent_to_ocr(tmp_path):
    save(tmp_path / "1.jpg", b"\xff\xd8\xff")
    with pytest.raises(AdaptError, match="Run OCR"):
        list(read_documents(Source(path=tmp_path)))
