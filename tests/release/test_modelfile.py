import pytest
from transformers import AutoTokenizer, GenerationConfig

from adapt.files import write_json
from adapt.release.gguf import needs_recent_ollama
from adapt.release.modelfile import write_modelfile
from tests.tiny_models import CHAT_TEMPLATE, save_tokenizer

ENDS_IN_A_TOKEN = CHAT_TEMPLATE.replace("</s>", "<|over|>")
ENDS_IN_TEXT = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n\n{% endfor %}"


@pytest.mark.parametrize(
    ("template", "stop_ids", "is_chat", "stops"),
    [
        (ENDS_IN_A_TOKEN, [1], False, ["</s>"]),
        (ENDS_IN_A_TOKEN, [300, 1], True, ["<|over|>", "</s>"]),
        (ENDS_IN_TEXT, [1], True, ["</s>", "user:"]),
    ],
    ids=["base", "assistant", "no token"],
)
def test_a_chat_modelfile_always_stops_after_the_answer(tmp_path, template, stop_ids, is_chat, stops):
    loaded = AutoTokenizer.from_pretrained(save_tokenizer(tmp_path), chat_template=template)
    loaded.add_tokens(["<|over|>"], special_tokens=True)
    loaded.save_pretrained(tmp_path)
    GenerationConfig(eos_token_id=stop_ids).save_pretrained(tmp_path)
    write_modelfile(tmp_path, tmp_path / "model.gguf")
    written = (tmp_path / "Modelfile").read_text()
    assert (".Messages" in written, '"""{{ .Prompt }}"""' in written) == (is_chat, not is_chat)
    assert written.split('"""\n')[1].splitlines() == [f'PARAMETER stop "{stop}"' for stop in stops]


@pytest.mark.parametrize(
    ("model_type", "pre_tokenizer", "splitter", "expected"),
    [
        ("llama", "deepseek-v3", "script", False),
        ("llama", "qwen35", "qwen35", True),
        ("qwen3", "qwen2", "base", False),
        ("qwen3_moe", "deepseek-v3", "script", True),
        ("lfm2", "deepseek-v3", "script", True),
        ("olmo3", "deepseek-v3", "deepseek-v3", True),
    ],
)
def test_a_recent_ollama_is_required_where_an_old_one_has_other_cuts(
    tmp_path, model_type, pre_tokenizer, splitter, expected
):
    write_json(save_tokenizer(tmp_path) / "config.json", {"model_type": model_type})
    summary = {"method": "extend", "splitter": splitter}
    assert needs_recent_ollama(tmp_path, pre_tokenizer, summary) == expected
