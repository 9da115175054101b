"""A run keeps its tasks and prompts out of training, and refuses new ones that it has been trained on."""

from adapt.corpus import Corpus
from tests.corpus.texts import save
from tests.pipeline.test_stored_runs import unpack  # noqa: F401

UNSEEN = ["ಬೆಕ್ಕು ಹಾಲು ಕುಡಿದು ಮಲಗಿತು.", "ನಾಯಿ ರಾತ್ರಿಯೆಲ್ಲ ಬೊಗಳುತ್ತಾ ಇತ್ತು."]


def task(folder, texts):
    rows = [f"{text}\t{('news', 'sports')[number % 2]}" for number, text in enumerate(texts)]
    path = save(folder / "task.tsv", ["text\tlabel", *rows])
    keys = "name: topics, type: classification, prompt: 'Text: {{ text }} Topic:', answer: label, examples: 1"
    return f"evaluation.tasks=[{{{keys}, data: {path}}}]"


def trained_on(project):
    return list(Corpus(project.output / "corpus").train("target"))


def test_the_corpus_follows_the_text_of_the_tasks_and_prompts(project, finished, tmp_path):
    whole = trained_on(finished)
    for start in (0, 2):
        assert project.run(task(tmp_path, whole[start : start + 2]), "--until", "corpus") == 0
        assert trained_on(project) == whole[:start] + whole[start + 2 :]
    assert (
        project.run(f"evaluation.prompts={save(tmp_path / 'ask.txt', whole[:1])}", "--until", "corpus") == 0
    )
    assert trained_on(project) == whole[1:]


def test_a_task_can_be_added_unless_it_was_trained_on(trained, finished, tmp_path, capsys):
    assert trained.run(task(tmp_path, UNSEEN)) == 0
    assert "topics" in trained.report()["tasks"] and trained.metrics() == finished.metrics()

    seen = trained_on(finished)[0]
    assert trained.run(task(tmp_path, [*UNSEEN, seen])) == 2
    errors = capsys.readouterr().err
    assert "`evaluation.tasks` (topics) overlaps the text" in errors and seen[:10] in errors
    assert trained_on(trained) == trained_on(finished)


def test_a_stored_run_keeps_its_splits_when_it_gains_a_task(unpack, tmp_path):  # noqa: F811
    stored = unpack("format-1")
    before = trained_on(stored)
    assert stored.run(task(tmp_path, UNSEEN), "--until", "training") == 0
    assert trained_on(stored) == before
