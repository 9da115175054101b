import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from adapt import AdaptError
from adapt.corpus import identify, read_numbered
from adapt.recipe import Data, Source, dump_recipe, load_recipe
from tests.corpus.savings import write_sqlite
from tests.corpus.texts import read, save, sentences, size


def recipe_with(tmp_path, data):
    head = ["name: a", "language: kan", "tokenizer: {method: bpe}"]
    return load_recipe(save(tmp_path / "recipe.yaml", [*head, f"data: {data}"]))


def test_a_folder_is_read_in_order_and_says_what_it_passes_over(tmp_path, caplog):
    for name in ("b.TXT", "a/deep.txt", "README.txt", "photo.jpg", ".hidden.txt"):
        save(tmp_path / name, name)
    save(tmp_path / "c.csv", ["id,text", "1,cell"])
    save(tmp_path / "d.txt", "")
    assert read(tmp_path) == ["a/deep.txt", "b.TXT", "cell"]
    assert "files not read: 2 (README.txt, photo.jpg)" in caplog.text
    assert "d.txt contains no text" in caplog.text


@pytest.mark.parametrize("name", ["part_00", "part.dat"])
@pytest.mark.parametrize(
    "content", ["article", '{"id": "1", "text": "article"}', '[{"text": "article"}]', "id\ttext\n1\tarticle"]
)
def test_the_advice_for_a_folder_of_unknown_files_gives_their_text(tmp_path, name, content):
    save(tmp_path / "AA" / name, content)
    with pytest.raises(AdaptError, match=f"AA/{name}") as refusal:
        read(tmp_path)
    [advised] = re.findall(r"`format: (\w+)`", str(refusal.value))
    assert read(tmp_path, format=advised) == ["article"]


def test_a_glob_takes_suffixes_in_any_case_under_a_folder_with_brackets(tmp_path):
    folder = tmp_path / "texts [2024]"
    for name in ("a.txt", "b.TXT", "c.csv", "sub/d.txt"):
        save(folder / name, name)
    assert read(folder / "*.txt") == ["a.txt", "b.TXT"]
    assert read(folder / "**" / "*.txt") == ["a.txt", "b.TXT", "sub/d.txt"]


def test_a_file_with_this_very_name_wins_over_the_pattern(tmp_path):
    save(tmp_path / "x1.txt", "by pattern")
    assert read(tmp_path / "x[1].txt") == ["by pattern"]
    assert read(save(tmp_path / "x[1].txt", "by name")) == ["by name"]


@pytest.mark.parametrize(
    ("files", "keys", "expected"),
    [
        ({"a.txt": ["", "one", " ", "two"]}, {}, {2: "one", 4: "two"}),
        ({"a.txt": ["one", "", "two"], "b.txt": ["", "three"]}, {}, {1: "one", 3: "two", 5: "three"}),
        ({"a.txt": ["one", "", "", "two"]}, {"document": "paragraph"}, {1: "one", 2: "two"}),
        ({"a.csv": ["id,text", "1,one", "2,", "3,two"]}, {}, {1: "one", 3: "two"}),
        ({"a.txt": ["id,text", "", "one"]}, {}, {1: "id,text", 3: "one"}),
        ({"a.txt": ["one", "", "two", "three"]}, {"limit": 6}, {1: "one", 3: "two"}),
    ],
    ids=["lines", "two files", "paragraphs", "rows", "with a warning", "with a limit"],
)
def test_numbered_documents_count_the_blank_ones(tmp_path, files, keys, expected):
    for name, lines in files.items():
        save(tmp_path / name, lines)
    assert read_numbered(Source(path=tmp_path, **keys)) == expected


def test_limit_stops_reading_between_documents(tmp_path):
    texts = sentences(500)
    path = save(tmp_path / "a.txt", "\n".join(texts).encode() + b"\n\xff never reached")
    taken = read(path, limit="20KB")
    assert taken == texts[: len(taken)]
    assert size(taken) <= 20_000 < size(texts[: len(taken) + 1])


def test_limit_cuts_one_long_book_between_words(tmp_path):
    [book] = sentences(1, length=2000)
    [taken] = read(save(tmp_path / "a.txt", book), limit=5000)
    assert book.startswith(taken + " ")
    assert 4900 < size([taken]) <= 5000


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("missing.txt", "no file or folder at .*missing.txt"),
        ("'*.csv'", "No file matches"),
        ("blank.txt", "blank.txt is empty"),
        ("{path: a.txt, column: body}", "`column` does not apply .* read as text"),
        ("{path: a.txt, batch_size: 1000}", "`batch_size` does not apply"),
        ("{path: a.db, document: line}", "`document` does not apply .* read as sqlite"),
        ("{path: a.db, column: body}", "has no column 'body'"),
        ("{path: a.txt, config: kn}", "`config` does not apply"),
        ("{dataset: a/b, encoding: utf-8}", "`encoding` does not apply"),
        ("{dataset: a/b, path: a.txt}", "either `path` or `dataset`"),
        ("{path: a.txt, encoding: base64}", "expected an encoding"),
        ("a.txt, eval: {a: {path: a.txt, weight: 2}}", "remove its `weight`"),
        ("a.txt, eval: {a: blank.txt}", "blank.txt is empty"),
        ("a.txt, min_stop_word_share: 0.2", "needs a list of `stop_words`"),
        ("a.txt, stop_words: missing.txt", "cannot read .*missing.txt"),
        ("a.txt, min_characters: 9, max_characters: 5", "below `min_characters`"),
        ("a.txt, boilerplate_repeats: 1", "every line"),
    ],
)
def test_faults_are_met_before_any_long_work(tmp_path, target, message):
    save(tmp_path / "a.txt", "text")
    save(tmp_path / "blank.txt", "\ufeff \r\n")
    write_sqlite(tmp_path / "a.db")
    with pytest.raises(AdaptError, match=message):
        identify(recipe_with(tmp_path, f"{{target: {target}}}").data)


def test_a_dumped_recipe_loads_again(tmp_path):
    save(tmp_path / "words.txt", "\ufeffna\r\nno\r\nnull\r\n")
    sources = "[a.txt, {path: a.db, batch_size: 50k, weight: 2}, {dataset: a/b, limit: 1MB}]"
    recipe = recipe_with(tmp_path, f"{{target: {sources}, eval: {{a: b.txt}}, stop_words: words.txt}}")
    assert recipe.data.stop_words == ("na", "no", "null")
    assert load_recipe(save(tmp_path / "dumped.yaml", dump_recipe(recipe))).data == recipe.data


def test_identity_follows_content_and_not_place_time_or_training_keys(tmp_path):
    path = save(tmp_path / "here" / "a.txt", "one")
    identity = identify(Data(target=[str(path.parent)]))
    assert list(identity) == ["data.target"]

    moved = shutil.copytree(path.parent, tmp_path / "there")
    os.utime(moved / "a.txt", (0, 0))
    same = Data(target=[{"path": moved, "weight": 3, "document": "line"}], replay_share=0.5, normalize="none")
    assert identify(same) == identity

    assert identify(Data(target=[{"path": moved, "limit": 99}])) != identity
    assert identify(Data(target=[str(moved)], normalize="nfc")) == {**identity, "data.normalize": "nfc"}
    os.utime(save(moved / "a.txt", "two"), (0, 0))
    assert identify(Data(target=[str(moved)])) != identity


def test_rows_still_in_a_write_ahead_log_are_read_and_change_the_identity(tmp_path):
    write_sqlite(path := tmp_path / "a.db", journal="wal")
    data = Data(target=[str(tmp_path)])
    before = identify(data)
    assert identify(data) == before
    with closing(sqlite3.connect(path)) as crawler:
        crawler.execute("INSERT INTO pages VALUES (NULL, 'newest')")
        crawler.commit()
        assert read(tmp_path)[-1] == "newest"
        assert identify(data) != before


def test_importing_the_corpus_loads_no_heavy_library():
    heavy = {"torch", "datasets", "pyarrow", "huggingface_hub"}
    code = f"import sys, adapt.corpus; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
