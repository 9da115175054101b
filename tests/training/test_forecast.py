import re

import pytest
import torch

from adapt.model import hardware
from adapt.training import forecast


def test_the_plan_says_how_long_the_steps_that_are_left_will_take(project, monkeypatch, capsys):
    def time_in_plan(*overrides):
        assert project.run(*overrides, command="check") == 0
        return capsys.readouterr().out.partition("Training will take ")[2].partition(",")[0]

    # 31,520 weights, of which the first stage trains 6,400. A token then costs 151,168 FLOPs, and later
    # 201,408. That makes 234 million for 480 and 800 tokens, or 13 hours at half of this speed.
    monkeypatch.setattr(forecast, "matmul_flops", lambda *_: 10_000)
    assert time_in_plan() == "roughly 13 hours"
    assert time_in_plan("training.activation_checkpointing=true") == "roughly 17 hours"
    assert project.run("--until", "training") == 0
    assert time_in_plan("training.stages.2={train: all, tokens: 160}") == "roughly 107 minutes"


def test_timing_the_device_leaves_the_random_state_alone():
    before = torch.get_rng_state()
    assert 1e6 < hardware.matmul_flops(torch.device("cpu"), "fp32") < 1e14
    assert torch.equal(torch.get_rng_state(), before)


def test_the_plan_says_what_the_new_tokens_buy_and_cost(project, capsys):
    assert project.run("embeddings.init=distilled", command="check") == 0
    plan = capsys.readouterr().out
    shorter = re.search(r"length by -(\d+)%, and its bits per byte by [+-]\d+% before training", plan)
    assert 60 < int(shorter[1]) < 90
    assert "The LM head is untied from the embeddings, which adds 51% to the parameters" in plan


@pytest.mark.parametrize(
    ("tokens", "loss", "init", "budget", "advice"),
    [
        (0.95, 1.02, "calibrated", 10**9, "shorten the text very little"),
        (0.4, 1.2, "distilled", 100_000, "may take 400,000 tokens"),
        (0.4, 1.2, "distilled", 10**6, None),
        (0.4, 1.2, "aligned", 100_000, None),
        (0.95, 0.9, "distilled", 1000, None),
    ],
)
def test_it_advises_against_new_tokens_that_cannot_pay(tokens, loss, init, budget, advice):
    said = forecast.advice_on_extending({"token_ratio": tokens, "loss_ratio": loss}, init, 4000, budget)
    assert advice in said and "method: keep" in said if advice else said is None
