import pytest

from adapt import AdaptError
from adapt.recipe import dump_recipe, load_recipe


@pytest.fixture
def load(tmp_path):
    def load(section):
        path = tmp_path / "recipe.yaml"
        path.write_text(
            f"name: x\nlanguage: kan\nmodel: {{base: a/b}}\ndata: {{target: a}}\ntokenizer: {section}"
        )
        return load_recipe(path)

    return load


@pytest.mark.parametrize(
    "section",
    [
        "{}",
        "{method: keep}",
        "{method: add_tokens}",
        "{method: bpe}",
        "{method: bpe, pre_tokenizer: script, byte_fallback: false}",
        "{method: unigram, special_tokens: [unk: '[UNK]', <sep>], template: none}",
        "{new_tokens: 16k, scripts: [kannada, Ol Chiki, Latn], sample_size: 1GB}",
    ],
)
def test_a_dumped_recipe_loads_again(load, tmp_path, section):
    recipe = load(section)
    (tmp_path / "dumped.yaml").write_text(dump_recipe(recipe))
    assert load_recipe(tmp_path / "dumped.yaml").tokenizer.chosen() == recipe.tokenizer.chosen()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{vocab_size: 32000}", "`vocab_size` does not apply to `method: auto`"),
        ("{method: keep, new_tokens: 5}", "tokenizer.new_tokens=null"),
        ("{method: unigram, min_frequency: 2}", "only to auto, extend, bpe"),
        ("{method: bpe, byte_fallback: true}", "does not apply to `pre_tokenizer: byte_level`"),
        ("{method: unigram, pre_tokenizer: byte_level}", "works on characters"),
        ("{method: bpe, special_tokens: [eos: </s>]}", "`template` needs `bos`"),
        ("{method: unigram, special_tokens: [bos: <s>]}", "unknown text"),
        ("{method: bpe, special_tokens: [bos: <s>, eos: <s>]}", "twice"),
        ("{method: bpe, special_tokens: [bos: [BOS]]}", "in quotes"),
        ("{method: bpe, special_tokens: [cls: <c>]}", "The roles are"),
        ("{scripts: Klingon}", "Unicode script"),
        ("{scripts: Common}", "Unicode script"),
    ],
)
def test_a_key_that_cannot_take_effect_is_an_error(load, section, message):
    with pytest.raises(AdaptError, match=message):
        load(section)
