import os
import random
import resource
import signal
import sys
import time

import pytest
import torch

from adapt.training.learner import Learner
from tests.projects import TRAIN, Project, adapt, finish, same_weights, start, wandb_history, wandb_records
from tests.tiny_models import VOCABULARY, save_base, tiny_model


@pytest.fixture
def during_step(monkeypatch):
    """Call `action(learner)` once, before the gradient of that step is found."""

    def arrange(step, action):
        find_gradient, calls = Learner.find_gradient, iter(range(1, 10**6))

        def watched(learner, *arguments):
            if next(calls) == step:
                action(learner)
            return find_gradient(learner, *arguments)

        monkeypatch.setattr(Learner, "find_gradient", watched)

    return arrange


def crash(_):
    raise SystemError


def assert_same_run(project, finished):
    assert project.losses() == finished.losses()
    assert same_weights(project.weights(), finished.weights())


@pytest.mark.parametrize(("number", "step"), [(signal.SIGTERM, 5), (signal.SIGINT, 3)])
def test_a_signal_saves_and_stops_and_the_same_command_resumes(project, finished, during_step, number, step):
    during_step(step, lambda _: os.kill(os.getpid(), number))
    assert project.run() == 128 + number
    assert project.checkpoints()[-1] == step
    assert project.run() == 0
    assert_same_run(project, finished)


def test_a_crash_rolls_the_log_back_and_stays_one_wandb_run(project, finished, during_step):
    during_step(8, crash)
    with pytest.raises(SystemError):
        project.run("tracking.wandb=tests")
    with (project.output / "metrics.jsonl").open("a") as log:
        log.write('{"step": 8, "lo')
    assert project.run("tracking.wandb=tests") == 0
    assert_same_run(project, finished)
    assert len({record.run.run_id for record in wandb_records(project.output) if record.HasField("run")}) == 1
    axes = {(r.metric.glob_name, r.metric.step_metric) for r in wandb_records(project.output)}
    assert ("*", "step") in axes
    steps = [row["step"] for row in wandb_history(project.output) if "train/loss" in row]
    assert sorted(steps) == [1, 2, 3, 4, 5, 6, 7, 7, 8]
    # W&B must count for itself: were it given our step, its server would drop the second 7.
    assert wandb_history(project.output)[0]["_step"] == 0


def test_new_rows_of_both_untied_matrices_come_through_a_resume(tmp_path, during_step):
    project = Project.create(tmp_path, save_base(tmp_path / "base", tiny_model(tied=False)))
    settings = ("training.stages=[{train: new_rows, tokens: 640}]", "--until", "training")
    during_step(2, lambda _: os.kill(os.getpid(), signal.SIGTERM))
    assert project.run(*settings) == 143
    assert project.run(*settings) == 0
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        moved = (project.weights()[name] != project.weights("initial")[name]).any(1)
        assert moved[VOCABULARY:].any() and not moved[:VOCABULARY].any()


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(
    project, finished, during_step, capsys
):
    during_step(3, lambda learner: learner.packed.input_rows.new.data.fill_(torch.nan))
    assert project.run() == 2
    assert "not finite at step 3. The checkpoint of step 2 is whole" in capsys.readouterr().err
    assert project.run() == 0
    assert_same_run(project, finished)


def test_a_full_disk_stops_the_run_and_keeps_the_checkpoint(project, finished, during_step, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    during_step(6, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1])))
    try:
        assert project.run() == 2
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write the checkpoint of step 6 (File too large)" in capsys.readouterr().err
    assert project.checkpoints()[-1] == 4
    assert project.run() == 0
    assert_same_run(project, finished)


def test_running_out_of_memory_halves_the_micro_batch(project, finished, during_step):
    def exhaust(_):
        raise torch.OutOfMemoryError

    during_step(5, exhaust)
    assert project.run() == 0
    assert dict(project.losses()) == pytest.approx(dict(finished.losses()), abs=1e-4)


def test_low_memory_stays_near_the_usual_run_and_resumes_exactly(
    project, finished, during_step, tmp_path, tiny_base
):
    unbroken = Project.create(tmp_path / "unbroken", tiny_base)
    assert unbroken.run("training.low_memory=true") == 0
    assert unbroken.losses() != finished.losses()
    assert dict(unbroken.losses()) == pytest.approx(dict(finished.losses()), abs=1e-3)
    during_step(6, lambda _: os.kill(os.getpid(), signal.SIGTERM))
    assert project.run("training.low_memory=true") == 143
    assert project.run("training.low_memory=true") == 0
    assert_same_run(project, unbroken)


def test_the_last_few_checkpoints_are_kept_and_the_best_is_delivered(project, tmp_path, during_step):
    during_step(15, lambda learner: learner.packed.input_rows.old.data.mul_(9))
    assert project.run("training.stages=[{train: all, tokens: 4800}]") == 0
    assert [row["step"] for row in project.metrics() if "held_out/target_bits_per_byte" in row] == [
        10,
        20,
        30,
    ]
    assert project.checkpoints() == [10, 28, 30]
    assert adapt("export", project.output, "--to", tmp_path / "best", "--checkpoint", "best") == 0
    assert same_weights(project.weights(tmp_path / "best"), project.weights())
    assert any("scored best at step 10 of 30" in warning for warning in project.report()["warnings"])


def test_text_that_got_worse_before_a_chat_stage_is_reported(project, tmp_path, during_step):
    during_step(15, lambda learner: learner.packed.input_rows.old.data.mul_(9))
    (tmp_path / "talks.jsonl").write_text('{"instruction": "Hi", "response": "Yes"}\n')
    stages = "training.stages=[{train: all, tokens: 3200}, {train: all, data: chat, tokens: 160}]"
    assert project.run(f"data.chat={tmp_path}/talks.jsonl", stages) == 0
    assert project.report()["training"]["delivered_step"] == 21
    assert "step 10 of 20, and the chat stage builds on the last" in " ".join(project.report()["warnings"])


@pytest.mark.slow
def test_twenty_kills_change_nothing(tmp_path, tiny_base):
    stages = ", ".join(
        f"{{train: {train}, tokens: 3200}}" for train in ("new_rows", "lora", "all", "embeddings")
    )
    overrides = [f"training.stages=[{stages}]", "training.batch_tokens=128", "data.target.0.limit=6KB"]
    unbroken, broken = (Project.create(tmp_path / name, tiny_base) for name in ("unbroken", "broken"))
    assert unbroken.run(*overrides) == 0

    log, chance, torn_saves = broken.output / "metrics.jsonl", random.Random(0), 0
    # Some kills fall just after the ends of stages, at steps 25, 50 and 75.
    for kill, step in enumerate(sorted([25, 50, 75, *chance.sample(range(1, 92), 17)])):
        process = start(sys.executable, TRAIN, broken.recipe, *overrides)
        before = log.stat().st_mtime_ns if log.exists() else 0

        def is_due(before=before, step=step):
            return log.exists() and log.stat().st_mtime_ns > before and log.read_text().count("\n") >= step

        def is_saving():
            return any(broken.output.glob("checkpoints/.step-*.partial"))

        for condition in (is_due, is_saving) if kill % 2 else (is_due,):
            while not condition() and process.poll() is None:
                time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.004 if kill % 2 else 0.03))
        process.kill()
        finish(process, -signal.SIGKILL)
        torn_saves += is_saving()

    finish(start(sys.executable, TRAIN, broken.recipe, *overrides))
    assert torn_saves
    assert len(broken.losses()) == 100
    assert_same_run(broken, unbroken)
