"""Continuing a batch of prompts with transformers' `generate`.

Text is put together from each token's bytes, since a tokenizer's `decode` would hide broken UTF-8.
"""

import codecs
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import LogitsProcessorList, StoppingCriteriaList

from adapt.files import Json
from adapt.model.inference import LoadedModel
from adapt.model.loading import listed_ids

_TOP_K = 50  # transformers' long-standing default.
# cuDNN's kernel is left out, because it makes a plan for each new length, and each step has a new length.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

Processor = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""A function from the ids so far and the next token's logits to the logits that are used."""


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


def complete(
    loaded: LoadedModel,
    prompts: Sequence[list[int]],
    max_tokens: int,
    temperature: float,
    is_complete: Callable[[int, bytes], bool] = lambda index, data: False,
) -> list[Continuation]:
    """Continue the prompts in one batch, each until the model stops or its bytes satisfy `is_complete`."""
    stops = stop_ids(loaded)
    continuations = [Continuation(b"", 0, has_ended=False)] * len(prompts)
    done = [False] * len(prompts)

    def on_token(tokens: list[int]) -> list[bool]:
        for index, token in enumerate(tokens):
            if done[index]:
                continue
            so_far = continuations[index]
            has_ended = token in stops
            data = so_far.data if has_ended else so_far.data + loaded.tokenizer.bytes_of(token)
            continuations[index] = Continuation(data, so_far.tokens + 1, has_ended)
            done[index] = has_ended or is_complete(index, data)
        return done

    decode(loaded, prompts, temperature, on_token, max_new_tokens=max_tokens)
    return continuations


def decode(
    loaded: LoadedModel,
    prompts: Sequence[list[int]],
    temperature: float,
    on_token: Callable[[list[int]], list[bool]],
    processors: Sequence[Processor] = (),
    **lengths: int,
) -> None:
    """Run transformers' `generate`. `on_token` gets each sequence's newest token, and says which are done."""

    def stopping_criterion(ids: torch.Tensor, _scores: object) -> torch.Tensor:
        return torch.tensor(on_token(ids[:, -1].tolist()), device=ids.device)

    # These are set explicitly, or each model would use its own settings from generation_config.json.
    settings: Json = {"do_sample": temperature > 0, "num_beams": 1, "repetition_penalty": 1.0}
    if temperature > 0:
        settings |= {"temperature": temperature, "top_k": _TOP_K, "top_p": 1.0}
    with sdpa_kernel(_ATTENTION_KERNELS):
        loaded.model.generate(
            loaded.pad(prompts, side="left"),
            attention_mask=loaded.pad([[1] * len(prompt) for prompt in prompts], side="left"),
            stopping_criteria=StoppingCriteriaList([stopping_criterion]),
            logits_processor=LogitsProcessorList(processors),
            eos_token_id=stop_ids(loaded),
            pad_token_id=loaded.tokenizer.end_id,
            **settings,
            **lengths,
        )


def stop_ids(loaded: LoadedModel) -> list[int]:
    return [loaded.tokenizer.end_id, *listed_ids(loaded.model.generation_config.eos_token_id)]
