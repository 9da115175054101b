"""A run goes on after its recipe has moved, or its sources are gone."""

import shutil

import pytest
import yaml

from adapt.runs.steps import step_record
from tests.corpus.texts import save
from tests.corpus.translations import SENTENCES, WORDS, tsv
from tests.corpus.writers import zipped
from tests.projects import Project, same_weights

PREPARED = ("--until", "embeddings")


def test_a_run_goes_on_without_the_sources_that_it_has_read(stopped, finished, tmp_path, capsys):
    assert stopped.run(*PREPARED) == 0  # Its own copy of the recipe now has the text's new place.
    for name in ("kannada.txt", "english.txt"):
        (tmp_path / name).unlink()
    assert stopped.run() == 0
    assert "kannada.txt is gone" in capsys.readouterr().err
    assert same_weights(stopped.weights(), finished.weights())


@pytest.mark.parametrize(
    "change", ["data.target=[canada.txt]", "data.min_characters=9", "data.target.0.limit=9KB"]
)
def test_a_missing_source_is_refused_where_it_is_needed(project, tmp_path, capsys, monkeypatch, change):
    monkeypatch.chdir(tmp_path)
    assert project.run("--until", "corpus") == 0
    (tmp_path / "kannada.txt").unlink()
    assert project.run(change, "--until", "corpus") == 2
    assert "ada.txt" in capsys.readouterr().err.partition("error:")[2]
    assert project.run("--until", "corpus") == 0


def test_a_source_that_is_gone_can_be_given_its_language(project, tmp_path, capsys):
    assert project.run("--until", "corpus") == 0
    (tmp_path / "kannada.txt").unlink()
    assert project.run("data.target.0.language=kan", "--until", "corpus") == 0
    assert "kannada.txt is gone" in capsys.readouterr().err


def test_a_source_within_an_archive_is_gone_only_if_the_archive_is(project, tmp_path, capsys):
    archive = save(tmp_path / "a.zip", zipped({"a.kn": (tmp_path / "kannada.txt").read_bytes()}))
    arguments = f"data.target={archive}/*.kn", "--until", "corpus"
    assert project.run(*arguments) == 0
    (tmp_path / "english.txt").unlink()
    assert project.run(*arguments) == 0
    assert "*.kn is gone" not in capsys.readouterr().err
    archive.unlink()
    assert project.run(*arguments) == 0
    assert "*.kn is gone" in capsys.readouterr().err


def test_pairs_and_dictionaries_count_by_their_content_and_may_be_gone(project, tmp_path):
    def fingerprints(*overrides):
        sources = [f"data.{key}={tmp_path / key}.tsv" for key in ("parallel", "dictionary")]
        assert project.run(*sources, *overrides, *PREPARED) == 0
        return [step_record(project.output / step)["fingerprint"] for step in ("corpus", "initial")]

    def differences(then, now):
        (keys,) = {
            frozenset(key for key in new if key != "data.eval" and old.get(key) != new[key])
            for old, new in zip(then, now, strict=True)
        }
        return keys

    tsv(tmp_path / "parallel.tsv", SENTENCES)
    tsv(tmp_path / "dictionary.tsv", WORDS)
    before = fingerprints()
    for key, row in (("dictionary", "cat\tಬೆಕ್ಕು\n"), ("parallel", "The cat slept.\tಬೆಕ್ಕು ಮಲಗಿತು.\n")):
        with (tmp_path / f"{key}.tsv").open("a") as file:
            file.write(row)
        assert differences(before, before := fingerprints()) == {f"data.{key}"}
    assert differences(before, before := fingerprints("data.pivot=fra")) == {"data.pivot"}
    for key in ("dictionary", "parallel"):
        (tmp_path / f"{key}.tsv").unlink()
    assert fingerprints("data.pivot=fra") == before


@pytest.fixture
def moved(project, tmp_path, monkeypatch):
    """A run begun in `runs/tiny`, whose recipe and working directory then went into `recipes/`."""
    keys = yaml.safe_load(project.recipe.read_text())
    del keys["output"]
    project.recipe.write_text(yaml.safe_dump(keys))
    monkeypatch.chdir(tmp_path)
    assert project.run("--until", "corpus") == 0
    (folder := tmp_path / "recipes").mkdir()
    monkeypatch.chdir(folder)
    return Project(project.recipe.rename(folder / "recipe.yaml"), tmp_path / "runs" / "tiny")


def has_new_run(moved, *arguments):
    assert moved.run(*arguments, "--until", "corpus") == 0
    return (moved.recipe.parent / "runs").exists()


def test_a_moved_recipe_finds_its_run(moved, tmp_path, capsys):
    assert not has_new_run(moved, "data.target=[../kannada.txt]", "data.replay=[../english.txt]")
    for name in ("kannada.txt", "english.txt"):
        (tmp_path / name).rename(moved.recipe.with_name(name))
    assert not has_new_run(moved)
    assert capsys.readouterr().err.count(f"This recipe's run is in {moved.output}") == 2


def test_a_runs_own_recipe_finds_it_from_anywhere(moved, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(elsewhere := tmp_path_factory.mktemp("elsewhere"))
    assert Project(moved.output / "recipe.yaml", moved.output).run("--until", "corpus") == 0
    assert not any(elsewhere.iterdir())


@pytest.mark.parametrize(
    ("carry", "arguments"), [(shutil.copy, []), (shutil.move, ["seed=1"]), (shutil.move, ["--restart"])]
)
def test_a_copied_project_or_a_changed_recipe_begins_its_own_run(moved, tmp_path, capsys, carry, arguments):
    for name in ("kannada.txt", "english.txt"):
        carry(tmp_path / name, moved.recipe.parent)
    assert has_new_run(moved, *arguments)
    assert f"For the earlier, pass output={moved.output}" in capsys.readouterr().err
