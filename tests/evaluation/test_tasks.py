import json

import pyarrow
import pyarrow.parquet
import pytest
from pydantic import ValidationError

from adapt.errors import AdaptError
from adapt.evaluation.tasks import Example, load_task
from adapt.recipe import Evaluation, Task

CAUSES = [
    {"premise": "ನೆಲ ಒದ್ದೆಯಾಗಿದೆ", "one": "ಮಳೆ ಬಂತು", "two": "ಬಿಸಿಲು ಬಂತು", "question": "cause", "label": 0},
    {"premise": "{{ 7 * 7 }} <b>&", "one": "{% raw %}", "two": "NA", "question": "effect", "label": 1},
]
COPA = {
    "name": "causes",
    "type": "multiple_choice",
    "prompt": "{{ premise }} {{ 'ಏಕೆಂದರೆ' if question == 'cause' else 'ಆದ್ದರಿಂದ' }}",
    "choices": ["{{ one }}", "{{ two }}"],
    "answer": "label",
}
EXPECTED = {
    Example("ನೆಲ ಒದ್ದೆಯಾಗಿದೆ ಏಕೆಂದರೆ", ("ಮಳೆ ಬಂತು", "ಬಿಸಿಲು ಬಂತು"), 0),
    Example("{{ 7 * 7 }} <b>& ಆದ್ದರಿಂದ", ("{% raw %}", "NA"), 1),
}
TOPICS = [{"text": f"story {n}", "topic": ("sports", "health", "Sports ")[n % 3]} for n in range(20)]
SIB = {"name": "topics", "type": "classification", "prompt": "{{ text }}\nTopic:", "answer": "topic"}


@pytest.fixture
def load(tmp_path):
    def load_rows(rows, keys, seed=0, **changes):
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return load_task(Task(**{**keys, "data": str(tmp_path / "rows.jsonl"), **changes}), seed)

    return load_rows


def test_cells_stay_text_in_templates(load):
    assert set(load(CAUSES, COPA).examples) == EXPECTED


def test_a_column_within_a_condition_may_be_empty(load):
    rows = [CAUSES[0] | {"question": None}]
    found = load(rows, COPA, prompt="{% if question %}{{ question }}: {% endif %}{{ premise }}")
    assert found.examples[0].prompt == CAUSES[0]["premise"]


def test_a_spreadsheet_and_a_data_frame_give_the_same_examples(load, tmp_path):
    lines = [
        "Premise;ONE;two;Question;Label",
        *(";".join(f"{cell} " for cell in row.values()) for row in CAUSES),
    ]
    (tmp_path / "sheet.csv").write_text("\r\n".join([*lines, ";;;;"]), "utf-8-sig")
    rows = [row | {"label": float(row["label"])} for row in CAUSES]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "frame.parquet")
    for name in ("sheet.csv", "frame.parquet"):
        assert set(load([], COPA, data=str(tmp_path / name)).examples) == EXPECTED


@pytest.mark.parametrize(
    ("choices", "answer"),
    [
        ({"A": "{{ row['first one'] }}", "B": "{{ options[1] }}"}, "b"),
        ({1: "{{ row['first one'] }}", 2: "no"}, 2),
        ("options", "1"),
    ],
)
def test_choices_by_letter_by_number_or_from_a_list(load, choices, answer):
    row = {"premise": "Rain?", "first one": "yes", "options": ["yes", "no"], "label": answer}
    found = load([row], COPA, prompt="{{ premise }}", choices=choices)
    assert found.examples == (Example("Rain?", ("yes", "no"), 1),)


@pytest.mark.parametrize(
    ("choices", "offered"),
    [
        (None, ("health", "sports")),
        (["health", "sports", "travel"], ("health", "sports", "travel")),
        ({"health": "ಆರೋಗ್ಯ", "sports": "ಕ್ರೀಡೆ"}, ("ಆರೋಗ್ಯ", "ಕ್ರೀಡೆ")),
    ],
)
def test_classes_are_found_listed_or_given_other_words(load, choices, offered):
    examples = load(TOPICS, SIB, choices=choices).examples
    assert {example.choices for example in examples} == {offered}
    assert Example("story 2\nTopic:", offered, 1) in examples


def test_shots_are_never_scored_and_the_sample_follows_the_seed(load):
    found = load(TOPICS, SIB, shots=2)
    shots = found.few_shot.removesuffix("\n\n").split("\n\n")
    scored = [f"{example.prompt} {example.answer_text}" for example in found.examples]
    assert sorted(shots + scored) == sorted(
        f"{r['text']}\nTopic: {r['topic'].strip().lower()}" for r in TOPICS
    )
    assert load(TOPICS, SIB, shots=2, examples=5).examples == found.examples[:5]
    assert load(TOPICS, SIB, seed=1, shots=2) != found


def test_translations_come_from_a_column_or_a_parallel_file(load, tmp_path):
    keys = {"name": "words", "type": "translation", "prompt": "{{ text }} ="}
    table = load([{"text": "rain", "kan": "ಮಳೆ"}, {"text": "sun", "kan": "ಬಿಸಿಲು"}], keys, answer="kan")
    (tmp_path / "eng.txt").write_text("rain\nsun\n")
    (tmp_path / "kan.txt").write_text("ಮಳೆ\r\nಬಿಸಿಲು", "utf-8-sig")
    files = {"data": str(tmp_path / "eng.txt"), "references": str(tmp_path / "kan.txt")}
    assert load([], keys, **files) == table
    assert Example("rain =", (), "ಮಳೆ") in table.examples
    (tmp_path / "kan.txt").write_text("ಮಳೆ", "utf-8")
    with pytest.raises(AdaptError, match="`data` has 2 lines of text and `references` has 1"):
        load([], keys, **files)


@pytest.mark.parametrize(
    ("keys", "cells", "cause"),
    [
        ({"data": "/nowhere/rows.jsonl"}, {}, "no file or folder"),
        ({"answer": "gold"}, {}, "no column 'gold'.*'label'"),
        ({"prompt": "{{ premis }}"}, {}, "no column 'premis'.*'premise'"),
        ({"prompt": "{{ premise }"}, {}, "`prompt` is not a valid template"),
        ({"prompt": "{{ premise | loud }}"}, {}, "`prompt` is not a valid template"),
        ({"prompt": "{premise} because"}, {}, "double braces: {{premise}}"),
        ({"prompt": "{{ premise.__class__ }}"}, {}, "line 1: cannot fill in `prompt`"),
        ({"choices": "one"}, {}, "`one` does not hold a list"),
        ({"choices": ["one", "two"]}, {}, "double braces"),
        ({"shots": 2}, {}, "none is left to score"),
        ({}, {"label": 2}, "line 2: the answer '2' is not one of 0, 1"),
        ({}, {"label": None}, "line 2: `label` should hold one value"),
        ({}, {"two": None}, "line 2: `two` is empty"),
        ({}, {"premise": " "}, "line 2: `premise` is empty"),
        ({"type": "classification", "choices": None}, {"label": 0}, "Every row has the same `label`"),
    ],
)
def test_a_faulty_task_names_its_cause(load, keys, cells, cause):
    with pytest.raises(AdaptError, match=f"^The task causes: .*{cause}"):
        load([CAUSES[0], CAUSES[1] | cells], COPA, **keys)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"choices": None}, "`choices` is required"),
        ({"choices": ["{{ one }}"]}, "two or more texts"),
        ({"answer": None}, "`answer` is required"),
        ({"references": "kan.txt"}, "only a translation"),
        ({"type": "translation"}, "has no `choices`"),
        ({"data": {"path": "rows.csv", "limit": "1MB"}}, "`limit` does not apply"),
        ({"name": "topics"}, "2 tasks are named 'topics'"),
    ],
)
def test_keys_that_do_not_suit_a_task_are_refused(keys, cause):
    with pytest.raises(ValidationError, match=cause):
        Evaluation(tasks=[{**COPA, "data": "rows.csv", **keys}, {**SIB, "data": "rows.csv"}])


def test_blank_lines_keep_their_place_in_parallel_files(load, tmp_path):
    files = {"data": str(tmp_path / "eng.txt"), "references": str(tmp_path / "kan.txt")}
    keys = {"name": "words", "type": "translation", "prompt": "{{ text }}"}
    (tmp_path / "eng.txt").write_text("rain\n\nsun\n")
    (tmp_path / "kan.txt").write_text("ಮಳೆ\n \nಬಿಸಿಲು\n\n", "utf-8")
    assert set(load([], keys, **files).examples) == {Example("rain", (), "ಮಳೆ"), Example("sun", (), "ಬಿಸಿಲು")}
    (tmp_path / "kan.txt").write_text("ಮಳೆ\nಕೆರೆ\n\n", "utf-8")
    with pytest.raises(AdaptError, match="Line 2 has no text in `data`"):
        load([], keys, **files)
