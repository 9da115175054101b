"""Whole records for tasks, and conversations."""

import csv
import json
import sqlite3
from contextlib import closing

import pyarrow
import pyarrow.parquet
import pytest

from adapt import AdaptError
from adapt.corpus import identify, identify_chat, read_conversations, read_records
from adapt.recipe import ChatSource, Data, Source
from tests.corpus.texts import save

FORMATS = ["jsonl", "json", "csv", "tsv", "parquet", "db"]
EXCHANGE = [
    {"role": "user", "content": "ನೀರು ಎಂದರೇನು?\n\nIn English."},
    {"role": "assistant", "content": "Water."},
]


def save_table(folder, suffix, records):
    path = folder / f"a.{suffix}"
    if suffix in ("jsonl", "json"):
        return save(path, [*map(json.dumps, records)] if suffix == "jsonl" else json.dumps(records))
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
        return path
    rows = [[cell if isinstance(cell, str) else json.dumps(cell) for cell in row.values()] for row in records]
    if suffix == "db":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"CREATE TABLE a ({', '.join(records[0])})")
            database.executemany(f"INSERT INTO a VALUES ({', '.join('?' * len(rows[0]))})", rows)
        return path
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="," if suffix == "csv" else "\t").writerows(
            [["A title"], records[0], *rows]
        )
    return path


def conversations(path, **keys):
    return list(read_conversations(ChatSource(path=path, **keys)))


@pytest.mark.parametrize("suffix", FORMATS)
def test_records_come_whole_under_the_spelling_asked_for(tmp_path, suffix):
    path = save_table(tmp_path, suffix, [{"Premise": "ಮಳೆ, ಗಾಳಿ", "label": "007", "note": "NA"}] * 2)
    rows = list(read_records(Source(path=path), ["premise", "label"]))
    assert [record for _, record in rows] == [{"premise": "ಮಳೆ, ಗಾಳಿ", "label": "007", "note": "NA"}] * 2
    assert rows[1][0] in (f"a.{suffix}, row 2", f"a.{suffix}, line 2", f"a.{suffix}, line 4")
    with pytest.raises(AdaptError, match=r"no column 'answer'.*'Premise', 'label', 'note'"):
        list(read_records(Source(path=path), ["label", "answer"]))


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("a.csv", ["a,b", "1,2", "1,2,3"], r"a\.csv, line 3: the row has 3 cells"),
        ("a.jsonl", ['{"a": 1}', "oops"], r"a\.jsonl, line 2: not valid JSON"),
        ("a.csv", ["a,b"], "is empty"),
        ("a.txt", ["words"], "has no columns"),
    ],
)
def test_one_bad_record_is_an_error(tmp_path, name, lines, message):
    with pytest.raises(AdaptError, match=message):
        list(read_records(Source(path=save(tmp_path / name, lines)), ["a"]))


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    "record",
    [
        {"id": "1", "Messages": EXCHANGE},
        {"instruction": "ನೀರು ಎಂದರೇನು?", "input": "In English.", "output": "Water."},
    ],
    ids=["messages", "instruction"],
)
def test_conversations_are_read_from_any_table(tmp_path, suffix, record):
    assert conversations(save_table(tmp_path, suffix, [record] * 3)) == [EXCHANGE] * 3


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": EXCHANGE[0]["content"], "completion": "Water."},
        {"prompt": EXCHANGE[:1], "completion": EXCHANGE[1:]},
        {"instruction": EXCHANGE[0]["content"], "input": "", "response": "Water.", "system": None},
        {"instruction": "ನೀರು ಎಂದರೇನು?", "question": "In English.", "answer": "Water."},
        {"question": "ನೀರು ಎಂದರೇನು?", "options": ["In English."], "answer": "Water."},
        {"instruction": "ನೀರು ಎಂದರೇನು?", "prompt": EXCHANGE[0]["content"], "output": "Water."},
        {"input": EXCHANGE[0]["content"], "output": "Water."},
        {"instruction": "ನೀರು ಎಂದರೇನು?", "context": ["In English."], "output": "Water.", "history": []},
        {
            "conversations": [
                {"from": "human", "value": EXCHANGE[0]["content"]},
                {"from": "gpt", "value": "Water."},
            ]
        },
    ],
)
def test_the_common_layouts_give_the_same_conversation(tmp_path, record):
    assert conversations(save(tmp_path / "a.json", json.dumps(record))) == [EXCHANGE]


def test_every_part_of_a_request_is_in_the_conversation(tmp_path, caplog):
    request = {"instruction": "A", "input": "B", "context": "C", "question": "D", "choices": ["E", "F"]}
    earlier = {"system_prompt": "S", "history": [{"prompt": "G", "response": "H"}], "id": "row"}
    [found] = conversations(save(tmp_path / "a.json", json.dumps(request | earlier | {"answer": "I"})))
    assert [turn["content"] for turn in found] == ["S", "G", "H", "A\n\nB\n\nC\n\nD\n\nE\n\nF", "I"]
    assert not caplog.text


def test_a_system_column_and_a_history_join_the_messages(tmp_path):
    record = {
        "system": "S",
        "history": [["A", "B"]],
        "messages": [{"role": "system", "content": "T"}, *EXCHANGE],
    }
    [found] = conversations(save(tmp_path / "a.json", json.dumps(record)))
    assert [turn["content"] for turn in found[:3]] == ["S\n\nT", "A", "B"] and found[3:] == EXCHANGE


@pytest.mark.parametrize(
    ("record", "name"),
    [
        ({"instruction": "A", "response": "B", "answer": "Another"}, "answer"),
        ({"instruction": "A", "response": "B", "hint": "Think of rain."}, "hint"),
        ({"instruction": "A", "response": "B", "history": "We spoke of rain."}, "history"),
        ({"messages": [EXCHANGE[0], EXCHANGE[1] | {"reasoning_content": "Hm."}]}, "reasoning_content"),
    ],
)
def test_text_with_no_place_in_the_conversation_is_named(tmp_path, caplog, record, name):
    assert len(conversations(save(tmp_path / "a.json", json.dumps(record)))) == 1
    assert f"the text in `{name}` is not trained on" in caplog.text


def test_an_empty_cell_from_pandas_is_not_the_word_nan(tmp_path):
    empty = dict.fromkeys(("system", "input", "history"), float("nan"))
    rows = [
        {"instruction": EXCHANGE[0]["content"], "output": answer, **empty}
        for answer in ("Water.", empty["input"])
    ]
    assert conversations(save(tmp_path / "a.jsonl", list(map(json.dumps, rows)))) == [EXCHANGE]


@pytest.mark.parametrize("history", [EXCHANGE, [[turn["content"] for turn in EXCHANGE]]])
def test_earlier_exchanges_come_first(tmp_path, history):
    record = {"instruction": EXCHANGE[0]["content"], "output": "Water.", "history": history}
    assert conversations(save(tmp_path / "a.json", json.dumps(record))) == [EXCHANGE * 2]


def test_column_names_the_messages_and_limit_keeps_conversations_whole(tmp_path):
    path = save_table(tmp_path, "jsonl", [{"dialogue": EXCHANGE, "system": "Be brief."}] * 9)
    with pytest.raises(
        AdaptError, match=r"(?s)most rows are bad.*needs `messages`.*\['dialogue', 'system'\]"
    ):
        conversations(path)
    expected = [{"role": "system", "content": "Be brief."}, *EXCHANGE]
    assert conversations(path, column="dialogue", limit=100) == [expected] * 2


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        (EXCHANGE[:1], "the conversation has no assistant turn"),
        ([{"role": "tool", "content": "x"}], "the role 'tool'"),
        ([{"role": "assistant", "content": None}], "the assistant turn has no valid text"),
        ([EXCHANGE[1] | {"tool_calls": [{"name": "add"}]}], "the assistant turn calls a tool"),
        ("hello", "`messages` is not a list"),
    ],
)
def test_a_bad_conversation_is_counted_and_located(tmp_path, caplog, messages, reason):
    path = save_table(tmp_path, "jsonl", [{"messages": turns} for turns in (EXCHANGE, messages, EXCHANGE)])
    assert conversations(path) == [EXCHANGE] * 2
    assert f"bad rows skipped: 1. The first: a.jsonl, line 2: {reason}" in caplog.text


def test_chat_has_an_identity_apart_from_the_corpus(tmp_path):
    target, chat = (
        str(save(tmp_path / "a.txt", "text")),
        save_table(tmp_path, "jsonl", [{"messages": EXCHANGE}]),
    )
    data = Data(target=target, chat=str(chat))
    assert identify(data) == identify(Data(target=target))
    before = identify_chat(data)
    save_table(tmp_path, "jsonl", [{"messages": EXCHANGE}] * 2)
    assert identify_chat(data) != before
    save_table(tmp_path, "jsonl", [{"text": "no conversation"}])
    with pytest.raises(AdaptError, match="needs `messages`"):
        identify_chat(data)
