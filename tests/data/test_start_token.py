import pytest
from tokenizers import Tokenizer, processors
from transformers import AutoTokenizer

from adapt import tokenizer
from adapt.data.chat_template import EXCHANGE, ChatTemplate
from adapt.data.start_token import add_start_token
from tests.tiny_models import CHAT_TEMPLATE, save_tokenizer, tiny_model


def test_the_result_s_own_tokenizer_adds_the_start_token(finished):
    before, after = (AutoTokenizer.from_pretrained(finished.output / name) for name in ("tokenizer", "model"))
    assert after("ಮಳೆ rain").input_ids == [0, *before("ಮಳೆ rain").input_ids]


@pytest.mark.parametrize("family", ["llama", "qwen2"])
@pytest.mark.parametrize(("bos", "start"), [(True, 0), (False, 1)])
def test_text_and_conversations_begin_with_it_once(tmp_path, family, bos, start):
    tiny_model(family).config.save_pretrained(save_tokenizer(tmp_path, bos=bos))
    (tmp_path / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    for _ in range(2):
        add_start_token(tmp_path)
        template = ChatTemplate.load(tmp_path)
        for ids in (template.tokenizer("a").input_ids, template.prompt(EXCHANGE[:1])):
            assert ids[0] == start != ids[1]


def test_a_closing_token_stays(tmp_path):
    backend = Tokenizer.from_file(str(save_tokenizer(tmp_path) / "tokenizer.json"))
    backend.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    backend.save(str(tmp_path / "tokenizer.json"))
    add_start_token(tmp_path)
    assert tokenizer.load(tmp_path).backend.encode("a").tokens == ["<s>", "a", "</s>"]


def test_a_start_token_may_have_a_colon_in_its_name(tmp_path):
    save_tokenizer(tmp_path)
    for path in tmp_path.glob("*.json"):
        path.write_text(path.read_text().replace("<s>", "<start:text>"))
    add_start_token(tmp_path)
    assert tokenizer.load(tmp_path).backend.encode("a").tokens == ["<start:text>", "a"]
