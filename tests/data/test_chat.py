import json
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from adapt import tokenizer
from adapt.corpus import Corpus
from adapt.data.chat import Conversations, held_out_conversations
from adapt.data.chat_template import ChatTemplate
from adapt.embeddings.chat_vector import write_assistant
from adapt.model.packed import IGNORE
from adapt.recipe import load_recipe
from adapt.runs.folder import RunFolder
from tests.projects import Project, adapt
from tests.tiny_models import CHAT_TEMPLATE, save_sibling, save_tokenizer

# trl's package holds the makers' own templates.
TEMPLATES = Path(find_spec("trl").origin).with_name("chat_templates")
ALTERNATING = "{{ raise_exception('one speaker twice') if messages[0].role == messages[1].role }}"


def conversation(*turns):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]


def save_talks(path, talks):
    path.write_text("".join(json.dumps({"messages": talk}) + "\n" for talk in talks))
    return f"data.chat=[{path}]"


def real_template(family, tiny_base):
    source = (TEMPLATES / f"{family}.jinja").read_text()
    control = re.findall(r"<\|\w+\|>|<｜[^｜]+｜>|<\w+_of_turn>|\[/?INST\]", source)
    loaded = AutoTokenizer.from_pretrained(tiny_base, chat_template=source)
    loaded.add_tokens(control, special_tokens=True)
    return ChatTemplate(loaded)


def learnt(template, talk):
    ids, mask = template.encode(talk)
    assert template.tokenizer.decode(ids) == template.render(talk)
    return template.tokenizer.decode(ids[mask])


def trained_text(project):
    folder = RunFolder(project.output)
    source = Conversations(folder.conversations, 128, 0)
    batch = source.batch(range(source.epoch_tokens // 128))
    return "".join(tokenizer.load(folder.assistant).decode(batch.input_ids.tolist()))


@pytest.mark.parametrize("system", [[], [{"role": "system", "content": "Be brief."}]], ids=["", "system"])
@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("llama3_2", "ಹೌದು.<|eot_id|>Yes<|eot_id|>"),
        ("qwen2_5", "ಹೌದು.<|im_end|>Yes<|im_end|>"),
        ("qwen3", "ಹೌದು.<|im_end|><think>\n\n</think>\n\nYes<|im_end|>"),
        ("smollm2", "ಹೌದು.<|im_end|>Yes<|im_end|>"),
        ("gemma3", "ಹೌದು.<end_of_turn>Yes<end_of_turn>"),
        ("mistral", " ಹೌದು.</s> Yes</s>"),
        ("phi3", "ಹೌದು.<|end|>Yes<|end|>"),
        ("deepseek_r1_distill", "ಹೌದು.<｜end▁of▁sentence｜>Yes<｜end▁of▁sentence｜>"),
    ],
)
def test_real_templates_put_the_loss_on_the_answers_and_their_ends(tiny_base, family, expected, system):
    template = real_template(family, tiny_base)
    assert learnt(template, system + conversation("ಮಳೆ?", "ಹೌದು.", "Yes?", "Yes")) == expected
    assert expected.endswith(template.tokenizer.decode(template.turn_end))


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("qwen3", "<b>4<|im_end|><think>\nadd\n</think>\n\n6<|im_end|>"),
        ("deepseek_r1_distill", "\n\n<b>4<｜end▁of▁sentence｜>\n\n6<｜end▁of▁sentence｜>"),
    ],
)
def test_reasoning_is_learnt_only_where_the_template_keeps_it(tiny_base, family, expected):
    talk = conversation("2+2?", "<think>\nadd\n</think>\n\n<b>4", "3+3?", "<think>\nadd\n</think>\n\n6")
    assert learnt(real_template(family, tiny_base), talk) == expected


@pytest.mark.parametrize("family", ["mistral", "mistral_7b_v0_3", "mistral_nemo", "gemma", "gemma3", "qwen3"])
def test_no_template_loses_the_system_prompt(tiny_base, family):
    template, talk = real_template(family, tiny_base), conversation("ಮಳೆ?", "ಹೌದು.", "Yes?", "Yes")
    talk.insert(0, {"role": "system", "content": "Be brief."})
    ids, mask = template.encode(talk)
    text = template.tokenizer.decode(ids)
    assert text.count("Be brief.") == 1 and text.index("Be brief.") < text.index("ಮಳೆ?")
    assert "brief" not in template.tokenizer.decode(ids[mask])
    if family.startswith("mistral"):  # The first answer is learnt after the prompt that a user's call gives.
        assert text.startswith(template.render(talk[:2], add_generation_prompt=True))


def test_a_base_without_a_template_gets_a_plain_one(tmp_path):
    write_assistant(save_tokenizer(tmp_path / "extended"), None, None, tmp_path)
    assert learnt(ChatTemplate.load(tmp_path), conversation("A", "B", "C", "D")) == " B</s> D</s>"


def test_a_model_without_a_template_cannot_chat(finished, capsys):
    assert adapt("generate", finished.output, "Hi", "--chat") == 2
    assert "no chat template" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ([{"role": "user", "content": "a"}, *conversation("b", "c")], "twice"),
        (conversation("</s>", "a"), "</s>"),
    ],
)
def test_a_rejected_conversation_is_a_bad_row_before_the_embeddings(tmp_path, tiny_base, capsys, bad, reason):
    base = shutil.copytree(tiny_base, tmp_path / "base")
    (base / "chat_template.jinja").write_text(
        "{% if messages[1] %}" + ALTERNATING + "{% endif %}" + CHAT_TEMPLATE
    )
    project, talks = Project.create(tmp_path, base), tmp_path / "talks.jsonl"
    assert project.run(save_talks(talks, [bad]), "--until", "embeddings") == 2
    assert not (project.output / "initial").exists()
    capsys.readouterr()
    good = [conversation(f"q{number}", "Yes") for number in range(3)]
    assert (
        project.run(save_talks(talks, [*good, bad, conversation("unanswered")]), "--until", "embeddings") == 0
    )
    assert re.search(f"skipped: 2. The first: talks.jsonl, line 4: .*{reason}", capsys.readouterr().err)


def test_columns_with_other_names_can_be_mapped(project, tmp_path, capsys):
    table = tmp_path / "qa.csv"
    table.write_text("question,Prashne,uttara,text\nRain?,ಮಳೆ?,ಹೌದು.,ಮೋಡ\n")
    assert project.run(f"data.chat=[{table}]", "--until", "embeddings") == 2
    assert "the source's `prompt` and `response`" in capsys.readouterr().err
    source = f"{{path: {table}, prompt: prashne, response: uttara, context: text}}"
    assert project.run(f"data.chat=[{source}]", "--until", "embeddings") == 0
    assert "User: ಮಳೆ?\n\nಮೋಡ\nAssistant: ಹೌದು." in trained_text(project)


def test_nothing_that_is_scored_is_trained_on(project, finished, tmp_path):
    held_out, sentence = (
        Corpus(finished.output / "corpus").held_out("target")[0],
        "This is only for the test set.",
    )
    talks = [conversation(f"q{number}?", answer) for number in range(60) for answer in ("Yes", "No")]
    chat = save_talks(
        tmp_path / "talks.jsonl", [*talks, conversation("Leak", held_out), conversation(sentence, "a")]
    )
    assert project.run(chat, "--until", "embeddings") == 0
    trained, kept_out = trained_text(project), held_out_conversations(project.output / "conversations")
    assert 0 < len(kept_out) < 10 and "Leak" not in trained and sentence in trained
    assert {talk[0]["content"] for talk in talks if talk[0]["content"] not in trained} == {
        talk[0]["content"] for talk in kept_out
    }

    (tmp_path / "test.txt").write_text(sentence)
    assert project.run(chat, f"data.eval.test={tmp_path / 'test.txt'}", "--until", "embeddings") == 0
    assert sentence not in trained_text(project)

    # Each text gets a fifth of the sequences, but not in a run from before conversations had splits.
    folder, recipe = RunFolder(project.output), load_recipe(project.recipe)
    source = Conversations.open(recipe, folder, 64)
    batch = source.batch(range(10))
    is_text = (batch.targets != IGNORE).sum(1) >= 63
    assert (is_text.sum(), batch.is_replay.sum(), batch.is_replay[is_text].sum()) == (4, 2, 2)
    assert source.tokens_before(10) == {"chat": 6 * 63, "target.0": 2 * 63, "replay.0": 2 * 63}
    (folder.conversations / "held_out.jsonl").unlink()
    assert not Conversations.open(recipe, folder, 64).batch(range(8)).is_replay.any()


@pytest.mark.parametrize("length", [8, 15, 64])
def test_every_token_of_a_long_conversations_answers_is_learned_once(tmp_path, length):
    # Each token is its own place. The turns are a long answer, a long question, and many short exchanges.
    turns = [(3, 100), (100, 2), (4, 4) * 12, (2, 3)]
    masks = [np.repeat(np.arange(len(sizes)) % 2 == 1, sizes) for sizes in turns]
    mask, lengths = np.concatenate(masks), list(map(len, masks))
    np.savez(tmp_path / "conversations.npz", tokens=np.arange(len(mask)), spoken=mask, lengths=lengths)
    source = Conversations(tmp_path, length, 0)
    batch = source.batch(range(source.epoch_tokens // length))

    has_loss = batch.targets != IGNORE
    assert sorted(batch.targets[has_loss].tolist()) == np.flatnonzero(mask).tolist()
    assert (batch.targets[has_loss] == batch.input_ids[has_loss] + 1).all()
    assert set(batch.input_ids[batch.position_ids == 0].tolist()) == set(np.cumsum(lengths) - lengths)


def test_a_chat_stage_teaches_the_answer_and_guards_its_data(tmp_path, tiny_base, capsys):
    project, talks = Project.create(tmp_path, tiny_base), tmp_path / "talks.jsonl"
    talks.write_text(json.dumps({"instruction": "Hi", "response": "Yes"}) + "\n")
    stage = "training.stages.2={train: all, data: chat, tokens: 9600, lr: 1e-2}"
    overrides = (f"data.chat=[{talks}]", f"model.instruct={save_sibling(tmp_path / 'sibling')}", stage)
    assert project.run(*overrides) == 0
    assert project.report()["training"]["mix"]["chat"] == 180 * 31  # Of 300 sequences. The rest are text.

    folder = project.output / "model"
    chat, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    prompt = chat.apply_chat_template(conversation("Hi"), add_generation_prompt=True, return_tensors="pt")
    answer = model.generate(**prompt, max_new_tokens=10)[0, prompt.input_ids.shape[1] :]
    assert chat.decode(answer) == "Yes</s>"
    capsys.readouterr()
    assert adapt("generate", project.output, "Hi", "--chat", "--temperature", "0") == 0
    assert capsys.readouterr().out == "Yes\n"

    (table := tmp_path / "test.csv").write_text("question,answer\nHi,Yes\nBye,No\n")
    task = f"{{name: own, type: translation, prompt: '{{{{ question }}}}', answer: answer, data: {table}}}"
    assert project.run(*overrides, f"evaluation.tasks=[{task}]") == 2
    assert "`evaluation.tasks` (own) overlaps conversations" in capsys.readouterr().err
    (more := tmp_path / "more.txt").write_text("ಇಂದು ಸಂಜೆ ಊರಿನಲ್ಲಿ ದೊಡ್ಡ ಜಾತ್ರೆ ನಡೆಯುತ್ತದೆ.\n")
    with_more_text = f"data.target=[{project.recipe.with_name('kannada.txt')}, {more}]"
    assert project.run(*overrides, with_more_text, f"evaluation.tasks=[{task}]") == 2
    assert "`evaluation.tasks` (own) overlaps conversations" in capsys.readouterr().err
    talks.write_text(json.dumps({"instruction": "Hi", "response": "ಬಿಸಿಲು"}) + "\n")
    assert project.run(*overrides) == 2
    assert "a different data.chat" in capsys.readouterr().err
