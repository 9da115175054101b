"""A run whose files are damaged or missing comes out as it would have, or is refused."""

import json
import os
import resource
import shutil
from contextlib import contextmanager

import pytest

from adapt.data import prepare
from adapt.embeddings.interface import NewEmbeddings
from adapt.files import folder_digests
from tests.embeddings.steps import watch_initializers
from tests.projects import adapt, same_weights

TRAINING, PREPARED = ("--until", "training"), ("--until", "embeddings")


def truncate(path):
    os.truncate(path, path.stat().st_size // 8 * 4)  # Whole tokens, so that a store still opens.


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def test_prepared_folders_are_made_again_as_they_were(stopped, finished, capsys):
    truncate(stopped.output / "corpus/held_out/target.jsonl")
    remove(stopped.output / "tokenizer")
    truncate(stopped.output / "tokens/target.0.bin")
    flip(stopped.output / "initial/model.safetensors")
    assert stopped.run(*TRAINING) == 0
    errors = capsys.readouterr().err
    for name in ("target.jsonl", "target.0.bin", "model.safetensors"):
        assert f"{name} has changed since it was written, so its step runs again" in errors
    assert stopped.losses() == finished.losses()
    assert same_weights(stopped.weights(), finished.weights())


@pytest.mark.parametrize(("damage", "name"), [(remove, "initial"), (truncate, "initial/.step.json")])
def test_checkpoints_are_not_applied_to_another_initial_model(stopped, monkeypatch, capsys, damage, name):
    def otherwise(inputs):
        return NewEmbeddings(1.001 * inputs.model.get_input_embeddings().weight[inputs.new_ids])

    watch_initializers(monkeypatch, subword_mean=otherwise)
    damage(stopped.output / name)
    before = folder_digests(stopped.output)
    assert stopped.run() == 2
    errors = capsys.readouterr().err
    assert "initial, which is missing or damaged" in errors and "produces a different one" in errors
    assert folder_digests(stopped.output) == before


def test_a_damaged_corpus_is_not_replaced_by_other_text(stopped, monkeypatch, capsys):
    monkeypatch.setattr("adapt.corpus.splits._HELD_OUT_SHARE", 0.2)  # As another release might split it.
    truncate(stopped.output / "corpus/statistics.json")
    before = folder_digests(stopped.output)
    assert stopped.run() == 2
    assert "does not give the text that the run was trained on" in capsys.readouterr().err
    assert folder_digests(stopped.output) == before


def test_a_finished_model_does_without_its_initial_one_and_its_checkpoints(trained, monkeypatch, tmp_path):
    watch_initializers(
        monkeypatch,
        subword_mean=lambda inputs: NewEmbeddings(inputs.model.lm_head.weight[inputs.new_ids] * 2),
    )
    remove(trained.output / "initial")
    assert trained.run(*TRAINING) == 2
    (trained.output / "checkpoints").rename(tmp_path / "away")
    assert trained.run(*TRAINING) == 0
    (tmp_path / "away").rename(trained.output / "checkpoints")
    assert adapt("export", trained.output, "--to", tmp_path / "new", "--checkpoint", "3") == 2


@pytest.mark.parametrize(
    ("damage", "name"),
    [
        (flip, "checkpoints/step-0000006/__0_0.distcp"),
        (truncate, "checkpoints/step-0000006/state.json"),
        (truncate, "checkpoints/step-0000006/digests.json"),
        (flip, "checkpoints/step-0000003/__0_0.distcp"),
        (remove, "checkpoints/step-0000003"),
        (remove, "training.json"),
        (truncate, "training.json"),
        (truncate, "run.json"),
    ],
)
def test_what_cannot_be_made_again_is_refused_by_name(stopped, tmp_path, capsys, damage, name):
    damage(stopped.output / name)
    for command in (["run", stopped.recipe], ["export", stopped.output, "--to", tmp_path / "new"]):
        assert adapt(*command) == 2
        assert f"error: {stopped.output / name} " in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


def test_the_advice_on_a_damaged_checkpoint_can_be_followed(stopped, finished, capsys):
    flip(stopped.output / "checkpoints/step-0000006/__0_0.distcp")
    assert stopped.run() == 2
    assert "or remove step-0000006, and" in capsys.readouterr().err
    remove(stopped.output / "checkpoints/step-0000006")
    assert stopped.run(*TRAINING) == 0
    assert same_weights(stopped.weights(), finished.weights())


def test_restart_gets_past_damaged_training(stopped):
    truncate(stopped.output / "training.json")
    truncate(stopped.output / "checkpoints/step-0000006/state.json")
    assert stopped.run("--restart", *PREPARED) == 0
    assert (stopped.output / "previous/1/checkpoints/step-0000006").exists()


@pytest.mark.parametrize("damage", [flip, remove])
def test_a_checkpoint_is_not_exported_onto_a_damaged_initial_model(stopped, tmp_path, capsys, damage):
    damage(stopped.output / "initial/model.safetensors")
    assert adapt("export", stopped.output, "--to", tmp_path / "new") == 2
    assert "initial/model.safetensors" in capsys.readouterr().err


def test_a_damaged_model_goes_nowhere_and_is_written_again_once_removed(trained, finished, tmp_path, capsys):
    flip(trained.output / "model/model.safetensors")
    for command in (
        ["run", trained.recipe],
        ["export", trained.output, "--to", tmp_path / "new"],
        ["push", trained.output, "hub.repo=team/tiny", "--dry-run"],
        ["generate", trained.output, "rain"],
    ):
        assert adapt(*command) == 2
        assert "model.safetensors has changed since it was written" in capsys.readouterr().err
    remove(trained.output / "model")
    assert trained.run(*TRAINING) == 0
    assert same_weights(trained.weights(), finished.weights())


def test_an_edited_config_is_kept_and_a_torn_one_is_refused(trained, tmp_path):
    config = trained.output / "model/generation_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_new_tokens": 9}))
    assert adapt("export", trained.output, "--to", tmp_path / "new") == 0
    assert (tmp_path / "new" / config.name).read_text() == config.read_text()
    truncate(config)
    assert adapt("export", trained.output, "--to", tmp_path / "torn") == 2


def test_a_torn_report_is_made_again(trained, finished):
    caches = list(trained.output.glob(".evaluation/**/*.json"))
    assert caches
    for path in (trained.output / "report.json", trained.output / "metrics.jsonl", *caches):
        truncate(path)
    assert trained.run() == 0
    assert trained.report()["sets"]["target"]["base"]["bits_per_byte"] == pytest.approx(
        finished.report()["sets"]["target"]["base"]["bits_per_byte"]
    )


@contextmanager
def little_room():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_is_named_when_a_model_is_saved_or_exported(trained, finished, tmp_path, capsys):
    export = ["export", trained.output, "--to", tmp_path / "new"]
    with little_room():
        assert adapt(*export) == 2
        assert adapt(*export, "--checkpoint", "3") == 2
        remove(trained.output / "model")
        assert trained.run() == 2
    assert capsys.readouterr().err.count("(File too large). Free some disk space") == 3
    assert not any(tmp_path.glob("*new*")) and not any(trained.output.glob("*model*"))
    assert trained.run(*TRAINING) == 0
    assert same_weights(trained.weights(), finished.weights())


def test_a_run_that_is_killed_while_it_tokenizes_keeps_what_it_has(project, finished, monkeypatch):
    found = []

    def killed_once(tokenizer, sources, folder):
        found.append({path.name for path in folder.glob("*.bin")})
        if len(found) == 1:
            sources["replay"] = [map(int, ["no number"])]
        write_store(tokenizer, sources, folder)

    write_store = prepare.write_store
    monkeypatch.setattr(prepare, "write_store", killed_once)
    with pytest.raises(ValueError, match="no number"):
        project.run(*PREPARED)
    assert project.run(*PREPARED) == 0
    assert "target.0.bin" in found[1]
    made, unbroken = (
        folder_digests(each.output / "tokens", but=".step.json") for each in (project, finished)
    )
    assert made == unbroken
