"""Tasks of questions with short answers. The rows are model-written."""

import json
import os

import pytest
from pydantic import ValidationError

from adapt.errors import AdaptError
from adapt.evaluation import evaluate
from adapt.evaluation.evaluate import SavedModel, compare_models
from adapt.evaluation.generation import answer_questions
from adapt.evaluation.short_answers import exact_match, f1
from adapt.evaluation.tasks import load_task, task_identity
from adapt.model.inference import Setting
from adapt.recipe import Evaluation, Task
from tests.evaluation.test_assistant import saying
from tests.evaluation.test_generation import reciting

ROWS = [
    {"context": f"Box {n} holds {n + 100}.", "question": f"Box {n}?", "answers": [{"text": str(n + 100)}]}
    for n in range(32)
]
KEYS = {"name": "boxes", "type": "question_answering", "answer": "answers"}


@pytest.fixture
def load(tmp_path):
    def load_rows(rows=ROWS, prompt="{{ context }}\n{{ question }}", **keys):
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return load_task(Task(**KEYS | keys, prompt=prompt, data=str(tmp_path / "rows.jsonl")), 0)

    return load_rows


@pytest.mark.parametrize(
    ("answer", "right", "exact", "overlap"),
    [
        ("The Red Fort.", ["red fort"], 1, 1),
        ("the fort of Delhi", ["Agra", "Red Fort"], 0, 0.4),
        ("೧೯೪೭", ["1947"], 1, 1),
        ("दिल्ली।", ["दिल्ली"], 1, 1),
        ("ಲೈನ್\u200cನಲ್ಲಿ", ["ಲೈನ್ನಲ್ಲಿ"], 1, 1),
        ("cafe\u0301", ["café"], 1, 1),
        ("北京市", ["北京"], 0, 0.8),
        ("ಮಳೆ", ["ಮಳ"], 0, 0),
        ("A", ["a"], 1, 1),
        ("the", ["A"], 0, 0),
        ("", ["?"], 0, 0),
    ],
)
def test_an_answer_is_compared_by_its_words(answer, right, exact, overlap):
    assert (exact_match(answer, right), f1(answer, right)) == (exact, pytest.approx(overlap))


@pytest.mark.parametrize(
    "cell", [["7", "seven"], [{"text": 7}, {"text": "seven"}], {"text": ["7", "seven", "7"], "start": [1]}]
)
def test_answers_are_read_in_each_usual_layout(load, cell):
    assert load([ROWS[0] | {"answers": cell}]).examples[0].right_answers == ("7", "seven")


def test_a_few_blank_rows_are_left_out_and_many_are_refused(load):
    blank = ROWS[0] | {"question": ""}
    assert load([*ROWS, blank]) == load([ROWS[0] | {"answers": [{"text": ""}]}, *ROWS]) == load()
    cells = {row.cells for row in load([blank, *ROWS], examples=3).rows}
    assert cells == {(row["context"], row["question"]) for row in ROWS}
    with pytest.raises(AdaptError, match="line 33: `question` is empty"):
        load([*ROWS, blank, blank])


def test_a_run_warns_of_blank_rows_once(project, tmp_path, capsys):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, [*ROWS, ROWS[0] | {"question": ""}])))
    task = KEYS | {"prompt": "{{ question }}", "data": str(tmp_path / "rows.jsonl"), "examples": 2}
    assert project.run(f"evaluation.tasks={json.dumps([task])}") == 0
    assert capsys.readouterr().err.count("The task boxes leaves out 1 of 33 rows") == 1


def test_the_control_asks_the_same_questions_with_no_passage(load):
    task = load(shots=2, examples=5)
    control = task.without_passage
    assert control.answers == task.answers and "holds" in task.few_shot and "holds" not in control.few_shot
    for example, unread in zip(task.examples, control.examples, strict=True):
        assert unread.prompt == example.prompt[example.prompt.index("\n") :]
    assert load(prompt="{{ question }}").without_passage is None
    assert load(passage="question").without_passage.examples[0].prompt.endswith(".\n")
    assert task_identity(load(passage="question")) != task_identity(load())


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"rows": [ROWS[0] | {"answers": []}]}, "line 1: `answers` holds no answer"),
        ({"passage": "story"}, "does not use the column 'story'"),
        ({"prompt": "{{ question }} {{ answers }}"}, "shows the answer"),
        ({"choices": ["a", "b"]}, "there are no `choices`"),
        ({"type": "translation", "passage": "context"}, "only `type: question_answering` has a `passage`"),
    ],
)
def test_a_faulty_task_of_questions_is_refused(load, keys, cause):
    with pytest.raises((AdaptError, ValidationError), match=cause):
        load(**keys)


def test_an_answer_is_not_cut_near_the_length_of_the_right_one(load, toy):
    task = load([ROWS[0] | {"answers": "1"}, ROWS[1] | {"answers": "1111"}])
    assert answer_questions(reciting(toy(), b"1"), task, "")["answers"] == ["1" * 36] * 2


@pytest.mark.parametrize("reads", [True, False])
def test_a_model_that_knows_the_answers_is_told_from_one_that_reads_them(load, tiny_base, monkeypatch, reads):
    def answer(_model, task, *_):
        known = ["holds" in example.prompt or not reads for example in task.examples]
        answers = [f"{right} kg" if knows else "" for right, knows in zip(task.answers, known, strict=True)]
        return {"answers": answers, "truncated": 0, "chat": False}

    monkeypatch.setattr(evaluate, "answer_questions", answer)
    models = {"result": SavedModel(tiny_base, 128)}
    tasks = compare_models(models, Setting.choose("fp32"), texts={}, tasks=[load()])["tasks"]
    assert {name: sides["result"]["score"] for name, sides in tasks.items()} == pytest.approx(
        {
            "boxes": 2 / 3,
            "boxes/exact": 0,
            "boxes/no_passage": 0 if reads else 2 / 3,
            "boxes/no_passage/exact": 0,
        }
    )
    assert tasks["boxes"]["result"]["above_chance"]
    assert tasks["boxes"]["result"]["passage_gain"]["verdict"] == ("better" if reads else "within noise")


def test_an_assistant_is_asked_through_its_template_and_one_reply_to_all_is_chance(load, tmp_path):
    """This model says "yes" only after the line break with which its template ends."""
    task = load([row | {"answers": "no" if n % 4 else "Yes."} for n, row in enumerate(ROWS)])
    models = {"result": saying(tmp_path / "model", "yes", stops=True)}
    found = compare_models(models, Setting.choose("fp32"), texts={}, tasks=[task])["tasks"]["boxes/exact"]
    expected = {"chat": True, "score": 0.25, "chance": 0.25, "majority": 0.75, "above_chance": False}
    assert expected.items() <= found["result"].items()
    assert found["result"]["interval"] == pytest.approx([0.1325, 0.4211], abs=1e-4)


def test_a_file_that_may_never_end_is_refused_before_it_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "endless.txt")
    (tmp_path / "text.txt").write_text("Rain")
    with pytest.raises(ValidationError, match="not a regular file"):
        Evaluation(prompts=str(pipe))
    translation = {"name": "lines", "type": "translation", "prompt": "{{ text }}"}
    for task in (
        Task(**KEYS, prompt="{{ question }}", data=str(pipe)),
        Task(**translation, data=str(tmp_path / "text.txt"), references=str(pipe)),
    ):
        with pytest.raises(AdaptError, match="not a regular file"):
            load_task(task, 0)
