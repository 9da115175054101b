"""`adapt generate` and `adapt chat`: a model that continues a text, or answers through its chat template."""

import codecs
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import torch

from adapt.console import log
from adapt.data.chat_template import ChatTemplate, Conversation, Rejected
from adapt.errors import AdaptError
from adapt.model.generation import complete
from adapt.model.inference import LoadedModel, Setting

Show = Callable[[str], object]


def generate(folder: Path, prompt: str | Conversation, *, tokens: int, temperature: float, seed: int) -> str:
    """Return a text with what the model writes after it, or the answer to a conversation."""
    if isinstance(prompt, str):
        writer = _Writer.load(folder, tokens, temperature, seed)
        ids = [writer.loaded.tokenizer.start_id, *writer.loaded.encode([prompt])[0]]
        return prompt + writer.write(ids)
    ids = _prompt(_template(folder), prompt)
    return _Writer.load(folder, tokens, temperature, seed).write(ids).lstrip()


def chat(
    folder: Path,
    questions: Iterable[str],
    show: Show,
    *,
    system: str | None,
    tokens: int,
    temperature: float,
    seed: int,
) -> None:
    """Answer each question in one conversation. `show` gets the answers as they are written."""
    template, writer = _template(folder), _Writer.load(folder, tokens, temperature, seed)
    opening = [{"role": "system", "content": system}] if system else []
    longest = writer.loaded.context - min(tokens, writer.loaded.context // 2)
    turns: Conversation = []
    for question in questions:
        turns.append({"role": "user", "content": question})
        while len(ids := _prompt(template, opening + turns)) > longest and len(turns) > 1:
            log.info("The context is full, so the model forgets the oldest question and its answer.")
            del turns[:2]
        turns.append({"role": "assistant", "content": writer.write(ids, show).strip()})
        show("\n")


def _template(folder: Path) -> ChatTemplate:
    if template := ChatTemplate.load(folder):
        return template
    raise AdaptError(
        "This model has no chat template, and can only continue a text. To get an assistant, start a "
        "recipe with `adapt new NAME --chat`."
    )


def _prompt(template: ChatTemplate, turns: Conversation) -> list[int]:
    try:
        return template.prompt(turns)
    except Rejected as error:
        raise AdaptError(f"The model cannot answer, because {error}.") from error


@dataclass(frozen=True)
class _Writer:
    loaded: LoadedModel
    tokens: int
    temperature: float

    @classmethod
    def load(cls, folder: Path, tokens: int, temperature: float, seed: int) -> "_Writer":
        loaded = LoadedModel.load(folder, Setting.choose(seed=seed))
        torch.manual_seed(seed)
        return cls(loaded, tokens, temperature)

    def write(self, ids: list[int], show: Show = lambda _: None) -> str:
        context = self.loaded.context
        if len(ids) >= context:
            raise AdaptError(
                f"The prompt has {len(ids)} tokens, but the model's context is {context}. Shorten it."
            )
        shown = ""

        def show_rest(text: str) -> None:
            nonlocal shown
            show(text.lstrip().removeprefix(shown))
            shown = text.lstrip()

        def on_token(_: int, data: bytes) -> bool:
            # A token may end within a character, which then waits for the next.
            show_rest(codecs.getincrementaldecoder("utf-8")("replace").decode(data))
            return False

        room = min(self.tokens, context - len(ids))
        (continuation,) = complete(self.loaded, [ids], room, self.temperature, on_token)
        show_rest(continuation.text)
        return continuation.text
