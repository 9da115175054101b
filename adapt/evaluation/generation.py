"""What a model writes: its speed and script on held-out prompts, its translations, and its answers.

Speed is given in characters per second, since tokens per second cannot be compared across tokenizers.
Text is put together from each token's bytes, since a tokenizer's `decode` would hide broken UTF-8.
"""

import codecs
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import regex
import torch
from transformers import StoppingCriteriaList

from adapt.console import progress
from adapt.data.chat_template import ChatTemplate, asking
from adapt.evaluation.inference import LoadedModel
from adapt.evaluation.language import main_scripts, stays_in_script
from adapt.evaluation.tasks import LoadedTask
from adapt.files import Json
from adapt.model.hardware import device_name
from adapt.model.loading import listed_ids
from adapt.runs.ranks import share_out

# A sample's prompt is four words or, where spaces are rare, about thirty letters.
_FIRST_WORDS = regex.compile(r"(?:\S{1,20}\s+){3}\S{1,20}(?!\S)|\X{1,30}")
# A sample ends at whichever comes first. The byte limit is the same for every tokenizer. The token limit
# bounds the time: on a CPU, longer samples took longer than all the scoring.
_SAMPLE_BYTES = 150
_SAMPLE_TOKENS = 48
# A lower temperature tends to give loops, and a higher one noise.
SAMPLE_TEMPERATURE = 0.8
_TOP_K = 50  # transformers' long-standing default.
_TIMED_TOKENS = 16  # More would steady the median, and take longer.
_MAX_TRANSLATION_RATIO = 2  # A translation is cut at this many times its reference's bytes.
_EXTRA_ANSWER_BYTES = 32  # An answer is cut at this many bytes past the task's longest answer.
BATCH_SIZE = 16  # Trades memory for speed.


@dataclass(frozen=True)
class Continuation:
    data: bytes
    tokens: int
    has_ended: bool
    """The model stopped by itself. Otherwise a length limit may have cut its last character in two."""

    @property
    def text(self) -> str:
        return self._decode("replace")

    @property
    def is_valid_utf8(self) -> bool:
        return self._decode("ignore") == self.text

    def _decode(self, errors: str) -> str:
        return codecs.getincrementaldecoder("utf-8")(errors).decode(self.data, final=self.has_ended)


# Samples for the report


def measure_generation(loaded: LoadedModel, documents: Sequence[str], count: int) -> Json:
    """Continue the first words of `count` documents, taken at even steps, and measure what is written."""
    chosen = documents[:: max(1, len(documents) // count)][:count]
    texts = [match[0].rstrip() for match in map(_FIRST_WORDS.match, chosen) if match]
    room = min(_SAMPLE_TOKENS, loaded.context // 2)
    prompts = [loaded.fit_prompt(ids, room) for ids in loaded.encode(texts)]

    torch.manual_seed(loaded.setting.seed)
    samples: list[Continuation] = []
    for first in range(0, len(prompts), BATCH_SIZE):
        batch = prompts[first : first + BATCH_SIZE]
        samples += complete(
            loaded, batch, room, SAMPLE_TEMPERATURE, lambda _, data: len(data) >= _SAMPLE_BYTES
        )
    speed = _tokens_per_second(loaded, prompts[0])

    # A model that drifts into English writes fast, but not the language that is measured.
    scripts = main_scripts(documents)
    in_script = [sample for sample in samples if stays_in_script(sample.text, scripts)]
    characters = sum(len(sample.text) for sample in in_script)
    tokens = sum(sample.tokens for sample in in_script)
    return {
        "continuations": len(samples),
        "characters_per_second": speed * characters / tokens if in_script else None,
        "tokens_per_second": speed,
        "in_script": len(in_script) / len(samples),
        "valid_utf8": sum(sample.is_valid_utf8 for sample in samples) / len(samples),
        "device": device_name(loaded.setting.device),
        "precision": loaded.setting.precision,
        "samples": [
            {"prompt": text, "continuation": sample.text} for text, sample in zip(texts, samples, strict=True)
        ],
    }


def _tokens_per_second(loaded: LoadedModel, prompt: list[int]) -> float:
    """Time one stream after its prompt, by the median step, so that a busy moment does not count."""
    times = []

    def on_token(_: list[int]) -> list[bool]:
        if loaded.setting.device.type != "cpu":
            torch.accelerator.synchronize()
        times.append(time.perf_counter())
        return [False]

    tokens = min(_TIMED_TOKENS, loaded.context - len(prompt))
    _decode(loaded, [prompt], SAMPLE_TEMPERATURE, on_token, min_new_tokens=tokens, max_new_tokens=tokens)
    return 1 / float(np.median(np.diff(times)))


# Translations and short answers


@dataclass(frozen=True)
class _Request:
    ids: tuple[int, ...]
    """The prompt, with its start token."""
    max_bytes: int


def translate(loaded: LoadedModel, task: LoadedTask, label: str) -> Json:
    """Return the `answers`, each written greedily to the end of its line, and how many were `truncated`."""
    requests = [
        _Request(tuple(ids), _MAX_TRANSLATION_RATIO * len(example.answer_text.encode()))
        for ids, example in zip(_plain_prompts(loaded, task), task.examples, strict=True)
    ]
    return _write_lines(loaded, requests, label)


def answer_questions(
    loaded: LoadedModel, task: LoadedTask, label: str, template: ChatTemplate | None = None
) -> Json:
    """Return the same as `translate`, and whether the model was asked in a `chat`, as an assistant is."""
    if template:
        questions = (asking(task.few_shot + example.prompt) for example in task.examples)
        # A model that reasons first would use up its tokens before it answers.
        prompts = [template.prompt(turns, enable_thinking=False) for turns in questions]
    else:
        prompts = _plain_prompts(loaded, task)
    # Every question gets the same room, since a cut near its own answer's length would help the model.
    max_bytes = _EXTRA_ANSWER_BYTES + max(len(example.answer_text.encode()) for example in task.examples)
    requests = [_Request(tuple(ids), max_bytes) for ids in prompts]
    return _write_lines(loaded, requests, label) | {"chat": template is not None}


def _plain_prompts(loaded: LoadedModel, task: LoadedTask) -> list[list[int]]:
    # The space before a word belongs to its first token, so the model must be left to write it.
    texts = [task.few_shot + example.prompt.rstrip(" ") for example in task.examples]
    return [[loaded.tokenizer.start_id, *ids] for ids in loaded.encode(texts)]


def _write_lines(loaded: LoadedModel, requests: Sequence[_Request], label: str) -> Json:
    # Similar lengths go together, since a batch takes as long as its longest line.
    pending = sorted(dict.fromkeys(requests), key=lambda request: (request.max_bytes, len(request.ids)))
    batches = [pending[first : first + BATCH_SIZE] for first in range(0, len(pending), BATCH_SIZE)]
    written = share_out(partial(_write_batches, loaded, label), batches)
    results = dict(zip(pending, chain.from_iterable(written), strict=True))
    answers, cuts = zip(*(results[request] for request in requests), strict=True)
    return {"answers": list(answers), "truncated": sum(cuts)}


def _write_batches(
    loaded: LoadedModel, label: str, batches: Sequence[Sequence[_Request]]
) -> list[list[tuple[str, bool]]]:
    return [_write_batch(loaded, batch) for batch in progress(batches, desc=label, unit="batch")]


def _write_batch(loaded: LoadedModel, batch: Sequence[_Request]) -> list[tuple[str, bool]]:
    """Return each line, and whether its prompt was cut to fit the context."""
    # A line gets what the longest prompt leaves of the context, and at least half of it.
    left = loaded.context - max(len(request.ids) for request in batch)
    room = min(max(request.max_bytes for request in batch), max(left, loaded.context // 2))
    prompts = [[request.ids[0], *request.ids[1:][1 + room - loaded.context :]] for request in batch]

    def is_complete(index: int, data: bytes) -> bool:
        return b"\n" in data.lstrip() or len(data) >= batch[index].max_bytes

    continuations = complete(loaded, prompts, room, temperature=0, is_complete=is_complete)
    return [
        (continuation.text.strip().partition("\n")[0], len(prompt) < len(request.ids))
        for continuation, prompt, request in zip(continuations, prompts, batch, strict=True)
    ]


# Decoding


def complete(
    loaded: LoadedModel,
    prompts: Sequence[list[int]],
    max_tokens: int,
    temperature: float,
    is_complete: Callable[[int, bytes], bool] = lambda index, data: False,
) -> list[Continuation]:
    """Continue the prompts in one batch, each until the model stops or its bytes satisfy `is_complete`."""
    stop_ids = _stop_ids(loaded)
    continuations = [Continuation(b"", 0, has_ended=False)] * len(prompts)
    done = [False] * len(prompts)

    def on_token(tokens: list[int]) -> list[bool]:
        for index, token in enumerate(tokens):
            if done[index]:
                continue
            so_far = continuations[index]
            has_ended = token in stop_ids
            data = so_far.data if has_ended else so_far.data + loaded.tokenizer.bytes_of(token)
            continuations[index] = Continuation(data, so_far.tokens + 1, has_ended)
            done[index] = has_ended or is_complete(index, data)
        return done

    _decode(loaded, prompts, temperature, on_token, max_new_tokens=max_tokens)
    return continuations


def _decode(
    loaded: LoadedModel,
    prompts: Sequence[list[int]],
    temperature: float,
    on_token: Callable[[list[int]], list[bool]],
    **lengths: int,
) -> None:
    """Run transformers' `generate`. `on_token` gets each sequence's newest token, and says which are done."""

    def stopping_criterion(ids: torch.Tensor, _scores: object) -> torch.Tensor:
        return torch.tensor(on_token(ids[:, -1].tolist()), device=ids.device)

    # These are set explicitly, or each model would use its own settings from generation_config.json.
    settings: Json = {"do_sample": temperature > 0, "num_beams": 1, "repetition_penalty": 1.0}
    if temperature > 0:
        settings |= {"temperature": temperature, "top_k": _TOP_K, "top_p": 1.0}
    loaded.model.generate(
        loaded.pad(prompts, side="left"),
        attention_mask=loaded.pad([[1] * len(prompt) for prompt in prompts], side="left"),
        stopping_criteria=StoppingCriteriaList([stopping_criterion]),
        eos_token_id=_stop_ids(loaded),
        pad_token_id=loaded.tokenizer.end_id,
        **settings,
        **lengths,
    )


def _stop_ids(loaded: LoadedModel) -> list[int]:
    return [loaded.tokenizer.end_id, *listed_ids(loaded.model.generation_config.eos_token_id)]
