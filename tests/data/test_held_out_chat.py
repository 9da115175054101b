"""Conversations and test data: what is left out, what is held out, and what must stay."""

import json

import pytest

from adapt.corpus import Corpus, Unseen, prepare
from adapt.data.chat import held_out_conversations, write_conversations
from adapt.embeddings.chat_vector import write_assistant
from adapt.recipe import ChatSource, Data
from tests.corpus.test_held_out import plain
from tests.corpus.texts import ENGLISH, save
from tests.corpus.translations import SENTENCES, tsv
from tests.data.test_chat import conversation
from tests.tiny_models import save_tokenizer


@pytest.fixture
def split(tmp_path):
    """Return the corpus, the conversations to train on, and the held-out ones."""

    def run(talks, tasks=None, **keys):
        for name in ("corpus", "assistant", "chat"):
            (tmp_path / name).mkdir()
        data = Data(target=str(save(tmp_path / "text.txt", plain(50, seed=9))), **keys)
        prepare(data, languages=["kan"], seed=0, folder=tmp_path / "corpus", tasks=tasks)
        write_assistant(save_tokenizer(tmp_path / "tokenizer"), None, None, tmp_path / "assistant")
        path = save(tmp_path / "talks.jsonl", [json.dumps({"messages": talk}) for talk in talks])
        corpus = Corpus(tmp_path / "corpus")
        write_conversations(tmp_path / "assistant", [ChatSource(path=path)], corpus, 0, tmp_path / "chat")
        train = list(map(json.loads, (tmp_path / "chat" / "train.jsonl").read_bytes().splitlines()))
        return corpus, train, held_out_conversations(tmp_path / "chat")

    return run


def test_conversations_made_from_the_pairs_follow_the_pairs_split(split, tmp_path):
    def asked(pairs):
        return [conversation(f"Translate into English: {target}", pivot) for pivot, target in pairs]

    corpus, train, held_out = split(asked(SENTENCES), parallel=tsv(tmp_path / "pairs.tsv", SENTENCES))
    assert corpus.held_out_pairs() and train == asked(corpus.train_pairs())
    assert held_out == []  # The model learns each of them as a pair.


def test_a_dialogue_that_is_given_once_for_each_turn_is_held_out_whole(split):
    texts = iter(plain(800))
    dialogues = [conversation("Hello", "Hi", *(next(texts) for _ in range(6))) for _ in range(100)]
    rows = [dialogue[:end] for dialogue in dialogues for end in (4, 6, 8)]
    _, train, held_out = split([conversation("Hello", "Hi"), *rows])
    assert held_out and all(dialogue in dialogues for dialogue in held_out)
    openings = [dialogue[:4] for dialogue in held_out]
    assert train == [conversation("Hello", "Hi"), *(row for row in rows if row[:4] not in openings)]


def test_a_shared_system_prompt_template_or_short_answer_costs_nothing(split, tmp_path):
    system = {"role": "system", "content": "You are a helpful assistant for farmers."}
    answers = ["Yes", "New Delhi", "I am sorry, but I do not know the answer to that."]
    talks = [
        [system, *conversation(f"Answer the following question briefly. {text}", answers[number % 3])]
        for number, text in enumerate(plain(200))
    ]
    task = Unseen.of_task([([text], "Yes") for text in plain(20, ENGLISH)], is_translation=False)
    _, train, held_out = split(
        talks, {"task": task}, eval={"words": str(save(tmp_path / "words.txt", "Yes"))}
    )
    assert held_out and train == [talk for talk in talks if talk not in held_out]


def test_a_held_out_answer_is_not_learnt_under_another_question(split):
    answers = plain(100)
    _, train, held_out = split(
        [conversation(f"{ask} {n}?", text) for ask in "AB" for n, text in enumerate(answers)]
    )
    scored = {talk[1]["content"] for talk in held_out}
    assert scored and {talk[1]["content"] for talk in train} == set(answers) - scored
