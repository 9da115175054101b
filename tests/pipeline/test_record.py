"""Which changes to a recipe may go on from a run's checkpoints."""

import shutil

import pytest

from adapt.training import defaults
from tests.projects import Project, adapt, same_weights

APPENDED = "training.stages.2={train: lora, tokens: 320}"


@pytest.mark.parametrize(
    ("override", "key"),
    [
        ("training.stages.1.lr=0.5", "training.stages.1.lr"),
        ("training.stages.0.epochs=1", "training.stages.0.tokens"),
        ("training.stages=[{train: new_rows, tokens: 480}]", "training.stages"),
        ("training.batch_tokens=64", "training.batch_tokens"),
        ("tokenizer.new_tokens=50", "tokenizer.new_tokens"),
        ("data.replay_share=0.5", "data.replay_share"),
        ("data.target.0.weight=2", "data.target.0.weight"),
        ("data.target.0.limit=9KB", "data.target"),
        ("seed=1", "seed"),
    ],
)
def test_a_change_that_invalidates_checkpoints_is_refused_by_name(trained, finished, capsys, override, key):
    assert trained.run(override) == 2
    errors = capsys.readouterr().err
    assert f"a different {key}" in errors
    assert "--restart" in errors
    assert (trained.output / "recipe.yaml").read_text() == (finished.output / "recipe.yaml").read_text()


def test_restart_keeps_the_old_training_where_it_can_be_exported(trained, finished, tmp_path):
    assert trained.run("--restart", "tokenizer.new_tokens=50") == 0
    assert trained.losses() != finished.losses()
    aside = Project(trained.recipe, trained.output / "previous" / "1")
    assert (aside.losses(), aside.checkpoints()) == (finished.losses(), finished.checkpoints())
    assert adapt("export", aside.output, "--to", tmp_path / "old") == 0
    assert same_weights(aside.weights(tmp_path / "old"), finished.weights())


def test_an_appended_stage_goes_on_from_a_finished_run(trained, finished, tmp_path, tiny_base):
    assert trained.run(APPENDED) == 0
    at_once = Project.create(tmp_path / "at_once", tiny_base)
    assert at_once.run(APPENDED) == 0
    assert trained.metrics()[:8] == finished.metrics()
    assert trained.losses() == at_once.losses()
    assert same_weights(trained.weights(), at_once.weights())
    assert trained.report()["training"]["steps"] == 10


def test_the_resolved_recipe_is_the_same_recipe(trained, finished):
    assert trained.run() == 0
    assert adapt("run", trained.output / "recipe.yaml") == 0
    assert trained.metrics() == finished.metrics()


def test_default_stages_resume_from_the_resolved_recipe_and_then_from_the_original(project):
    original = "training.tokens=320", "--until", "training"
    assert project.run(*original) == 0
    assert adapt("run", project.output / "recipe.yaml", "--until", "training") == 0
    assert project.run(*original) == 0
    assert len(project.metrics()) == 2


def test_a_release_with_other_defaults_keeps_the_plan(trained, finished, monkeypatch):
    monkeypatch.setitem(defaults.DEFAULT_LEARNING_RATES, "new_rows", (0.5, None))
    assert trained.run() == 0
    assert trained.report() == finished.report()


def test_a_finished_model_is_guarded_without_its_checkpoints(trained, finished):
    shutil.rmtree(trained.output / "checkpoints")
    assert trained.run("training.stages.1.lr=0.5") == 2
    assert trained.run(APPENDED, "tracking.wandb=tests") == 2
    assert not (trained.output / "wandb").exists()
    assert trained.run() == 0
    assert trained.metrics() == finished.metrics()


def test_an_evaluation_set_can_be_added_unless_it_was_trained_on(trained, finished, tmp_path, capsys):
    (tmp_path / "unseen.txt").write_text("ಬೆಕ್ಕು ಹಾಲು ಕುಡಿದು ಮಲಗಿತು.\n")
    assert trained.run(f"data.eval.unseen={tmp_path / 'unseen.txt'}") == 0
    assert trained.report()["sets"]["eval/unseen"]["result"]["bits_per_byte"] > 0
    assert trained.metrics() == finished.metrics()

    seen = (tmp_path / "kannada.txt").read_text().splitlines()[:5]
    (tmp_path / "seen.txt").write_text("\n".join(seen))
    assert trained.run(f"data.eval.seen={tmp_path / 'seen.txt'}") == 2
    assert "data.eval" in capsys.readouterr().err
    assert trained.run() == 0
    assert trained.metrics() == finished.metrics()


def test_export_names_the_checkpoints_and_overwrites_nothing(finished, tmp_path, capsys):
    assert adapt("export", finished.output, "--to", tmp_path / "new", "--checkpoint", "5") == 2
    assert "It has: best, 3," in capsys.readouterr().err
    (tmp_path / "mine.txt").touch()
    assert adapt("export", finished.output, "--to", tmp_path) == 2
    assert (tmp_path / "mine.txt").exists()


def test_an_override_of_a_default_stage_resumes_and_cannot_change_once_begun(project, capsys):
    lora = ("training.tokens=640", "training.stages.0.train=lora")
    assert project.run(*lora) == 0
    metrics = project.metrics()
    assert len(metrics) == 4
    assert project.run(*lora) == 0
    assert project.run(*lora, "training.stages.0.lr=0.5") == 2
    assert "a different training.stages.0.lr" in capsys.readouterr().err
    assert project.run("training.tokens=640") == 2
    assert "a different training.stages.0.train" in capsys.readouterr().err
    assert project.run(*lora, "training.stages.1={train: all, tokens: 160}") == 0
    assert project.metrics()[:-1] == metrics
