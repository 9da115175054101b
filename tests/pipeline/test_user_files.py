"""Nothing that a user has put or changed in a run folder is deleted."""

import json

import pytest

PREPARED = ("--until", "embeddings")


def kept(project):
    """The text of each file under previous/files-N/, by its path within that."""
    files = project.output.glob("previous/files-*/**/*")
    return {
        "/".join(path.relative_to(project.output).parts[2:]): path.read_text()
        for path in files
        if path.is_file()
    }


def put(project, files):
    for name, text in files.items():
        (project.output / name).parent.mkdir(parents=True, exist_ok=True)
        (project.output / name).write_text(text)


@pytest.mark.parametrize("change", ["tokenizer.prune=true", "training.stages.2={train: all, tokens: 160}"])
def test_a_model_that_is_written_again_keeps_what_the_user_added_or_edited(trained, change, capsys):
    config = json.loads((trained.output / "model/generation_config.json").read_text())
    own = {
        "model/README.md": "My own card",
        "model/gguf/notes.txt": "My notes",
        "model/generation_config.json": json.dumps(config | {"max_new_tokens": 9}),
    }
    put(trained, own)
    assert trained.run(change, "--until", "training") == 0
    assert own.items() <= kept(trained).items()
    assert "model/model.safetensors" not in kept(trained)
    assert f"are kept in {trained.output / 'previous'}" in capsys.readouterr().err


def test_steps_that_are_redone_or_dropped_keep_the_users_files_and_nothing_else(project):
    assert project.run("data.replay=[]", *PREPARED) == 0
    own = {f"{step}/notes.txt": step for step in ("corpus", "tokenizer", "initial", "written_replay")}
    own["recipe.yaml"] = "# My comment\n" + (project.output / "recipe.yaml").read_text()
    put(project, own)
    assert project.run("seed=1", *PREPARED) == 0
    assert not (project.output / "written_replay").exists()
    assert kept(project) == own
