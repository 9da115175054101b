"""From conversations to a quantised assistant in a real Ollama, on loopback."""

import re

import pytest
from transformers import AutoTokenizer, GenerationConfig

import adapt as api
from adapt.data.chat_template import ChatTemplate
from adapt.data.start_token import add_start_token
from adapt.release.modelfile import write_modelfile
from tests.data.test_chat import conversation, real_template, save_talks
from tests.model.families import CONFIGS, published_model
from tests.ollama_server import Ollama
from tests.projects import Project, adapt, finish, start
from tests.tiny_models import CHAT_TEMPLATE, SAMPLES, save_base, tiny_model

pytestmark = pytest.mark.slow
QUESTION, ANSWER = "ಮಳೆ ಬಂತೇ?", "ಹೌದು, ಮಳೆ ಬಂತು."
SYSTEM = [{"role": "system", "content": "Be brief."}]
FAMILIES = ["llama3_2", "qwen2_5", "qwen3", "smollm2", "gemma3", "phi3", "deepseek_r1_distill", "mistral"]


@pytest.fixture
def ollama(program, tmp_path):
    with Ollama(program("ollama"), tmp_path).serving() as ollama:
        yield ollama


def test_a_default_run_answers_in_ollama_as_in_transformers(ollama, program, tmp_path, tiny_base, capsys):
    # Its turns end in a token that is not its EOS, and that llama.cpp does not know by name.
    base = save_base(tmp_path / "base", tiny_model(rows=301, max_position_embeddings=512))
    loaded = AutoTokenizer.from_pretrained(
        base, chat_template=CHAT_TEMPLATE.replace("</s>", '<|over|>"{{ "{{" }}')
    )
    loaded.add_tokens(["<|over|>"], special_tokens=True)
    loaded.save_pretrained(base)
    project, exported = Project.create(tmp_path, base), tmp_path / "for ollama"
    talks = save_talks(tmp_path / "talks.jsonl", [conversation(QUESTION, ANSWER)])
    training = "training.stages=[{train: all, data: chat, tokens: 16k, lr: 1e-2, embedding_lr: 1e-2}]"
    sizes = "training.sequence_length=64", "training.batch_tokens=128", "training.checkpoint_every=200"
    # Trained on no text, it is bad enough at it for quantising to show in three decimals.
    assert project.run(talks, training, *sizes, "data.replay_share=0", "--until", "training") == 0
    assert adapt("export", project.output, "--to", exported, "--gguf", "--quantize", "q4_k_m") == 0
    assert {path.name for path in exported.iterdir()} == {"tiny-Q4_K_M.gguf", "Modelfile"}
    before, after = map(
        float, re.search(r"from (\S+) to (\S+) bits per byte", capsys.readouterr().err).groups()
    )
    assert before != after == pytest.approx(before, rel=0.1)

    ollama.create(exported)
    reply = ollama.chat(conversation(QUESTION))
    assert (reply["message"]["content"], reply["done_reason"]) == (ANSWER, "stop")
    assert api.generate(project.output, conversation(QUESTION), temperature=0) == ANSWER
    result = AutoTokenizer.from_pretrained(project.output / "model")
    for turns in (conversation(QUESTION), SYSTEM + conversation(QUESTION, ANSWER, "In 2024?")):
        ids = result.apply_chat_template(turns, add_generation_prompt=True).input_ids
        assert ollama.chat(turns)["prompt_eval_count"] == len(ids)
    text = (SAMPLES / "kannada" / "life.txt").read_text()[:200].strip()
    _, *ids = result.apply_chat_template(conversation(text), add_generation_prompt=True).input_ids
    assert ollama.ids(text)[: len(ids)] == ids  # It lists no start token.

    # llama.cpp has no Modelfile, and must find the end of the turn in the file.
    prompt = result.apply_chat_template(conversation(QUESTION), add_generation_prompt=True, tokenize=False)
    command = program("llama-simple"), "-m", exported / "tiny-Q4_K_M.gguf", prompt.removeprefix("<s>")
    assert finish(start(*command, errors="replace"))[0].strip() == prompt + ANSWER

    for family in FAMILIES:
        real_template(family, tiny_base).tokenizer.save_pretrained(folder := tmp_path / family)
        add_start_token(folder)
        GenerationConfig(eos_token_id=ChatTemplate.load(folder).turn_end).save_pretrained(folder)
        write_modelfile(folder, exported / "tiny-Q4_K_M.gguf")
        ollama.create(exported)
        own = AutoTokenizer.from_pretrained(folder)
        for turns in (conversation("A", "B", "C", "D", "E"), SYSTEM + conversation("A")):
            written = ollama.chat(turns, _debug_render_only=True)["_debug_info"]["rendered_template"]
            assert "<s>" + written == own.apply_chat_template(
                turns, add_generation_prompt=True, tokenize=False
            )


@pytest.mark.parametrize("family", ["qwen3", "lfm2"])
def test_ollama_either_gives_the_model_s_ids_or_refuses_it(ollama, program, tmp_path, family):
    """The base has a chat template that it has never learnt, as Qwen's bases do."""
    program("llama-tokenize")
    model = published_model(family, vocab_size=301) if family in CONFIGS else tiny_model(family, rows=301)
    base = save_base(tmp_path / "base", model)
    loaded = AutoTokenizer.from_pretrained(base, chat_template=CHAT_TEMPLATE.replace("</s>", "<|over|>"))
    loaded.add_tokens(["<|over|>"], special_tokens=True)
    loaded.save_pretrained(base)
    project, exported = Project.create(tmp_path, base), tmp_path / "exported"
    assert project.run("training.stages=[{train: new_rows, tokens: 160}]", "--until", "training") == 0
    assert adapt("export", project.output, "--to", exported, "--gguf") == 0
    assert b"tokenizer.chat_template" not in (exported / "tiny.gguf").read_bytes()
    assert "REQUIRES 0.30.0" in (exported / "Modelfile").read_text()

    if ollama.version() < (0, 30):
        with pytest.raises(AssertionError, match="unknown parameter"):
            ollama.create(exported)
    else:
        ollama.create(exported)
        _, *ids = AutoTokenizer.from_pretrained(project.output / "model")(ANSWER).input_ids
        assert ollama.ids(ANSWER)[: len(ids)] == ids
