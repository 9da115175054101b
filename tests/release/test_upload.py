"""The real client, in a process of its own, against the stand-in. Tokenizers alone keep it quick."""

import sys

import pytest
import sentencepiece
import yaml
from huggingface_hub import ModelCard

from tests.projects import ROOT, TRAIN, adapt, finish, start
from tests.tiny_models import SAMPLES


@pytest.fixture
def publish(project, hub, tmp_path):
    def publish(*overrides, status=0):
        command = (sys.executable, TRAIN, project.recipe, "training.stages=[]", "hub.repo=me/tiny")
        _, errors = finish(start(*command, *overrides, env=hub.environment(tmp_path / "home")), status)
        assert "Traceback" not in errors
        return errors

    return publish


@pytest.fixture
def command(hub, tmp_path):
    def command(*arguments, status=0):
        process = start(sys.executable, "-m", "adapt", *arguments, env=hub.environment(tmp_path / "home"))
        return "".join(finish(process, status))

    return command


def test_nothing_goes_to_a_public_repository_unasked(publish, hub, project):
    repository = hub.add_model("me/tiny", private=False)
    assert "me/tiny is public" in publish(status=2)
    assert (repository.files, repository.private) == ({}, False)
    assert not (project.output / "corpus").exists()


@pytest.mark.parametrize("status", [401, 403])
def test_a_gated_base_is_refused_first(publish, hub, project, tiny_base, status):
    hub.add_model("owner/gated", tiny_base, read_status=status)
    assert "owner/gated is gated. Accept its terms" in publish("model.base=owner/gated", status=2)
    assert not (project.output / "corpus").exists()


def test_a_target_without_write_access_is_refused_first(publish, hub, project):
    hub.add_model("me/tiny", private=True, write_status=403)
    assert "hf auth login" in publish(status=2)
    assert not (project.output / "corpus").exists()


def test_a_failed_upload_loses_nothing_and_publishes_nothing(publish, hub, project):
    repository = hub.add_model("me/tiny", private=True, commit_status=400)
    repository.files["tokenizer.model"] = b"left by an earlier upload"
    repository.record("Upload with adapt")
    settings = ("hub.private=false", "hub.gated=manual")
    assert "Nothing is lost" in publish(*settings, status=2)
    assert repository.private

    repository.commit_status = 200
    assert "tokenizer/ is up to date" in publish(*settings)
    assert (repository.private, repository.gated, repository.commits) == (False, "manual", 1)
    assert set(repository.files) == {"README.md", "tokenizer.json", "tokenizer_config.json"}
    assert (
        repository.files["tokenizer.json"] == (project.output / "tokenizer" / "tokenizer.json").read_bytes()
    )


def test_a_model_goes_up_in_one_commit_with_nothing_local_in_it(command, hub, copied, tmp_path):
    model = copied.output / "model"
    (model / ".env").write_text("HF_TOKEN=hf_stand_in")
    listing = command("push", copied.output, "hub.repo=me/tiny", "--dry-run")
    assert hub.requests == [] and "me/tiny (private)" in listing

    assert f"{hub.url}/me/tiny" in command("push", copied.output, "hub.repo=me/tiny")
    repository = hub.models["me/tiny"]
    assert (repository.private, repository.commits) == (True, 1)
    assert repository.files == {path.name: path.read_bytes() for path in model.glob("[!.]*")}
    for name, content in repository.files.items():
        assert name in listing
        assert str(tmp_path.parent).encode() not in content and b"hf_stand_in" not in content


def test_a_tokenizer_alone_does_not_replace_a_model_s(command, project, hub, tiny_base):
    assert project.run("training.stages=[]") == 0
    repository = hub.add_model("me/tiny", tiny_base, private=True)
    errors = command("push", project.output, "hub.repo=me/tiny", "hub.gated=manual", status=2)
    assert "me/tiny holds a model" in errors and "the same command" not in errors
    assert (repository.commits, repository.gated) == (0, False)


def test_push_sends_nothing_to_a_public_repository_unasked(command, hub, copied):
    repository = hub.add_model("me/tiny", private=False)
    errors = command("push", copied.output, "hub.repo=me/tiny", "hub.gated=auto", status=2)
    assert "me/tiny is public" in errors and "the same command" not in errors
    assert (repository.files, repository.commits, repository.gated) == ({}, 0, False)


def test_push_needs_no_task_files_and_flags_an_unnamed_language(copied, tmp_path, capsys):
    recipe = copied.output / "recipe.yaml"
    task = {"name": "a", "type": "classification", "prompt": "{{ text }}", "answer": "label"}
    keys = {"language": "und", "evaluation": {"tasks": [{**task, "data": str(tmp_path / "gone.csv")}]}}
    recipe.write_text(yaml.safe_dump(yaml.safe_load(recipe.read_text()) | keys))
    assert adapt("push", copied.output, "hub.repo=me/tiny", "--dry-run") == 0
    assert "`language` is und" in capsys.readouterr().err


def test_the_garhwali_recipe_ends_in_a_gated_repository(command, hub, tmp_path):
    text = f"data.target=[{SAMPLES / 'kannada' / 'news.txt'}, {SAMPLES / 'english.txt'}]"
    command(
        "run", ROOT / "recipes" / "garhwali.yaml", text, f"output={tmp_path / 'run'}", "hub.repo=me/garhwali"
    )
    repository = hub.models["me/garhwali"]
    assert (repository.private, repository.gated, repository.commits) == (False, "manual", 1)
    assert sentencepiece.SentencePieceProcessor(model_proto=repository.files["tokenizer.model"]).eos_id() == 3
    metadata = ModelCard(repository.files["README.md"].decode()).data
    assert metadata["extra_gated_prompt"] and metadata["extra_gated_button_content"]
    assert "checkbox" in metadata["extra_gated_fields"].values()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "hub.repo=OWNER/NAME"),
        (["hub.repo=tiny"], "expected owner/name"),
        (["hub.repo=https://huggingface.co/me/tiny"], "expected owner/name"),
        (["hub.repo=me/a--b"], "expected owner/name"),
        (["hub.repo=me/tiny", "seed=1"], "Only `hub` keys"),
        (["hub.repo=me/tiny", "hub.gate.prompt=Be kind"], "`gate` needs `gated"),
    ],
)
def test_push_names_what_is_wrong_with_its_settings(copied, capsys, overrides, message):
    assert adapt("push", copied.output, "--dry-run", *overrides) == 2
    assert message in capsys.readouterr().err


def test_only_a_finished_run_is_pushed(copied, tmp_path, capsys):
    assert adapt("push", tmp_path / "nowhere", "--dry-run") == 2
    assert "is not a run folder" in capsys.readouterr().err and not (tmp_path / "nowhere").exists()
    assert copied.run(f"output={copied.output}", "training.stages.2.train=all", "--until", "embeddings") == 0
    assert adapt("push", copied.output, "hub.repo=me/tiny", "--dry-run") == 2
    assert "has not finished" in capsys.readouterr().err
