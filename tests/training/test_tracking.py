"""W&B stays offline here. The faults of its server are played by its client's entry points."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import wandb
from google.protobuf.text_format import MessageToString

from adapt.files import read_json
from adapt.hub import PinnedHub
from adapt.recipe import load_recipe
from adapt.runs.folder import RunFolder
from adapt.runs.resume import Run
from adapt.training.tracking import Tracker
from tests.projects import Project, wandb_history, wandb_records

TRACKED = ("tracking.wandb=tests", "--until", "training")
LONGER = "training.stages.2={train: new_rows, tokens: 160}"


@pytest.fixture
def logged_out(monkeypatch):
    def refuse(*_, **__):
        raise wandb.errors.UsageError("No API key configured.")

    def log_out():
        monkeypatch.setattr(wandb, "setup", lambda: SimpleNamespace(settings=SimpleNamespace(mode="online")))
        monkeypatch.setattr(wandb, "login", refuse)
        init = wandb.init
        monkeypatch.setattr(wandb, "init", lambda **keys: (init if "mode" in keys else refuse)(**keys))

    return log_out


def test_a_missing_login_is_refused_before_any_work(project, logged_out, capsys):
    logged_out()
    assert project.run(*TRACKED) == 2
    assert "wandb login" in capsys.readouterr().err and not (project.output / "corpus").exists()


def test_a_resume_without_a_login_logs_offline(project, logged_out, capsys):
    assert project.run(*TRACKED[1:]) == 0
    logged_out()
    assert project.run(LONGER, *TRACKED) == 0
    assert "Logging offline" in capsys.readouterr().err
    assert [row["step"] for row in wandb_history(project.output) if "train/loss" in row] == [9]


def test_a_deleted_run_is_followed_by_a_new_one(project, monkeypatch):
    assert project.run(*TRACKED[1:]) == 0
    deleted, init = read_json(project.output / "training.json")["run_id"], wandb.init

    def init_unless_deleted(**keys):
        if keys["id"] == deleted:
            raise wandb.errors.CommError(f"run {deleted} was previously created and deleted")
        return init(**keys)

    monkeypatch.setattr(wandb, "init", init_unless_deleted)
    assert project.run(LONGER, *TRACKED) == 0
    (opened,) = {record.run.run_id for record in wandb_records(project.output) if record.HasField("run")}
    assert read_json(project.output / "training.json")["run_id"] == opened != deleted


def test_a_failure_to_log_does_not_stop_training(project, finished, monkeypatch, capsys):
    def die(*_, **__):
        raise BrokenPipeError

    monkeypatch.setattr(wandb.Run, "log", die)
    assert project.run(*TRACKED) == 0
    wandb.finish()
    assert capsys.readouterr().err.count("W&B has failed") == 1
    assert project.losses() == finished.losses()


def sent_to_wandb(run):
    """What `wandb sync` would send: the records, and the files that they name."""
    records = list(wandb_records(run))
    for record in records:
        for entry in record.artifact.manifest.contents:
            entry.ClearField("local_path")  # Where the client finds the file. It is not sent.
    files = (path.read_text() for path in run.glob("wandb/offline-run-*/files/**/*") if path.is_file())
    tables = (json.dumps(json.loads(text), ensure_ascii=False) if text[:1] == "{" else text for text in files)
    return "\n".join([*(MessageToString(record, as_utf8=True) for record in records), *tables])


@pytest.mark.parametrize("asks_for_text", [False, True])
def test_wandb_gets_no_path_and_no_text_unasked(tmp_path, tiny_base, asks_for_text):
    project = Project.create(tmp_path / "our private folder", tiny_base)
    lines = project.recipe.with_name("kannada.txt").read_text().splitlines()
    rows = project.recipe.with_name("rows.jsonl")
    rows.write_text("".join(json.dumps({"text": line}) + "\n" for line in lines) + "{a broken row\n")
    settings = f"data.target={rows}", "evaluation.prompts=[secretquestion]", "data.foreign_words=[secretword]"
    tracking = ["tracking.wandb=tests", *["tracking.text=true"] * asks_for_text]
    assert project.run(*settings, *tracking, "evaluation.samples=2") == 0

    sent = sent_to_wandb(project.output)
    assert "rows.jsonl" in sent and "bits_per_byte/target/result" in sent
    for private in (tmp_path.parent, "private folder", Path.cwd(), sys.prefix):
        assert str(private) not in sent
    for text in ("secretquestion", "secretword", "bad rows skipped", "[ಅ-ಹ]"):
        assert bool(re.search(text, sent)) == asks_for_text, text


def test_a_table_names_files_without_their_folders(project, monkeypatch):
    sent = []
    client = SimpleNamespace(log=sent.append, define_metric=lambda *_, **__: None)
    monkeypatch.setattr(wandb, "init", lambda **_: client)
    recipe = load_recipe(project.recipe, ["tracking.wandb=tests", "data.target=/home/our team/texts"])
    tracker = Tracker()
    tracker.open(Run(recipe, RunFolder(project.output), PinnedHub(), base=None, fingerprints={}))
    kept = ["See https://example.org/a/b for owner/name.", "3"]
    tracker.log_table("warnings", "ab", [["/home/our team/texts/a.txt: empty", "See '/srv/x/b.txt'."], kept])
    assert sent[0]["warnings"].data == [["a.txt: empty", "See 'b.txt'."], kept]
