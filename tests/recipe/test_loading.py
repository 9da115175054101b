from pathlib import Path

import pytest

from adapt import AdaptError
from adapt.recipe import dump_recipe, load_recipe
from tests.projects import ROOT

LEAST = "name: demo\nlanguage: kan\nmodel: {base: owner/model}\ndata:\n  target: text.txt\n"


@pytest.fixture
def load(tmp_path):
    def load(text=LEAST, *overrides, encoding="utf-8"):
        (tmp_path / "recipe.yaml").write_bytes(text.encode(encoding))
        return load_recipe(tmp_path / "recipe.yaml", overrides)

    return load


def test_numbers_and_words_are_read_as_people_mean_them(load):
    text = LEAST.replace("kan", "no").replace("demo", "2024")
    recipe = load(text + "training: {stages: [{train: all, tokens: 1.5M, lr: 1e-3}]}")
    assert (recipe.name, recipe.language) == ("2024", ("no",))
    assert (recipe.training.stages[0].tokens, recipe.training.stages[0].lr) == (1_500_000, 0.001)


@pytest.mark.parametrize("written", ["16000", "16_000", "16,000", "16 000", "16k", "16K", "1.6e4", "'16000'"])
def test_a_count_has_many_spellings(load, written):
    assert load(LEAST + f"tokenizer:\n  new_tokens: {written}").tokenizer.new_tokens == 16_000


def test_a_recipe_saved_by_notepad_is_the_same_recipe(load):
    assert load(LEAST.replace("\n", "\r\n"), encoding="utf-8-sig") == load()
    assert load(LEAST.replace(" ", "\xa0")) == load()
    with pytest.raises(AdaptError, match="UTF-8"):
        load(encoding="utf-16")


def test_paths_follow_the_recipe_or_the_working_directory(load, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (tmp_path / "owner" / "model").mkdir(parents=True)
    monkeypatch.chdir(elsewhere)
    recipe = load(LEAST + "output: out", "data.replay=[mine.txt]")
    assert recipe.data.target[0].path == tmp_path / "text.txt"
    assert recipe.base == str(tmp_path / "owner" / "model")
    assert recipe.data.replay[0].path == elsewhere / "mine.txt"
    assert recipe.folder == elsewhere / "out"
    assert load().folder == elsewhere / "runs" / "demo"


def test_overrides_reach_into_lists_and_displace_their_alternatives(load):
    staged = LEAST + "training: {stages: [{train: all, epochs: 2}]}"
    first, second = load(
        staged, "training.stages.0.tokens=1k", "training.stages.0.lr=3e-3", "training.stages.1={train: lora}"
    ).training.stages
    assert (first.tokens, first.epochs, first.lr, second.train) == (1000, None, 0.003, "lora")
    training = load(staged, "training.tokens=5k").training
    assert (training.tokens, training.stages) == (5000, None)
    assert load(LEAST, "data.target.0.limit=2MB").data.target[0].limit == 2_000_000


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("tokenizer: {new_token: 5}", "tokenizer.new_token: unknown key. Did you mean `new_tokens`"),
        ("new_tokens: 5", "Did you mean `tokenizer.new_tokens`"),
        ("training: {stages: [{train: all, tokns: 5}]}", "training.stages.0.tokns: .* `tokens`"),
        ("training: {stages: [{train: everything}]}", "training.stages.0.train: .*'new_rows'"),
        ("training: {stages: [{train: all, tokens: 5, epochs: 1}]}", "not both"),
        ("training: {stages: [{train: all, rank: 4}]}", "only to `train: lora`"),
        ("training: {stages: [{train: all, lr: .nan}]}", "training.stages.0.lr"),
        ("training: {sequence_length: 128, batch_tokens: 1000}", "try 1024"),
        ("tokenizer: {new_tokens: 16.000}", "ambiguous"),
        ("tokenizer: {new_tokens: -5}", "tokenizer.new_tokens"),
        ("tracking: wandb", "tracking: expected `key: value`"),
        ("name: again", "line 6.*`name` is set twice"),
        ("training:\n\ttokens: 5", "line 7.*spaces"),
    ],
)
def test_a_fault_is_named(load, addition, message):
    with pytest.raises(AdaptError, match=message):
        load(LEAST + addition)


@pytest.mark.parametrize(
    ("override", "message"),
    [("seed", "key=value"), ("training.stages.3.lr=1", "list position"), ("data.target=[", "not valid YAML")],
)
def test_a_faulty_override_is_named(load, override, message):
    with pytest.raises(AdaptError, match=message):
        load(LEAST, override)


@pytest.mark.parametrize("init", ["grafted", "lightly_grafted"])
def test_a_removed_initialiser_is_an_error_that_gives_the_upgrade_step(load, init):
    message = rf"embeddings\.init: `{init}` has been removed.* Remove this key\. .* keeps its progress"
    with pytest.raises(AdaptError, match=message):
        load(LEAST + f"embeddings: {{init: {init}}}")
    assert load(LEAST + f"embeddings: {{init: {init}}}", "embeddings.init=null") == load()


@pytest.mark.parametrize("path", sorted((ROOT / "recipes").glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_recipes_load_and_survive_being_written_out(load, path: Path):
    recipe = load_recipe(path)
    assert load(dump_recipe(recipe)) == recipe
