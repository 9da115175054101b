"""A model as an assistant, through its chat template: whether its replies have the form of the new language.

Bits per byte on plain text improve in a model that replies in English, never stops, or repeats itself.
Nothing here checks that a reply is right: only a task of questions does that.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice
from typing import Self

import torch

from adapt.console import progress
from adapt.data.chat_template import ChatTemplate, Conversation, asking
from adapt.evaluation.cache import cached
from adapt.evaluation.evaluate import SavedModel
from adapt.evaluation.generation import BATCH_SIZE, SAMPLE_TEMPERATURE, Continuation, complete
from adapt.evaluation.inference import LoadedModel, Setting
from adapt.evaluation.instructions import INSTRUCTIONS, follows
from adapt.evaluation.language import LanguageCheck
from adapt.evaluation.likelihood import document_losses
from adapt.evaluation.uncertainty import Score, bits_per_byte, share, with_uncertainty
from adapt.files import Json
from adapt.recipe import Evaluation

# Judgements, which bound the time on a CPU: a few paragraphs, and a sentence or a short list.
_REPLY_TOKENS = 256
_INSTRUCTION_TOKENS = 48
_QUESTION_CHARACTERS = 200  # A held-out text that stands in for a question is cut to about a sentence.
# A judgement. Prose repeats few runs of this many characters, and a phrase written three times repeats most.
_RUN_CHARACTERS = 12
_MAX_REPEATED_SHARE = 0.5


@dataclass(frozen=True)
class Exam:
    """What every assistant of a comparison is asked."""

    language: LanguageCheck
    prompts: Sequence[str]
    """The user's own. They come first among the questions."""
    questions: Sequence[Conversation]
    conversations: Sequence[Conversation]
    """Held-out ones, whose answers are scored."""

    @classmethod
    def of(cls, settings: Evaluation, conversations: Sequence[Conversation], texts: Sequence[str]) -> Self:
        """Fill the user's prompts up with held-out questions in the language, then with held-out `texts`."""
        language, prompts, count = LanguageCheck.of(texts), settings.prompts, settings.replies
        # Where the answer is in another language, as a translation is, a reply in that one would be right.
        openings = [
            turns[: end - 1]
            for turns in conversations
            if (end := _first_answer_end(turns)) > 1
            and all(language.accepts(turn["content"]) for turn in turns[end - 2 : end])
        ]
        lines = (text.strip().partition("\n")[0][:_QUESTION_CHARACTERS] for text in texts)
        openings += map(asking, islice(filter(language.accepts, lines), count))
        missing = max(0, count - sum(map(language.accepts, prompts)))
        sizes = accumulate(sum(len(turn["content"].encode()) for turn in turns) for turns in conversations)
        scored = conversations[: 1 + sum(size < settings.held_out_limit for size in sizes)]
        return cls(language, prompts, [*map(asking, prompts), *openings[:missing]], scored)


def compare_assistants(models: Mapping[str, SavedModel], setting: Setting, exam: Exam) -> Json:
    """Return the report's `assistant`: `scores` with a side for each model, and their `replies`."""
    outputs = {}
    for side, model in models.items():
        key = [setting.device.type, setting.precision, setting.seed, model.window, INSTRUCTIONS]
        key += [exam.questions, exam.conversations]
        outputs[side] = cached(model.cache, key, partial(_take_exam, side, model, setting, exam))

    by_side = {side: _scores(output, exam) for side, output in outputs.items()}
    scores = {}
    for name, score in next(iter(by_side.values())).items():
        sides = with_uncertainty({side: each[name] for side, each in by_side.items()}, setting.seed)
        scores[name] = {side: {"examples": len(score.counts), **metrics} for side, metrics in sides.items()}
    replies = [
        {
            "prompt": turns[-1]["content"],
            "own": number < len(exam.prompts),
            "replies": {side: output["replies"][number] for side, output in outputs.items()},
        }
        for number, turns in enumerate(exam.questions)
    ]
    return {"scores": scores, "replies": replies}


def loops(text: str) -> bool:
    runs = [text[start : start + _RUN_CHARACTERS] for start in range(len(text) - _RUN_CHARACTERS + 1)]
    return len(runs) - len(set(runs)) > _MAX_REPEATED_SHARE * len(runs)


def _take_exam(side: str, model: SavedModel, setting: Setting, exam: Exam) -> Json:
    loaded, template = LoadedModel.load(model.folder, setting), ChatTemplate.load(model.folder)
    assert template
    reply = partial(_reply, loaded, template, label=f"Asking {side}")
    torch.manual_seed(setting.seed)
    # Sampled, as people will run it. The instructions are not, so that luck is no part of their change.
    replies = reply(exam.questions, _REPLY_TOKENS, SAMPLE_TEMPERATURE)
    obeyed = reply(list(map(asking, INSTRUCTIONS)), _INSTRUCTION_TOKENS, 0)
    return {
        "replies": [{"text": each.text.strip(), "stopped": each.has_ended} for each in replies],
        "instructions": [each.text for each in obeyed],
        "answers": _answer_bits_and_bytes(loaded, template, exam.conversations, model.window),
    }


def _reply(
    loaded: LoadedModel,
    template: ChatTemplate,
    questions: Sequence[Conversation],
    tokens: int,
    temperature: float,
    label: str,
) -> list[Continuation]:
    room = min(tokens, loaded.context // 2)
    replies = []
    for first in progress(range(0, len(questions), BATCH_SIZE), desc=label, unit="batch"):
        # A model that reasons first would spend all its room on that.
        prompts = template.tokenizer.apply_chat_template(
            list(questions[first : first + BATCH_SIZE]),
            add_generation_prompt=True,
            enable_thinking=False,
            return_dict=True,
        )["input_ids"]
        replies += complete(loaded, [ids[room - loaded.context :] for ids in prompts], room, temperature)
    return replies


def _answer_bits_and_bytes(
    loaded: LoadedModel, template: ChatTemplate, conversations: Sequence[Conversation], window: int
) -> list[list[float]]:
    """For each conversation, those of the assistant's turns. The bits include the token that ends each."""
    encoded = list(map(template.encode, conversations))
    # The template's own first token stands in place of the start token.
    by_start = defaultdict(list)
    for number, (ids, _) in enumerate(encoded):
        by_start[int(ids[0])].append(number)
    bits = {}
    for start_id, numbers in by_start.items():
        sequences = [encoded[number][0][1:].tolist() for number in numbers]
        losses = document_losses(loaded, sequences, start_id, window, "Scoring held-out answers")
        for number, nats in zip(numbers, losses, strict=True):
            bits[number] = float(nats[encoded[number][1][1:]].sum()) / math.log(2)
    return [
        [bits[number], sum(len(turn["content"].encode()) for turn in turns if turn["role"] == "assistant")]
        for number, turns in enumerate(conversations)
    ]


def _scores(output: Json, exam: Exam) -> dict[str, Score]:
    asked = zip((turns[-1]["content"] for turns in exam.questions), output["replies"], strict=True)
    replies = [reply | {"question": text} for text, reply in asked if exam.language.accepts(text)]
    scores = {}
    if replies:
        in_language = [exam.language.answers(reply["question"], reply["text"]) for reply in replies]
        stops = [reply["stopped"] for reply in replies]
        looping = [loops(reply["text"]) for reply in replies]
        usable = [a and b and not c for a, b, c in zip(in_language, stops, looping, strict=True)]
        scores = {"usable": share(usable), "in_language": share(in_language), "stops": share(stops)}
        scores["loops"] = share(looping, lower_is_better=True)
    scores["instructions"] = share(list(map(follows, INSTRUCTIONS, output["instructions"])))
    if output["answers"]:
        scores["answer_bits_per_byte"] = bits_per_byte(output["answers"])
    return scores


def _first_answer_end(turns: Conversation) -> int:
    return next(number for number, turn in enumerate(turns, 1) if turn["role"] == "assistant")
