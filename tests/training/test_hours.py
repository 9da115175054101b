"""`training.hours`, on a clock that only steps and validations move."""

import signal
from types import SimpleNamespace

import pytest

from adapt.files import read_json
from adapt.training import loop, pilot
from adapt.training.loop import StageTrainer
from adapt.training.validation import Validation
from tests.projects import Project

UNTIL = ("--until", "training")
LONG = "training.stages=[{train: new_rows, tokens: 48k}, {train: all, tokens: 96k}]"


@pytest.fixture
def machine(monkeypatch):
    """A step of 160 tokens takes 2 minutes for the new rows and 3 for all weights, and a validation 2."""
    machine = SimpleNamespace(seconds=0, slowness=1, stops_at=None)
    take_step, score, train_as_usual = StageTrainer.train_step, Validation.token_losses, loop.train

    def step(trainer, step):
        per_token = {"new_rows": 60, "all": 120}[trainer.stage.settings.train] / 160
        machine.seconds += machine.slowness * (60 + per_token * trainer.job.plan.batch_tokens)
        if step + 1 == machine.stops_at:
            signal.raise_signal(signal.SIGINT)
        return take_step(trainer, step)

    def token_losses(*arguments):
        machine.seconds += machine.slowness * 60
        return score(*arguments)

    def train(*arguments):
        machine.seconds = 0
        return train_as_usual(*arguments)

    monkeypatch.setattr(loop, "train", train)
    monkeypatch.setattr(StageTrainer, "train_step", step)
    monkeypatch.setattr(Validation, "token_losses", token_losses)
    monkeypatch.setattr(pilot, "perf_counter", lambda: machine.seconds)
    return machine


def resolved(project):
    return read_json(project.output / "training.json")["resolved"]


def budgets(project):
    return [stage["tokens"] for stage in resolved(project)["stages"]]


def test_listed_stages_are_cut_alike_to_the_time(project, machine):
    assert project.run(LONG, "training.hours=2", *UNTIL) == 0
    assert 0.75 * 7200 < machine.seconds <= 7200
    first, second = budgets(project)
    assert second == pytest.approx(2 * first, abs=1)


def test_the_budget_stays_on_a_slower_machine_and_other_hours_are_refused(project, machine, capsys):
    machine.stops_at = 4
    assert project.run(LONG, "training.hours=2", *UNTIL) == 130
    planned, machine.stops_at, machine.slowness = resolved(project), None, 10
    capsys.readouterr()
    assert project.run(LONG, "training.hours=1", *UNTIL) == 2
    assert "a different training.hours" in capsys.readouterr().err
    assert project.run(LONG, "training.hours=2", *UNTIL) == 0
    assert resolved(project) == planned and "Timing" not in capsys.readouterr().err


def test_only_the_stages_as_they_were_cut_go_on_without_hours(project, machine, capsys):
    machine.stops_at = 4
    assert project.run(LONG, "training.hours=2", *UNTIL) == 130
    planned = resolved(project)
    assert project.run(LONG, "--until", "embeddings") == 2
    assert "a different training.hours" in capsys.readouterr().err
    assert Project(project.output / "recipe.yaml", project.output).run("--until", "embeddings") == 0
    assert resolved(project) == planned


def test_cutting_the_budget_redoes_no_earlier_step(project, machine):
    settings = LONG, "embeddings.init=auto", "data.replay=[]", "training.hours=1"

    def records():
        steps = project.output.glob("*/.step.json")
        return {path: path.stat().st_mtime_ns for path in steps if path.parent.name != "model"}

    assert project.run(*settings, "--until", "embeddings") == 0
    before = records()
    assert project.run(*settings, "--pilot", command="check") == 0
    assert project.run(*settings, *UNTIL) == 0
    assert records() == before and sum(budgets(project)) < 144_000


def test_the_default_stages_and_their_batch_follow_the_cut_budget(project, machine, capsys):
    settings = "training={hours: 3, tokens: 600k, precision: fp32, sequence_length: 32}"
    assert project.run(settings, command="check") == 0
    assert "does not consider `training.hours` yet" in capsys.readouterr().err
    assert resolved(project)["batch_tokens"] == 1024 and budgets(project) == [600_000]
    assert project.run(settings, *UNTIL) == 0
    assert 0.75 * 10_800 < machine.seconds <= 10_800
    assert resolved(project)["batch_tokens"] == 512


def test_ample_time_gives_listed_stages_no_more_and_default_ones_four_epochs(project, finished, machine):
    assert project.run("training={}", "--until", "embeddings") == 0
    (two_epochs,) = budgets(project)
    assert project.run("training={hours: 1000}", "--pilot", command="check") == 0
    assert budgets(project) == [pytest.approx(2 * two_epochs, abs=2)]
    assert project.run("training.hours=1000", *UNTIL) == 0
    assert project.losses() == finished.losses()


def test_too_little_time_is_refused(project, machine, capsys):
    assert project.run("training.hours=0.05", *UNTIL) == 2
    assert "No budget fits `training.hours: 0.05`" in capsys.readouterr().err
    assert not project.checkpoints()
