import json
import shutil

import pytest
import torch

from adapt.corpus import Corpus
from adapt.data.chat import held_out_conversations
from adapt.data.chat_replay import write_chat_replay
from adapt.data.chat_template import CUT_OFF, ChatTemplate
from adapt.recipe import load_recipe
from tests.data.test_chat import conversation, learnt, real_template, save_talks
from tests.projects import Project
from tests.tiny_models import CHAT_TEMPLATE, SAMPLES, save_base, tiny_model

TRANSLATIONS = f"data.parallel={SAMPLES / 'sentences.tsv'}", f"data.dictionary={SAMPLES / 'dictionary.tsv'}"
KNOWN = {"Rain?": "Yes.", "Who is there?": "No one.", "Go on.": "on and " * 40}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """An assistant that has learnt three exchanges by heart, the user's turns too."""
    folder, model = tmp_path_factory.mktemp("tuned"), tiny_model().train()
    (save_base(folder) / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    template, optimizer = ChatTemplate.load(folder), torch.optim.Adam(model.parameters(), 1e-2)
    talks = [
        torch.tensor(template.encode(conversation(*turns))[0]).long()[None, :100] for turns in KNOWN.items()
    ]
    for _ in range(120):
        sum(model(ids, labels=ids).loss for ids in talks).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    return folder


def to_train_on(project):
    return list(map(json.loads, (project.output / "conversations/train.jsonl").read_text().splitlines()))


def exchanges(talks):
    return [
        (a["content"], b["content"]) for talk in talks for a, b in zip(talk[::2], talk[1::2], strict=True)
    ]


def test_the_model_asks_and_answers_and_a_cut_answer_teaches_no_stop(tuned):
    written = {talk[0]["content"]: talk for talk in write_chat_replay(tuned, 3000, seed=0)}
    template = ChatTemplate.load(tuned)
    assert learnt(template, written["Rain?"]) == "Yes.</s>"
    assert learnt(template, written["Who is there?"]) == "No one.</s>"
    cut = learnt(template, written["Go on."])
    assert len(cut) > 30 and KNOWN["Go on."].startswith(cut)


@pytest.mark.parametrize(
    ("family", "opening"),
    [("llama3_2", "user<|end_header_id|>\n\n"), ("gemma3", "<start_of_turn>user\n"), ("mistral", "[INST]")],
)
def test_real_templates_open_the_users_turn_and_leave_only_the_last_answer_open(tiny_base, family, opening):
    template, talk = real_template(family, tiny_base), conversation("A", "B", "C", "D")
    assert template.tokenizer.decode(template.before_question()).endswith(opening)
    whole, end = learnt(template, talk), template.tokenizer.decode(template.turn_end)
    assert learnt(template, [*talk[:3], talk[3] | CUT_OFF]) + end == whole


def test_a_run_without_conversations_makes_them_and_leaks_nothing(tmp_path, tuned):
    project = Project.create(tmp_path, tuned)
    (tmp_path / "test.txt").write_text(scored := "The expenses are high this month.")
    key = "data.synthetic_chat={tokens: 60k, to_pivot: '{ಅನುವಾದಿಸಿ}:'}"
    assert project.run(*TRANSLATIONS, key, f"data.eval.a={tmp_path}/test.txt", "--until", "embeddings") == 0
    corpus, made = Corpus(project.output / "corpus"), exchanges(to_train_on(project))
    pairs, words = list(corpus.train_pairs()), list(corpus.dictionary())
    for wording, known in (
        ("Translate into Kannada: {}", pairs),
        ("Translate into English: {}", map(reversed, pairs)),
        ("{{ಅನುವಾದಿಸಿ}}: {}", map(reversed, pairs)),
        ('What does "{}" mean in English?', map(reversed, words)),
    ):
        assert {(wording.format(text), answer) for text, answer in known} & set(made), wording
    text = "\n".join(corpus.train("target"))
    assert sum(f"{question} {answer}" in text for question, answer in made) > 20
    assert ("Rain?", "Yes.") in made

    trained = "\n".join(map("\n".join, made))
    unseen = [side for pair in corpus.held_out_pairs() for side in pair] + corpus.held_out("target")
    assert [each for each in [scored, *unseen] if each in trained] == []
    answers = [answer for _, answer in exchanges(held_out_conversations(project.output / "conversations"))]
    assert answers and all(answer in "\n".join(unseen) for answer in answers)


def test_they_can_be_added_to_a_finished_run_and_are_then_fixed(finished, tmp_path, capsys):
    project = Project(finished.recipe, shutil.copytree(finished.output, tmp_path / "run"))
    arguments = f"output={project.output}", "--until", "training"
    stage = "training.stages.2={train: all, data: chat, tokens: 320}"
    assert project.run("data.synthetic_chat={tokens: 2k}", stage, *arguments) == 0
    assert project.losses()[:-2] == finished.losses()
    template = ChatTemplate.load(project.output / "model")
    assert 2000 <= sum(len(template.encode(talk)[0]) for talk in to_train_on(project)) < 2256
    assert project.run("data.synthetic_chat=true", stage, *arguments) == 2
    assert "a different data.synthetic_chat" in capsys.readouterr().err


def test_enough_real_conversations_take_the_place_of_next_sentences(project, tmp_path):
    chat = save_talks(tmp_path / "talks.jsonl", [conversation(f"q{n}", "Yes") for n in range(600)])
    assert project.run(chat, "data.synthetic_chat=true", "--until", "embeddings") == 0
    talks = to_train_on(project) + held_out_conversations(project.output / "conversations")
    assert len(talks) == 600 and {answer for _, answer in exchanges(talks)} == {"Yes"}


def test_text_that_gives_no_conversation_is_refused(project, tmp_path, capsys):
    (tmp_path / "words.txt").write_text("\n".join(f"ಮಳೆ ಬಂತು {n}" for n in range(200)))
    assert project.run(f"data.target={tmp_path}/words.txt", "data.synthetic_chat=true") == 2
    assert "nothing to make conversations from" in capsys.readouterr().err


@pytest.mark.parametrize(("value", "tokens"), [("true", 200_000), ("{tokens: 1k}", 1000), ("false", None)])
def test_the_key_is_a_switch_or_a_section(project, value, tokens):
    settings = load_recipe(project.recipe, [f"data.synthetic_chat={value}"]).data.synthetic_chat
    assert (settings and settings.tokens) == tokens
    overrides = f"data.synthetic_chat={value}", "data.synthetic_chat.tokens=5k"
    assert load_recipe(project.recipe, overrides).data.synthetic_chat.tokens == 5000
