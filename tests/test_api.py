import pytest
from transformers import AutoTokenizer

import adapt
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
