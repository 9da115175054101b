"""Input that is easily taken for something else."""

import json

import pytest

from adapt import AdaptError
from adapt.corpus import read_documents
from adapt.corpus.characters import usual_scripts
from adapt.corpus.held_out import HeldOut, Unseen
from adapt.recipe import Data, Source


@pytest.fixture
def read(tmp_path):
    def run(name, text, **keys):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return list(read_documents(Source(path=tmp_path / name, **keys)))

    return run


def test_a_text_beside_a_list_of_objects_needs_a_choice(read):
    text = '{"text": "Title", "documents": [{"text": "one"}]}'
    with pytest.raises(AdaptError, match=r"`table`.*`column`"):
        read("a.json", text)
    assert read("a.json", text, table="documents") == ["one"]
    assert read("a.json", text, column="text") == ["Title"]
    assert read("a.json", '{"text": "one", "tags": ["a"]}') == ["one"]


def test_a_sole_field_that_is_joined_by_another_is_refused(read):
    text = '{"url": "a"}\n' * 100 + '{"url": "a", "text": "one"}\n'
    with pytest.raises(AdaptError, match=r"line 101.*`column`.*'url', 'text'"):
        read("a.jsonl", text)


def test_extra_empty_cells_are_accepted_only_if_all_rows_have_them(read, caplog):
    assert read("a.csv", "id,text,source\n1,one,a,\n2,two,b,\n") == ["one", "two"]
    assert read("a.csv", "id,text,source\n1,one,a\n2,Rain fell, and we left,\n") == ["one"]
    assert "line 3: the row has 4 cells, but the header has 3" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "id,text,\n1,one,\n2,Rain fell, and we left\n3,three,\n",
        "id,text,,\n1,one,,\n2,Rain fell, and we left,\n3,three\n",
        "text,\none,\nRain fell, and we left\nthree,\n",
        "text,id,\none,1,\nRain fell, and we left,2\nthree,3,\n",
        "id;text;\n1;one;\n2;Rain fell; we left\n3;three;\n",
    ],
)
def test_text_that_spills_into_a_column_without_a_name_is_reported(read, caplog, text):
    assert read("a.csv", text) == ["one", "Rain fell", "three"]
    assert "a.csv, line 3: text after the last named column was left out. Put quotes around" in caplog.text


def test_notes_in_a_column_without_a_name_cost_no_row(read):
    assert read("a.csv", "id,text,\n1,Rain fell,checked\n2,It cleared,to check\n") == [
        "Rain fell",
        "It cleared",
    ]


def test_empty_columns_without_a_name_are_read_past(read, caplog):
    assert read("a.csv", 'id,text,,\n1,"one, two",,\n2,three, ,\n3,four\n') == ["one, two", "three", "four"]
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("id;text\n2;We send audio, text, video\n", None, ["We send audio, text, video"]),
        ("text\nWe send audio, text, video\none\n", None, ["We send audio, text, video", "one"]),
        ('id,body\n1,"Of\nmind, body, and soul"\n2,two\n', "body", ["Of\nmind, body, and soul", "two"]),
        ("Text\nid,text\n1,one\n", None, ["one"]),
    ],
)
def test_a_data_row_does_not_beat_the_header(read, text, column, expected):
    assert read("a.csv", text, column=column) == expected


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ('<?xml version="1.0"?><TEI>' + "Rain fell all night. " * 50 + "</TEI>", "mostly XML"),
        ("<p>Rain fell all night long.</p>\n<p>The lake is full again.</p>", "mostly XML or HTML tags"),
        ("\\c 1\n\\v 1 In the beginning it rained.\n\\v 2 The lake was full.", "USFM"),
        ("{\\rtf1 " + "Rain fell all night. " * 50 + "}", "RTF"),
        ("{{Infobox lake|name=Kere|depth=3}}\n[[Category:Lakes]]\nIt is full.", "wiki markup"),
        ("0:00:01.000,0:00:02.000\nRain fell all night long, and\nthe lake is full again.", "time codes"),
        ('\n{"text": "one"}\n', "`format: jsonl`"),
        ('```\n{"text": "one"}\n{"text": "two"}\n```', "`format: jsonl`"),
        ('\n[{"text": "one"}]', "`format: json`"),
        (json.dumps([{"text": "one"}], indent=2), "`format: json`"),
        (json.dumps(["one", "two"], indent=2), "`format: json`"),
        ("<TEI><p>" + "Rain fell all night. " * 50 + "</p></TEI>", "mostly XML"),
        ('<doc id="1" title="Rain">\n<p>\nRain fell all night long.\n</p>\n</doc>', "mostly XML"),
    ],
)
def test_markup_is_not_taken_for_prose(read, text, remedy):
    with pytest.raises(AdaptError, match=remedy):
        read("a.txt", text)
    assert read("a.txt", text, format="text", document="file") == [text.strip()]


@pytest.mark.parametrize(
    "text",
    [
        "[1] Rain, then sun.",
        "<Rain> fell.",
        "<b>Rain fell.\n<b>It cleared.",
        "[{sic}] Rain.",
        '["Rain"]',
        "<<Rain fell.>>\n<<It cleared.>>",
        "<NAME> walked all the way to <PLACE>\n<USER> wrote of the rain at <URL>",
        '<?xml version="1.0"?>\nRain fell.\nIt cleared.',
        "<!DOCTYPE html>\nRain fell all night.\nIt cleared.",
    ],
)
def test_prose_may_start_with_a_bracket(read, text):
    assert read("a.txt", text) == text.split("\n")


@pytest.mark.parametrize("word", ["และ", "និង", "ແລະ", "နှင့်", "的"])
def test_stop_words_of_a_script_without_spaces_are_refused(word):
    with pytest.raises(ValueError, match=r"no spaces.*min_script_share"):
        Data(target="a.txt", stop_words=[word])


@pytest.mark.parametrize("mark", "།។။።।")
def test_a_sentence_ends_without_a_space(mark):
    first, second = "ཀ" * 30 + mark, "ཁ" * 30 + mark
    found = HeldOut([Unseen([first + second])]).remove_from([f"rain {second}".encode()])
    assert list(found) == [(0, b"rain", second.encode())]


@pytest.mark.parametrize("pattern", ["", "*"])
def test_what_windows_leaves_in_a_folder_is_not_read(tmp_path, pattern):
    for name in ("a.txt", "Thumbs.db", "desktop.ini"):
        (tmp_path / name).write_text(name)
    assert list(read_documents(Source(path=tmp_path / pattern))) == ["a.txt"]


@pytest.mark.parametrize("name", ["dataset_dict.json", "state.json"])
@pytest.mark.parametrize("content", ["{", "{}", "[]", '{"splits": 1, "_data_files": [{"filename": 1}]}'])
def test_a_broken_saved_dataset_is_named(tmp_path, name, content):
    (tmp_path / "dataset_info.json").write_text("{}")
    (tmp_path / name).write_text(content)
    with pytest.raises(AdaptError, match=f"Cannot read {tmp_path} as a saved dataset"):
        list(read_documents(Source(path=tmp_path)))


@pytest.mark.parametrize("pattern", ["", "*"])
def test_a_journal_is_left_out_only_beside_its_database(tmp_path, pattern):
    (tmp_path / "medical-journal").mkdir()
    for name in ("medical", "medical-journal/a.txt", "b.txt", "b.txt-journal", "~$b.txt"):
        (tmp_path / name).write_text(name)
    found = read_documents(Source(path=tmp_path / pattern, format="text"))
    assert sorted(found) == ["b.txt", "medical", "medical-journal/a.txt"]


def test_lines_of_json_cells_are_not_one_list(read):
    with pytest.raises(AdaptError, match="most rows are bad"):
        read("a.jsonl", '["id1", "Rain."]\n["id2", "Sun."]\n')
    assert read("a.jsonl", '[{"text": "a"}, {"text": "b"}]\n[{"text": "c"}]\n') == ["a", "b", "c"]


def test_a_list_beside_the_text_is_named(read, caplog):
    assert read("a.json", '{"text": "Title", "paragraphs": ["Rain.", "Sun."]}') == ["Title"]
    assert "['paragraphs'], set the source's `table`" in caplog.text


@pytest.mark.parametrize("header", ["id,text,url", '"id";"Text"'])
def test_a_table_named_as_text_is_pointed_out(read, header, caplog):
    assert read("a.txt", "Rain, text, sun\n") == ["Rain, text, sun"] and not caplog.text
    assert read("a.txt", f"{header}\n1,Rain.,x\n") == [header, "1,Rain.,x"]
    assert "set `format: csv`" in caplog.text


def test_a_remark_is_made_once_with_its_count(read, caplog):
    assert len(read("a.csv", "id,text,\n" + "1,Rain, then sun.\n" * 50)) == 50
    (warning,) = caplog.messages
    assert "line 2" in warning and "49 more places" in warning


def test_an_unnamed_language_has_no_usual_script():
    assert usual_scripts(["und"]) == set() != usual_scripts(["kan"])
