"""The result beside its base, on held-out text: the figures, and what in them deserves a warning."""

from collections.abc import Sequence
from itertools import chain

from tokenizers import models

from adapt.errors import AdaptError
from adapt.files import Json
from adapt.tokenizer.measuring import count_changed, measure, ratio, total_words
from adapt.tokenizer.text import TextTokenizer

_TOLERATED_DRIFT = 0.005


def assess(
    result: TextTokenizer,
    base: TextTokenizer | None,
    held_out: Sequence[str],
    other: Sequence[str],
    *,
    extends: bool,
) -> Json:
    """If the result `extends` the base, it must keep all its ids and lose nothing that the base does not."""
    first_new = base.size if base and extends else 0
    new = range(first_new, result.size)
    report = {
        "vocab_size": result.size,
        "new_tokens": len(new),
        "unreachable": count_unreachable(result, new) if extends else None,
        "unused": len({*new}.difference(chain.from_iterable(result.encode(held_out)))),
        "base": _figures(base, held_out) if base else None,
        "result": _figures(result, held_out),
        "drift": _drift(base, result, other) if base and extends else None,
    }
    if base and extends:
        _require_no_harm(base, result, report)
    return report


def warnings_about(report: Json) -> list[str]:
    warnings = []
    figures, drift = report["result"], report["drift"]
    trips, texts = figures["round_trips"], figures["texts"]
    if trips["lost"]:
        warnings.append(
            f"{trips['lost']:,} of {texts:,} held-out texts do not come back from their ids "
            f"({figures['unknown_tokens']:,} unknown tokens)."
        )
    if changed := trips["equivalent"] + trips["normalized"]:
        warnings.append(
            f"The normaliser changes {changed:,} of {texts:,} held-out texts, "
            f"{trips['equivalent']:,} of them only to a canonically equal form."
        )
    if drift and drift["changed"] > _TOLERATED_DRIFT * drift["lines"]:
        warnings.append(
            f"{drift['changed']:,} of {drift['lines']:,} lines of replay text change their ids, "
            f"from {drift['base_tokens']:,} tokens in all to {drift['tokens']:,}."
        )
    if report["unreachable"]:
        warnings.append(f"No text encodes to {report['unreachable']:,} of the new tokens.")
    return warnings


def count_unreachable(tokenizer: TextTokenizer, ids: range) -> int:
    """How many of these tokens do not form from their own bytes, by merges alone."""
    model = tokenizer.backend.model
    if not isinstance(model, models.BPE):
        return 0

    def encoded(index: int) -> list[int]:
        token = tokenizer.backend.id_to_token(index) or ""
        if index in tokenizer.added:
            return tokenizer.backend.encode(token, add_special_tokens=False).ids
        return [piece.id for piece in model.tokenize(token)]

    ignore_merges, model.ignore_merges = model.ignore_merges, False
    unreachable = sum(encoded(index) != [index] for index in ids)
    model.ignore_merges = ignore_merges
    return unreachable


def _figures(tokenizer: TextTokenizer, texts: Sequence[str]) -> Json:
    """With the floor: the tokens per word that the splitting would cost if every piece were a token."""
    floor = None
    if tokenizer.spelling.byte_level and tokenizer.backend.pre_tokenizer:
        split = tokenizer.backend.pre_tokenizer.pre_tokenize_str
        floor = ratio(sum(len(split(text)) for text in texts), total_words(texts))
    return measure(tokenizer, texts) | {"floor": floor}


def _drift(base: TextTokenizer, result: TextTokenizer, texts: Sequence[str]) -> Json:
    lines = [line for text in texts for line in text.split("\n") if line]
    before, after = base.encode(lines), result.encode(lines)
    return {
        "lines": len(lines),
        "changed": count_changed(before, after),
        "base_tokens": sum(map(len, before)),
        "tokens": sum(map(len, after)),
    }


def _require_no_harm(base: TextTokenizer, result: TextTokenizer, report: Json) -> None:
    moved = sum(result.ids.get(token) != index for token, index in base.ids.items())
    lost = report["result"]["round_trips"]["lost"] - report["base"]["round_trips"]["lost"]
    if moved or lost > 0:
        raise AdaptError(
            f"Extending this base moves {moved:,} of its ids and garbles {max(lost, 0):,} held-out texts. "
            "Train a new tokenizer with `tokenizer.method: bpe`, or choose another base."
        )
