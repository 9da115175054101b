import gc
import weakref
from pathlib import Path
from types import MappingProxyType

import pytest
import yaml
from transformers import AutoTokenizer

import adapt
from adapt.training.loop import StageTrainer
from tests.tiny_models import SAMPLES, VOCABULARY


def test_one_process_runs_recipes_in_two_precisions(project, finished):
    assert adapt.run(project.recipe, until="tokenizer") is None
    assert adapt.run(project.recipe, "training.precision=bf16")["training"]["steps"] == 8
    assert project.losses() != finished.losses()
    adapt.run(project.recipe, restart=True)
    assert project.losses() == finished.losses()


def test_a_tokenizer_is_extended_from_an_open_file(tiny_base, tmp_path):
    with (SAMPLES / "kannada" / "news.txt").open(encoding="utf-8") as file:
        folder = adapt.extend_tokenizer(tiny_base, file, tmp_path / "new", new_tokens=200)
    extended = AutoTokenizer.from_pretrained(folder)
    assert len(extended) == VOCABULARY + 200
    assert len(extended("ಸರ್ಕಾರ").input_ids) <= 4
    with pytest.raises(adapt.AdaptError, match="not empty"):
        adapt.extend_tokenizer(tiny_base, ["ಮಳೆ"], folder)
    with pytest.raises(adapt.AdaptError, match="list of texts"):
        adapt.extend_tokenizer(tiny_base, "my.txt", tmp_path / "other")


@pytest.mark.parametrize(
    ("argument", "limits", "values"),
    [
        ("max_new_tokens", "1 to 1000000", (0, 10**6 + 1, 1.5)),
        ("temperature", "0 to 100", (-1, 100.5, float("inf"), float("nan"), None)),
        ("seed", "0 to 4294967295", (-1, 2**32)),
    ],
)
def test_generate_refuses_what_the_command_refuses(argument, limits, values):
    for value in values:
        with pytest.raises(adapt.AdaptError, match=rf"`{argument}` cannot be .* from {limits}\.$"):
            adapt.generate("./absent", "rain", **{argument: value})


def test_generate_is_greedy_at_a_temperature_that_would_overflow(tiny_base):
    greedy = adapt.generate(tiny_base, "rain", max_new_tokens=3, temperature=0)
    assert adapt.generate(tiny_base, "rain", max_new_tokens=3, temperature=1e-45) == greedy


def test_a_dict_is_the_same_recipe_as_its_file(project, finished, monkeypatch):
    monkeypatch.chdir(project.recipe.parent)
    keys = yaml.safe_load(project.recipe.read_text())
    keys["data"] |= {"target": (Path("kannada.txt"),), "replay": "english.txt"}
    keys["tokenizer"]["new_tokens"] = 100
    adapt.run(MappingProxyType(keys), "tokenizer.new_tokens=200", until="training")
    assert project.losses() == finished.losses() and keys["tokenizer"]["new_tokens"] == 100
    with pytest.raises(adapt.AdaptError, match=r"The recipe has these errors:\n  sed: unknown key"):
        adapt.run(keys | {"sed": 1})
    with pytest.raises(adapt.AdaptError, match=r"only text, numbers, paths, lists and dicts: .* set"):
        adapt.run(keys | {"language": {"kan"}})


def test_an_interrupted_run_lets_go_of_its_model(project, monkeypatch):
    models = weakref.WeakSet()

    def interrupt(trainer, _):
        models.add(trainer.packed)
        raise KeyboardInterrupt

    monkeypatch.setattr(StageTrainer, "train_step", interrupt)
    with pytest.raises(KeyboardInterrupt) as kept_as_in_a_notebook:
        adapt.run(project.recipe)
    gc.collect()
    assert kept_as_in_a_notebook.tb and not models
