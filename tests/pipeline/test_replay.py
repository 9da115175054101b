"""What a run mixes in when the user has no replay text."""

import json
import shutil

from tests.projects import same_weights

NONE = "data.replay=[]"


def test_the_base_writes_replay_text_in_whole_sentences(project):
    assert project.run(NONE) == 0
    mix, warnings = project.report()["training"]["mix"], project.report()["warnings"]
    assert mix["replay.0"] / sum(mix.values()) == 0.25
    assert "The recipe has no `data.replay`, so the base wrote its own replay text." in warnings
    documents = json.loads((project.output / "written_replay" / "documents.json").read_text())
    assert len(set(documents)) > 20 and not any("<s>" in text or "</s>" in text for text in documents)
    assert sum(text[-1] in ".!?" for text in documents) > len(documents) / 2


def test_a_share_of_zero_or_the_users_own_text_takes_its_place(project, finished, capsys):
    for overrides in ([NONE, "data.replay_share=0"], []):
        assert project.run(NONE, "--until", "embeddings") == 0
        assert project.run(*overrides, "--until", "embeddings") == 0
        assert not (project.output / "written_replay").exists()
    assert capsys.readouterr().err.count("There is no replay text") == 1
    assert project.run() == 0
    assert same_weights(project.weights(), finished.weights())


def test_a_run_that_began_without_replay_text_goes_on_without(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("adapt.training.step.prepare_replay_text", lambda *_: None)
        assert project.run(NONE, "--until", "training") == 0
    assert project.run(NONE, "training.stages.2={train: all, tokens: 320}") == 0
    assert list(project.report()["training"]["mix"]) == ["target.0"]


def test_a_lengthened_run_keeps_its_text_and_says_when_that_wears_thin(project, tmp_path, capsys):
    assert project.run(NONE, "--until", "training") == 0
    before = shutil.copy(project.output / "written_replay" / "replay.0.bin", tmp_path / "before")
    assert project.run(NONE, "training.stages.2={train: all, tokens: 1M}", "--until", "embeddings") == 0
    assert (project.output / "written_replay" / "replay.0.bin").read_bytes() == before.read_bytes()
    assert "It is short, so training repeats it" in capsys.readouterr().err

    shutil.rmtree(project.output / "written_replay")
    assert project.run(NONE) == 2
    assert "is missing, and cannot be made again" in capsys.readouterr().err
