"""Checking a GGUF file's predictions in llama.cpp against transformers, before and after quantising.

The converter can silently leave out a weight or a setting, and the file then behaves differently.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from adapt import tokenizer
from adapt.console import format_size, log
from adapt.errors import AdaptError
from adapt.model.loading import is_tied, load_model
from adapt.release.agreement import MAX_DIVERGENCE, Agreement, Reference, compare
from adapt.release.llama_cpp import LlamaCpp

# Relative increases in bits per byte, for each kind of text. Both were chosen by judgement, not measured.
_MAX_COST_OF_OTHER_TOKENS = 0.03
_MAX_COST_OF_QUANTIZING = 0.10


def check_and_quantize(
    tools: LlamaCpp, model: Path, file: Path, texts: Mapping[str, Sequence[str]], kind: str | None
) -> Path:
    """Check `file` on the texts of each role. Given a `kind`, replace it with a checked, quantised file."""
    log.info("Comparing its predictions with those of transformers")
    loaded = load_model(model)
    has_own_head = not is_tied(loaded)
    reference = Reference(loaded, tokenizer.load(model))
    samples = {role: reference.sample(documents) for role, documents in texts.items()}
    for role, text in samples.items():
        agreement = compare(reference, _predictions(tools, file, reference, text))
        if not agreement.is_same_model:
            raise _mismatch_error(agreement, loaded.config.model_type, has_own_head=has_own_head)
        log.info("On %s text they agree to within %.4f nats per token.", role, agreement.divergence)
        _check_other_tokens(tools, file, reference, role, text)
    return _quantize(tools, file, kind, reference, samples) if kind else file


def _check_other_tokens(tools: LlamaCpp, file: Path, reference: Reference, role: str, text: str) -> None:
    """Refuse the file if the tokens that a stand-in pre-tokenizer changes raise the loss too much."""
    ours, theirs = reference.tokenizer.backend.encode(text).ids, tools.tokenize(file, text)
    if ours == theirs:
        return
    first = 0 if reference.tokenizer.missing_start else 1
    cost = reference.cost_of_other_tokens(ours[first:], theirs[first:])
    finding = f"llama.cpp tokenizes some {role} text differently, which costs {cost:+.1%} in bits per byte"
    if not cost <= _MAX_COST_OF_OTHER_TOKENS:
        raise AdaptError(
            f"{finding}. The limit is {_MAX_COST_OF_OTHER_TOKENS:.0%}.\n"
            "For GGUF, run the recipe again with --restart and `tokenizer.splitter: llama.cpp`."
        )
    log.info("%s.", finding)


def _quantize(
    tools: LlamaCpp, file: Path, kind: str, reference: Reference, samples: Mapping[str, str]
) -> Path:
    log.info("Quantising the model")
    quantized = file.with_stem(f"{file.stem}-{kind.upper()}")
    tools.quantize(file, kind, quantized)
    for role, text in samples.items():
        agreement = compare(reference, _predictions(tools, quantized, reference, text))
        finding = (
            f"Quantising to {kind} takes {role} text from {agreement.own_bits_per_byte:.3f} to "
            f"{agreement.exported_bits_per_byte:.3f} bits per byte ({agreement.cost:+.1%})"
        )
        if not agreement.cost <= _MAX_COST_OF_QUANTIZING:
            raise AdaptError(
                f"{finding}, and the limit is {_MAX_COST_OF_QUANTIZING:.0%}. Choose a larger type, or "
                "export with --gguf alone."
            )
        log.info("%s.", finding)
    sizes = (format_size(each.stat().st_size) for each in (file, quantized))
    log.info("Quantising reduces the file from %s to %s.", *sizes)
    file.unlink()
    return quantized


def _predictions(
    tools: LlamaCpp, file: Path, reference: Reference, text: str
) -> Iterator[tuple[list[int], Tensor]]:
    """Yield llama.cpp's predictions with its own ids, so that any difference comes from the weights."""
    vocabulary = reference.tokenizer
    # llama.cpp needs two whole windows, and drops a last line break from the text.
    text = text.rstrip("\n")
    window = min(reference.window, len(tools.tokenize(file, text)) // 2)
    for ids, log_probabilities in tools.predict(file, text, window):
        if not vocabulary.missing_start:
            ids[0] = vocabulary.start_id
        yield ids, torch.from_numpy(log_probabilities)


def _mismatch_error(agreement: Agreement, model_type: str, *, has_own_head: bool) -> AdaptError:
    cause = f"llama.cpp or its converter does not support a part of this {model_type} model."
    if has_own_head:
        cause += " It may be the untied LM head, which they ignore in some families, such as Gemma."
    return AdaptError(
        "The GGUF file does not match the model. Its predictions differ from those of transformers by "
        f"{agreement.divergence:.3f} nats per token, and the limit is {MAX_DIVERGENCE}.\n"
        f"{cause} Export the model without --gguf, or try a later llama.cpp."
    )
