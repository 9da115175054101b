"""What is past any sane size is refused as the recipe is read, and a suggested key is one that works."""

import re
import sys

import pytest

from adapt import AdaptError
from adapt.recipe import load_recipe
from tests.projects import finish, start

LEAST = "name: demo\nlanguage: kan\nmodel: {base: owner/model}\ndata: {target: text.txt}\n"


@pytest.fixture
def load(tmp_path):
    def load(*overrides, addition=""):
        (tmp_path / "recipe.yaml").write_text(LEAST + addition)
        return load_recipe(tmp_path / "recipe.yaml", overrides)

    return load


@pytest.mark.parametrize(
    ("override", "most", "past"),
    [
        ("training.tokens={}", "1T", "2T"),
        ("training.stages={{train: all, tokens: {}}}", "1T", "1e13"),
        ("training.stages={{train: all, epochs: {}}}", "1e5", "1e30"),
        ("training.batch_tokens={}", "20M", "1B"),
        ("training.sequence_length={}", "2M", "1B"),
        ("training.stages={{train: lora, rank: {}}}", "4096", "1M"),
        ("training.stages.0.rank={}", "4096", "4097"),
        ("tokenizer.new_tokens={}", "2M", "1B"),
        ("tokenizer={{method: bpe, vocab_size: {}}}", "2M", "1T"),
        ("data.target.weight={}", "1e12", "1e308"),
        ("data.target.batch_size={}", "100M", "1T"),
        ("evaluation.samples={}", "100000", "100001"),
    ],
)
def test_a_limit_itself_is_allowed_and_more_is_not(load, override, most, past):
    assert load(override.format(most)) != load()
    key = re.findall(r"\w+", override)[-1]
    with pytest.raises(AdaptError, match=rf"{key}: the limit is [\d,]+, and this is"):
        load(override.format(past))


@pytest.mark.parametrize("amount", ["1e30", "1e99", "9" * 5000], ids=lambda amount: amount[:5])
@pytest.mark.parametrize("key", ["training.tokens", "training.micro_batch", "data.target.limit"])
def test_no_amount_overflows(load, key, amount):
    with pytest.raises(AdaptError, match="is far too large") as raised:
        load(f"{key}={amount}")
    assert len(str(raised.value)) < 400


def test_a_scratch_model_has_a_limit_on_layers(load):
    with pytest.raises(AdaptError, match=r"limit of `scratch\.n_layer` is 1,000"):
        load("model.scratch={model_type: gpt2, n_layer: 1000000000}")


def chained(first, link, count):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {link.replace('*', f'*a{n}')}\n" for n in range(count)
    )


REFUSED_YAML = {
    "lists": ("seed: " + "[" * 100_000, "32 levels deep"),
    "mappings": ("seed: " + "{a: " * 100_000, "32 levels deep"),
    "indented": ("seed:\n" + "- " * 100_000, "32 levels deep"),
    "deep by aliases": (chained("x", "[[[[*]]]]", 1000), "32 levels deep"),
    "doubling": (chained("x", "[*, *, *, *, *, *, *, *, *]", 12), "aliases repeat more than"),
    "doubling nothing": (chained("[]", "[*, *, *, *, *, *, *, *, *]", 12), "aliases repeat more than"),
    "merging": (chained("{k: v}", "{<<: [*, *, *, *, *, *, *, *, *]}", 12), "aliases repeat more than"),
    "long text": (chained("x" * 20_000, "[" + "*, " * 5000 + "]", 1), "aliases repeat more than"),
    "itself": ("seed: &a [*a]", "within its own anchor"),
    "large": ("#" * 20_000_000, "over 20 MB"),
    "another file": ("".join(f"key{n}: 1\n" for n in range(2000)), "2,000 errors"),
    "tag": ("seed: !!bool maybe", "not valid YAML"),
    "escape": ('seed: "\\U99999999"', "not valid YAML"),
}


def test_yaml_past_the_limits_is_refused_in_little_time_and_memory(tmp_path):
    for number, (addition, _) in enumerate(REFUSED_YAML.values()):
        (tmp_path / f"{number:02}.yaml").write_text(LEAST + addition)
    script = """
import pathlib, resource, sys
from adapt import AdaptError
from adapt.recipe import load_recipe
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        load_recipe(path)
    except AdaptError as error:
        print(repr(error))
"""
    messages = finish(start(sys.executable, "-c", script, tmp_path))[0].splitlines()
    for (name, (_, cause)), message in zip(REFUSED_YAML.items(), messages, strict=True):
        assert cause in message, name


def test_overrides_and_word_lists_have_limits_too(load, tmp_path):
    with pytest.raises(AdaptError, match=r"override seed.*32 levels deep"):
        load("seed=" + "[" * 50 + "]" * 50)
    with pytest.raises(AdaptError, match="longer than any key"):
        load("a." * 5000 + "a=1")
    (tmp_path / "words.txt").write_text("word\n" * 2_000_001)
    with pytest.raises(AdaptError, match="over 10 MB"):
        load(f"data.stop_words={tmp_path / 'words.txt'}")


def test_aliases_and_merges_still_share_settings(load):
    stages = "training: {stages: [&first {train: all, tokens: 1M}, {<<: *first, lr: 1e-4}, *first]}"
    first, second, third = load(addition=stages).training.stages
    assert (third, second) == (first, first.model_copy(update={"lr": 1e-4}))


@pytest.mark.parametrize(
    ("written", "wrong", "right"),
    [
        ("tokenizer={method: bpe, KEY: 500}", "vocabsize", "vocab_size"),
        ("tokenizer={KEY: 500}", "New_Token", "new_tokens"),
        ("tokenizer={method: bpe, KEY: nfc}", "normalize", "normalizer"),
        ("data.target={KEY: a.txt}", "pth", "path"),
        ("data.eval.split={path: a.txt, KEY: 1MB}", "limt", "limit"),
        ("training.stages={train: lora, KEY: 4}", "rnk", "rank"),
        ("training.stage_overrides={0: {KEY: 1e-4}}", "LR", "lr"),
        ("training.stage_overrides={0: {KEY: text}}", "dat", "data"),
    ],
)
def test_a_misspelled_key_gets_the_nearest(load, written, wrong, right):
    with pytest.raises(AdaptError, match=f"Did you mean `{right}`"):
        load(written.replace("KEY", wrong))
    assert load(written.replace("KEY", right)) != load()


@pytest.mark.parametrize(
    ("context", "wrong", "value", "right"),
    [
        ("seed=0", "training.lr", "1e-4", "training.stage_overrides.0.lr"),
        ("training.stages={train: all}", "training.lr", "1e-4", "training.stages.0.lr"),
        ("seed=0", "data.limit", "1MB", "data.target.0.limit"),
        ("seed=0", "tokens", "1M", "training.tokens"),
        ("seed=0", "tokenizer.normalize", "nfc", "data.normalize"),
        ("name=other", "training.seed", "1", "seed"),
    ],
)
def test_a_misplaced_key_gets_a_place_that_takes_it(load, context, wrong, value, right):
    with pytest.raises(AdaptError, match=re.escape(f"Did you mean `{right}`")):
        load(context, f"{wrong}={value}")
    assert load(context, f"{right}={value}") != load(context)


@pytest.mark.parametrize(
    ("override", "invalid", "valid"),
    [
        ("tokenizer={method: bpe, new_token: 500}", "new_tokens", "vocab_size"),
        ("tokenizer={vocabsize: 500}", "vocab_size", "new_tokens"),
        ("tokenizer={vocabsize: 500, pretokenizer: script}", "pre_tokenizer", "splitter"),
        ("tokenizer={method: bpe, bytefallback: no}", "byte_fallback", "pre_tokenizer"),
        ("data.target={path: a.txt, confg: kn}", "config", "column"),
        ("data.target={dataset: a/b, encodng: cp1252}", "encoding", "config"),
        ("data.eval.news={path: a.txt, weigth: 2}", "weight", "limit"),
        ("data.parallel={path: a.tsv, colum: kn}", "column", "source"),
        ("training.stages={train: all, rnk: 4}", "rank", "warmup"),
        ("training.stages={train: all, tokens: 1M, epoch: 2}", "epochs", "tokens"),
        ("training.stage_overrides={0: {train: all, rnk: 4}}", "rank", "lr"),
    ],
)
def test_a_key_that_its_neighbours_rule_out_is_not_offered(load, override, invalid, valid):
    with pytest.raises(AdaptError) as raised:
        load(override)
    offered = re.findall(r"\w+", str(raised.value).rpartition("unknown key.")[2])
    assert invalid not in offered and valid in offered
