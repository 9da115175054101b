"""Saved models, scored and sampled."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from transformers import AutoConfig

from adapt import tokenizer
from adapt.console import progress
from adapt.errors import AdaptError
from adapt.modeling.hardware import DTYPES, autocast, choose_precision, default_device
from adapt.modeling.packed import PackedModel
from adapt.modeling.scoring import batch_nats, bits_per_byte, scoring_batches
from adapt.modeling.storage import context_length, load_model

_PRETRAINED_LENGTH = 2048
_BATCH_TOKENS = {"cuda": 16_384}


def scoring_length(model: Path, trained_length: int, *, pretrained: bool) -> int:
    """A pretrained model gets a long window, or the base would see too few words of a costly script."""
    length = max(trained_length, _PRETRAINED_LENGTH) if pretrained else trained_length
    return min(length, context_length(AutoConfig.from_pretrained(model)) or length)


def score_model(
    folder: Path,
    texts: Mapping[str, Sequence[str]],
    length: int,
    device: torch.device,
    precision: str,
    label: str,
) -> dict[str, float]:
    """Bits per byte for each named set of documents."""
    vocabulary, batch_tokens = tokenizer.load(folder), _BATCH_TOKENS.get(device.type, 1024)
    model = PackedModel(load_model(folder, DTYPES[precision])).to(device)
    scores = {}
    for name, documents in texts.items():
        batches = progress(
            scoring_batches(vocabulary, documents, length, batch_tokens),
            desc=f"Scoring the {label} on {name}",
        )
        with autocast(device, precision):
            scores[name] = bits_per_byte(
                sum(batch_nats(model, batch, device) for batch in batches), documents
            )
    return scores


def generate(folder: Path, prompt: str, *, tokens: int, temperature: float, seed: int) -> str:
    """The prompt and what the model writes after it."""
    vocabulary, device = tokenizer.load(folder), default_device()
    model = load_model(folder, DTYPES[choose_precision("auto", device)]).to(device)
    ids = torch.tensor([[vocabulary.start_id, *vocabulary.encode([prompt])[0]]], device=device)
    if (context := context_length(model.config)) is not None:
        if ids.shape[1] >= context:
            raise AdaptError(
                f"The prompt has {ids.shape[1]} tokens, and the model reads {context}. Shorten it."
            )
        tokens = min(tokens, context - ids.shape[1])
    sampling = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
    torch.manual_seed(seed)
    written = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=tokens,
        pad_token_id=vocabulary.end_id,
        **sampling,
    )
    start = len(vocabulary.backend.decode(ids[0].tolist()))
    return prompt + vocabulary.backend.decode(written[0].tolist())[start:]
