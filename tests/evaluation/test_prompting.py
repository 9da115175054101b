import io
import shutil

import pytest

import adapt as api
from tests.projects import adapt
from tests.tiny_models import CHAT_TEMPLATE

GREEDY = ("--temperature", "0", "--max-new-tokens", "12")


@pytest.fixture
def assistant(tiny_base, tmp_path):
    folder = shutil.copytree(tiny_base, tmp_path / "assistant")
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    return folder


@pytest.fixture
def chat(assistant, monkeypatch, capsys):
    def talk(typed, *flags, status=0):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed), "utf-8"))
        assert adapt("chat", assistant, *GREEDY, *flags) == status
        return capsys.readouterr()

    return talk


def test_a_chat_streams_what_generate_answers_to_the_whole_conversation(assistant, chat):
    turns, expected = [{"role": "system", "content": "Be brief."}], ""
    for question in ("ಮಳೆ?", "Why?"):
        turns.append({"role": "user", "content": question})
        answer = api.generate(assistant, turns, temperature=0, max_new_tokens=12)
        turns.append({"role": "assistant", "content": answer.strip()})
        expected += answer + "\n"
    assert answer != api.generate(assistant, turns[-2:-1], temperature=0, max_new_tokens=12)
    assert chat("\ufeffಮಳೆ?\r\n\r\nWhy?".encode(), "--system", "Be brief.").out == expected


def test_a_long_chat_forgets_its_beginning(chat):
    assert "forgets the oldest" in chat(b"Why?\n" * 5).err


@pytest.mark.parametrize(("typed", "reason"), [(b"\xff\n", "not UTF-8"), (b"? " * 200, "Shorten it")])
def test_a_line_that_cannot_be_answered_is_explained(chat, typed, reason):
    assert reason in chat(typed, status=2).err


def test_generate_continues_a_text_as_the_command_does(tiny_base, capsys):
    assert adapt("generate", tiny_base, "The rain") == 0
    assert capsys.readouterr().out == api.generate(tiny_base, "The rain") + "\n"
    for prompt in ([], ["Hi"], {"role": "user", "content": "Hi"}):
        with pytest.raises(api.AdaptError, match="list of turns"):
            api.generate(tiny_base, prompt)
