"""The real client, in a process of its own, against the stand-in. Tokenizers alone keep it quick."""

import sys

import pytest

from tests.hub_stand_in import Hub
from tests.projects import TRAIN, finish, start


@pytest.fixture
def hub():
    with Hub() as hub:
        yield hub


@pytest.fixture
def publish(project, hub, tmp_path):
    def publish(*overrides, status=0):
        command = (
            sys.executable,
            TRAIN,
            project.recipe,
            "training.stages=[]",
            "hub.repo=me/tiny",
            *overrides,
        )
        _, errors = finish(start(*command, env=hub.environment(tmp_path / "home")), status)
        assert "Traceback" not in errors
        return errors

    return publish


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
    settings = ("hub.private=false", "hub.gated=manual", "name=<b>|x")
    assert "Nothing is lost" in publish(*settings, status=2)
    assert repository.private

    repository.commit_status = 200
    assert "tokenizer/ is up to date" in publish(*settings)
    assert (repository.private, repository.gated, repository.commits) == (False, "manual", 1)
    assert set(repository.files) == {"README.md", "tokenizer.json", "tokenizer_config.json"}
    assert (
        repository.files["tokenizer.json"] == (project.output / "tokenizer" / "tokenizer.json").read_bytes()
    )
    assert r"# \<b\>\|x" in repository.files["README.md"].decode()
