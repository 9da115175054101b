"""How a translation is asked for and answered. Training, validation and `adapt translate` all use this.

A base reads the text and then a language's name, and answers up to its end token:

    The river is wide.
    Terms: river = ನದಿ
    Kannada: ನದಿ ಅಗಲವಾಗಿದೆ.

An assistant is asked through its chat template, so that any chat program can ask too. The line of terms is
optional. Some training pairs have one, which teaches the model to use a glossary that it has never seen
(Dinu et al., arXiv 1906.01105).
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, ValidationError

from adapt import tokenizer
from adapt.data.chat_template import ChatTemplate, asking, stop_ids
from adapt.errors import AdaptError
from adapt.files import write_json
from adapt.recipe import Recipe
from adapt.recipe.languages import language_name
from adapt.tokenizer import TextTokenizer

PROMPT_FILE = "translation.json"
PLAIN_REQUEST = "{text}{terms}\n{language}:"
CHAT_REQUEST = "Translate into {language}: {text}{terms}"

Terms = Sequence[tuple[str, str]]
"""Words of the text, each with the translation to use for it."""
Example = tuple[np.ndarray, np.ndarray]
"""The token ids of a request and its answer, and a mask of those that belong to the answer."""


def write_request(wording: str, text: str, language: str, terms: Terms = ()) -> str:
    """Fill in a wording. It may come from a downloaded model, so it is not trusted to `str.format`."""
    listed = "; ".join(f"{word} = {translation}" for word, translation in terms)
    fields = {"text": text, "language": language, "terms": f"\nTerms: {listed}" if terms else ""}
    return re.sub(r"\{(text|language|terms)\}", lambda field: fields[field[1]], wording)


class TranslationPrompt(BaseModel, frozen=True):
    """The contents of `translation.json`, in the folder of a model that was trained to translate."""

    pivot: str
    languages: dict[str, str]
    """The name that the prompt uses for each language, by its code. The pivot is among them."""
    chat: bool
    """Whether the request is a user's turn in the chat template, or plain text."""
    wording: str

    @classmethod
    def of(cls, recipe: Recipe, *, chat: bool) -> Self:
        languages = {code: language_name(code) for code in (recipe.data.pivot, *recipe.language)}
        wording = CHAT_REQUEST if chat else PLAIN_REQUEST
        return cls(pivot=recipe.data.pivot, languages=languages, chat=chat, wording=wording)

    @classmethod
    def load(cls, model: Path) -> Self | None:
        """Return None if the model was not trained to translate."""
        path = model / PROMPT_FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValidationError as error:
            raise AdaptError(f"{path} is damaged. Restore it, or download the model again.") from error

    def save(self, model: Path) -> None:
        write_json(model / PROMPT_FILE, self.model_dump())

    @property
    def targets(self) -> list[str]:
        """The codes of the languages that the model was taught."""
        return [code for code in self.languages if code != self.pivot]

    def request(self, text: str, to: str, terms: Terms = ()) -> str:
        """Return the request to translate the text into the language with the code `to`."""
        return write_request(self.wording, text, self.languages[to], terms)


@dataclass(frozen=True)
class PromptEncoder:
    """Turns requests and answers into one model's token ids."""

    prompt: TranslationPrompt
    tokenizer: TextTokenizer
    template: ChatTemplate | None
    stop_ids: Sequence[int]
    """The tokens that end an answer."""

    @classmethod
    def open(cls, prompt: TranslationPrompt, model: Path) -> Self:
        template = ChatTemplate.load(model) if prompt.chat else None
        if prompt.chat and not template:
            raise AdaptError(f"{model} translates through its chat template, which is missing. Restore it.")
        return cls(prompt, tokenizer.load(model), template, stop_ids(model))

    def request(self, text: str, to: str, terms: Terms = ()) -> list[int]:
        """Return the ids after which the model writes its translation. Strip the text that it writes."""
        request = self.prompt.request(text, to, terms)
        if not self.template:
            return [self.tokenizer.start_id, *self.tokenizer.encode([request])[0]]
        ids = self.template.prompt(asking(request))
        return ids if ids[0] == self.tokenizer.start_id else [self.tokenizer.start_id, *ids]

    def example(self, text: str, answer: str, to: str, terms: Terms = ()) -> Example:
        """Return a request with its answer. A template raises `Rejected` if either has a control token."""
        request, start_id = self.prompt.request(text, to, terms), self.tokenizer.start_id
        if not self.template:
            asked, whole = self.tokenizer.encode([request, f"{request} {answer}"])
            ids = np.array([start_id, *whole, self.tokenizer.end_id])
            # One token may hold both the end of the request and the start of the answer.
            return ids, np.arange(len(ids)) > len(commonprefix([asked, whole]))  # noqa: RUF071 (no paths)
        ids, is_answer = self.template.encode([*asking(request), {"role": "assistant", "content": answer}])
        end = np.flatnonzero(is_answer)[-1] + 1
        ids, is_answer = ids[:end], is_answer[:end]
        # The saved model's template begins with the start token: see `start_token.py`.
        return (ids, is_answer) if ids[0] == start_id else (np.r_[start_id, ids], np.r_[False, is_answer])
