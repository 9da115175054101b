"""How many tokens a default run adds. The toy base knows no language, so most tests declare that it does."""

import math

import pytest
import yaml

from adapt.embeddings import aligned, comprehension, token_choice
from adapt.embeddings.interface import Inputs
from adapt.files import read_json
from adapt.registry import KEPT_TOKENIZER_MAX_LR
from adapt.runs.steps import step_record
from tests.corpus.translations import SENTENCES, tsv
from tests.projects import adapt

TOKENIZER, EMBEDDINGS = ("--until", "tokenizer"), ("--until", "embeddings")


@pytest.fixture
def default(project):
    """The project with its tokenizer, initialiser and stages left to the run."""
    recipe = yaml.safe_load(project.recipe.read_text())
    del recipe["tokenizer"], recipe["embeddings"], recipe["training"]["stages"]
    recipe["training"]["tokens"] = 320
    project.recipe.write_text(yaml.safe_dump(recipe))
    return project


@pytest.fixture
def knows_language(monkeypatch):
    monkeypatch.setattr(token_choice, "_MIN_WORD_ORDER_GAIN", -math.inf)


def summary(project):
    return step_record(project.output / "tokenizer")["summary"]


def spec(project):
    return (project.output / "tokenizer" / "tokenizer.json").read_bytes()


def test_a_base_that_does_not_know_the_language_gets_what_extend_gives_with_no_trial(default):
    assert default.run(*TOKENIZER) == 0
    choice, chosen = summary(default)["choice"], spec(default)
    assert (choice["tokens"], choice["tried"], summary(default)["method"]) == ("all", [], "extend")
    assert default.run("tokenizer.method=extend", *TOKENIZER) == 0
    assert summary(default)["choice"] is None and spec(default) == chosen


def test_tokens_stay_or_become_fewer_as_their_cost_allows(default, knows_language, monkeypatch):
    monkeypatch.setattr(token_choice, "_MAX_HIDDEN_SHARE", 1)
    assert default.run(*TOKENIZER) == 0
    (full,) = summary(default)["choice"]["tried"]
    assert (summary(default)["choice"]["tokens"], summary(default)["new_tokens"]) == (
        "all",
        full["new_tokens"],
    )

    monkeypatch.setattr(token_choice, "_MAX_HIDDEN_SHARE", full["hidden_share"] - 0.01)
    default.output = default.output.with_name("fewer")
    assert default.run(f"output={default.output}", "training.tokens=5M", *EMBEDDINGS) == 0
    chosen = summary(default)
    assert (chosen["choice"]["tokens"], chosen["new_tokens"]) == ("fewer", full["new_tokens"] // 4)

    stored = default.output / "recipe.yaml"
    assert "new_rows" in stored.read_text()
    assert adapt("run", stored, *TOKENIZER) == 0
    assert summary(default) == chosen


def test_with_no_tokens_the_run_is_that_of_keep(default, knows_language, monkeypatch, capsys):
    assert default.run(*TOKENIZER) == 0
    choice = summary(default)["choice"]
    assert (choice["tokens"], summary(default)["method"], summary(default)["new_tokens"]) == (
        "none",
        "keep",
        0,
    )
    assert choice["reason"] in capsys.readouterr().err

    monkeypatch.setattr(token_choice, "choose_tokens", lambda *_: pytest.fail("It chose again."))
    assert default.run("--control", "1", command="check") == 2
    assert "this run adds no tokens" in capsys.readouterr().err
    assert default.run() == 0
    assert default.report()["tokenizer"]["choice"] == choice
    assert read_json(default.output / "training.json")["resolved"]["stages"][0]["lr"] == KEPT_TOKENIZER_MAX_LR
    assert adapt("run", default.output / "recipe.yaml", *EMBEDDINGS) == 0
    assert default.run("tokenizer.method=extend") == 2
    assert "a different tokenizer.method" in capsys.readouterr().err

    losses, default.output = default.losses(), default.output.with_name("keep")
    assert default.run("tokenizer.method=keep", f"output={default.output}", "--until", "training") == 0
    assert default.losses() == losses


@pytest.mark.parametrize(
    "override",
    [
        "tokenizer.method=extend",
        "tokenizer.new_tokens=50",
        "embeddings.init=distilled",
        "training.stages.0.train=new_rows",
        "training={stages: []}",
    ],
)
def test_a_recipe_that_asks_for_tokens_or_trains_nothing_gets_them(default, knows_language, override):
    assert default.run(override, *TOKENIZER) == 0
    assert summary(default)["choice"] is None and summary(default)["new_tokens"] >= 50


def test_the_choice_is_made_once_the_method_is_removed(default, knows_language):
    assert default.run("tokenizer.method=extend", *TOKENIZER) == 0
    record = step_record(default.output / "tokenizer")
    assert not [key for key in record["fingerprint"] if key.startswith("tokenizer.")]

    assert default.run(*TOKENIZER) == 0
    assert summary(default)["method"] == "keep"


@pytest.mark.parametrize(("extra_gain", "tokens"), [(100, "all"), (-100, "none")])
def test_costly_tokens_stay_if_translations_teach_more(
    default, knows_language, monkeypatch, extra_gain, tokens
):
    measure = aligned.translation_gains
    monkeypatch.setattr(
        aligned, "translation_gains", lambda *given: [g + extra_gain for g in measure(*given)]
    )
    pairs = tsv(default.recipe.parent / "pairs.tsv", SENTENCES[:200])
    assert default.run(f"data.parallel=[{pairs}]", *TOKENIZER) == 0
    assert summary(default)["choice"]["tokens"] == tokens


@pytest.mark.parametrize(("knows", "tokens"), [(False, "all"), (True, "none")])
def test_without_words_to_shuffle_the_bigrams_decide(default, monkeypatch, knows, tokens):
    monkeypatch.setattr(comprehension, "word_order_gain", lambda *_: None)
    monkeypatch.setattr(Inputs, "base_knows_language", knows)
    assert default.run(*TOKENIZER) == 0
    assert summary(default)["choice"]["tokens"] == tokens
