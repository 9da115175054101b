import gzip
import json
import sqlite3
from contextlib import closing
from typing import get_args

import pytest
from xopen import xopen

from adapt import AdaptError
from adapt.corpus.readers import READERS, Reader
from adapt.corpus.readers.common import MAX_DOCUMENT_BYTES, read_lines
from adapt.recipe import Format, Source
from tests.corpus.savings import SAMPLE, SAVINGS, table, write_parquet, write_sqlite
from tests.corpus.texts import read, save, sentences


@pytest.mark.parametrize("saving", SAVINGS, ids=str)
def test_any_way_of_saving_gives_the_sample_or_names_the_cause(tmp_path, saving):
    saving.write(path := tmp_path / saving.name)
    if saving.refusal:
        with pytest.raises(AdaptError, match=saving.refusal):
            read(path)
    else:
        assert read(path) == SAMPLE


@pytest.mark.parametrize(
    ("document", "expected"),
    [("line", ["a", "b", "c"]), ("paragraph", ["a\n  b", "c"]), ("file", ["a\n  b\n \n\nc"])],
)
def test_a_document_is_a_line_a_paragraph_or_a_file(tmp_path, document, expected):
    assert read(save(tmp_path / "a.txt", "\r\na\r\n  b\r\n \r\n\r\nc\r\n"), document=document) == expected


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "gb18030"])
@pytest.mark.parametrize(("name", "text"), [("a.csv", table()), ("a.json", json.dumps(SAMPLE))])
def test_the_encoding_key_reads_other_encodings(tmp_path, name, text, encoding):
    assert read(save(tmp_path / name, text.encode(encoding)), encoding=encoding) == SAMPLE


def test_bytes_that_do_not_decode_are_located(tmp_path):
    path = save(tmp_path / "a.txt", "\r\n".join(sentences(700)).encode() + b"\r\ncaf\xe9\r\nmore\r\n")
    with pytest.raises(AdaptError, match=r"a\.txt, line 701: the byte 0xE9 .*`encoding`"):
        read(path)


def test_utf_16_that_is_also_valid_utf_8_is_refused(tmp_path):
    content = "नमक कम\nजल कल\nघर पर\n".encode("utf-16-le")
    content.decode()
    with pytest.raises(AdaptError, match="`encoding`"):
        read(save(tmp_path / "a.txt", content))


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2", "xz"])
@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:-9] + bytes(4) + b[-5:-1]])
def test_a_damaged_archive_is_refused(tmp_path, suffix, damage):
    with xopen(path := tmp_path / f"a.txt.{suffix}", "w", threads=0) as file:
        file.write("\n".join(sentences(300)))
    with pytest.raises(AdaptError, match=r"a\.txt"):
        read(save(path, damage(path.read_bytes())))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xls", b"any", "as XLSX or CSV"),
        ("a.doc", b"any", "as DOCX"),
        ("a.7z", b"any", "Unpack"),
        ("a.warc.gz", b"any", "WET"),
        ("a.parquet", b"not parquet", "as Parquet"),
        ("a.db", b"not a database" * 20, "as SQLite"),
        ("a.txt", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_an_unsupported_file_is_refused_with_advice(tmp_path, name, content, cause):
    with pytest.raises(AdaptError, match=cause):
        read(save(tmp_path / name, content))


@pytest.mark.parametrize(
    ("name", "opening", "piece", "keys"),
    [
        ("a.txt.gz", "", "x" * 1000, {}),
        ("a.txt.gz", "", "x" * 999 + "\n", {"document": "file"}),
        pytest.param("a.csv.gz", 'id,text\n1,"', "x" * 999 + "\n", {}, marks=pytest.mark.slow),
        pytest.param("a.json.gz", '["', "x" * 1000, {}, marks=pytest.mark.slow),
    ],
    ids=["line", "file", "cell", "string"],
)
def test_a_huge_document_is_refused_without_being_read_to_its_end(tmp_path, name, opening, piece, keys):
    megabyte = gzip.compress(piece.encode() * 1000)
    content = gzip.compress(opening.encode()) + megabyte * (MAX_DOCUMENT_BYTES // 10**6 + 5) + b"not gzip"
    with pytest.raises(AdaptError, match=r"line \d: one document is over the limit of 64 MB"):
        read(save(tmp_path / name, content), **keys)


def test_a_stray_quote_swallows_no_tsv_rows(tmp_path):
    texts = ['"opens here', "second", 'ends here"', "fourth"]
    path = save(tmp_path / "a.tsv", ["id\ttext", *(f"{n}\t{text}" for n, text in enumerate(texts))])
    assert read(path) == texts


def test_tsv_quotes_that_could_be_either_need_the_quoting_key(tmp_path):
    path = save(tmp_path / "a.tsv", ["id\ttext", "1\tplain", '2\t"Come in."'])
    with pytest.raises(AdaptError, match=r"a\.tsv, line 3: .*`quoting: true`"):
        read(path)
    assert read(path, quoting=True) == ["plain", "Come in."]
    assert read(path, quoting=False) == ["plain", '"Come in."']


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_a_quoted_cell_may_hold_line_breaks(tmp_path, name, delimiter):
    path = save(
        tmp_path / name, f'id{delimiter}text\r\n1{delimiter}"one\r\n\r\ntwo"\r\n2{delimiter}three\r\n'
    )
    assert read(path) == ["one\n\ntwo", "three"]


def test_a_csv_quote_that_runs_on_is_located(tmp_path):
    path = save(tmp_path / "a.csv", ["id,text", "1,fine", '2,"opens here', "3,third"])
    with pytest.raises(AdaptError, match=r"a\.csv, line 3: .*`quoting: false`"):
        read(path)
    assert read(path, quoting=False) == ["fine", '"opens here', "third"]


def test_two_stray_csv_quotes_that_make_a_valid_cell_are_reported(tmp_path, caplog):
    read(save(tmp_path / "a.csv", ["id,text", '1,"opens here', "2,second", '3,ends here"', "4,fourth"]))
    assert "a.csv, line 2: a quoted cell seems to contain further rows" in caplog.text


def test_a_cell_of_two_lines_with_a_comma_gives_no_warning(tmp_path, caplog):
    assert read(save(tmp_path / "a.csv", ["id,text", '1,"Who is it?', 'Me, Ravi."'])) == [
        "Who is it?\nMe, Ravi."
    ]
    assert not caplog.text


def test_a_sheet_of_empty_cells_is_empty(tmp_path):
    with pytest.raises(AdaptError, match="is empty"):
        read(save(tmp_path / "a.csv", [",,", ",,"]))


def test_a_row_with_an_unquoted_comma_is_bad_and_not_cut_short(tmp_path, caplog):
    assert read(save(tmp_path / "a.csv", ["id,text", "1,one", "2,two, more", "3,three"])) == ["one", "three"]
    assert "a.csv, line 3: the row has 3 cells, but the header has 2" in caplog.text


@pytest.mark.parametrize("top", [["sentence"], ["Collected in May", "", "sentence"], ["ವಾಕ್ಯ"]])
def test_a_sole_csv_column_is_found_and_keeps_its_commas(tmp_path, top):
    texts = ["Yes, it rained all night.", "The lake is full again."]
    assert read(save(tmp_path / "a.csv", [*top, *texts])) == texts


def test_a_sole_csv_column_without_a_header_loses_no_line(tmp_path):
    path = save(tmp_path / "a.csv", texts := ["It rained all night.", "The lake is full again."])
    with pytest.raises(AdaptError, match="`header: false`"):
        read(path)
    assert read(path, header=False) == texts


def test_a_cell_that_says_text_is_not_the_header(tmp_path):
    path = save(tmp_path / "a.csv", ["id,type,body", "1,text,one", "2,photo,two"])
    with pytest.raises(AdaptError, match="'id', 'type', 'body'"):
        read(path)
    assert read(path, column="Body") == ["one", "two"]


def test_only_the_text_field_of_json_lines_is_read_and_bad_rows_are_located(tmp_path, prepared):
    texts = sentences(300)
    metas = [None] * 298 + ["a string", {"an": "object"}]
    rows = [json.dumps({"text": text, "meta": meta}) for text, meta in zip(texts, metas, strict=True)]
    rows += ['{"meta": 1}', '{"text": "cut', '{"text": 7}', r'{"text": "\ud83d"}', '{"text": null}']
    path = save(tmp_path / "a.jsonl", rows)
    assert read(path) == texts
    statistics = prepared(str(path)).statistics()
    [source] = statistics["target"]["sources"]
    assert (source["bad_rows"]["count"], source["empty_rows"]) == (4, 1)
    assert [example.split(":")[0] for example in source["bad_rows"]["examples"]] == [
        f"a.jsonl, line {number}" for number in range(301, 305)
    ]
    assert "line 301: no 'text' field" in statistics["warnings"][0]


@pytest.mark.parametrize("keys", [{}, {"limit": 5}])
def test_a_source_that_is_mostly_bad_is_refused(tmp_path, keys):
    path = save(tmp_path / "a.jsonl", ["oops"] * 3 + ['{"text": "fine"}'] * 2)
    with pytest.raises(AdaptError, match=r"(?s)most rows are bad \(3 of 5\).*a\.jsonl, line 1"):
        read(path, **keys)


def test_a_json_object_is_one_document_or_holds_the_list_that_table_names(tmp_path):
    path = save(tmp_path / "a.json", json.dumps({"body": "the page", "comments": [{"text": "a comment"}]}))
    assert read(path, column="body") == ["the page"]
    assert read(path, table="comments") == ["a comment"]


def test_sqlite_lists_its_tables_and_columns_and_stays_unchanged(tmp_path):
    write_sqlite(path := tmp_path / "a.db", "pages", 'the "body"')
    write_sqlite(path, "links")
    before = path.read_bytes()
    with pytest.raises(AdaptError, match=r"`table`.*'pages', 'links'"):
        read(path)
    with pytest.raises(AdaptError, match=r"`column`.*'id', 'the \"body\"'"):
        read(path, table="pages")
    with pytest.raises(AdaptError, match="has no table"):
        read(path, table="pages; DROP TABLE links")
    assert read(path, table="PAGES", column='the "body"', batch_size=2) == SAMPLE
    assert path.read_bytes() == before


def test_sqlite_views_and_blobs_in_another_encoding_are_read(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "a.db")) as database, database:
        database.execute("CREATE TABLE pages (lang, text)")
        database.executemany("INSERT INTO pages VALUES (?, ?)", [("en", "tea"), ("fr", b"caf\xe9")])
        database.execute("CREATE VIEW french AS SELECT text FROM pages WHERE lang = 'fr'")
    with pytest.raises(AdaptError, match=r"a\.db, row 2: .*`encoding`"):
        read(path)
    assert read(path, table="french", encoding="cp1252") == ["café"]


def test_a_parquet_column_of_numbers_is_refused(tmp_path):
    write_parquet(path := tmp_path / "a.parquet")
    with pytest.raises(AdaptError, match="row 1: 0 is not text"):
        read(path, column="id")


def test_folders_saved_by_datasets_are_read(tmp_path):
    from datasets import Dataset, DatasetDict, load_from_disk

    train, test = Dataset.from_dict({"text": SAMPLE}), Dataset.from_dict({"body": ["held back"]})
    train.save_to_disk(tmp_path / "plain", num_shards=2)
    DatasetDict(train=train, test=test, empty=test.select([])).save_to_disk(tmp_path / "splits")
    load_from_disk(tmp_path / "plain").map(lambda row: {"text": "a cache file is not part of the dataset"})
    assert read(tmp_path / "plain") == read(tmp_path / "splits") == SAMPLE
    assert read(tmp_path / "splits", split="test") == ["held back"]
    with pytest.raises(AdaptError, match=r"\['train', 'test', 'empty'\]"):
        read(tmp_path / "splits", split="dev")
    with pytest.raises(AdaptError, match="`split` does not apply"):
        read(tmp_path / "plain", split="train")


def test_the_recipe_offers_each_reader_and_knows_its_keys():
    assert set(READERS) == set(get_args(Format))
    assert {key for reader in READERS.values() for key in reader.keys} <= set(Source.model_fields)


def test_a_new_reader_is_one_function_and_one_line_in_the_table(tmp_path, monkeypatch):
    def read_lyrics(file, source, columns):
        for number, line in enumerate(read_lines(file.path, source.encoding), 1):
            yield "line", number, line.partition("]")[2]

    monkeypatch.setitem(READERS, "lrc", Reader(read_lyrics, [".lrc"], ["encoding"]))
    save(tmp_path / "a.LRC.gz", gzip.compress(b"[00:01.00]caf\xe9\n\n"))
    assert read(tmp_path, encoding="cp1252") == ["café"]
    with pytest.raises(AdaptError, match=r"`column` does not apply .* read as lrc"):
        read(tmp_path, column="text")
