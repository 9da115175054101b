"""The tokenizer step: train a tokenizer by the recipe's method, save it, then measure and verify it."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from adapt.console import log
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.recipe import TokenizerSettings
from adapt.tokenizer.add_tokens import add_tokens
from adapt.tokenizer.base import Base, read_base, require_extensible, unsupported_kind
from adapt.tokenizer.extend import extend
from adapt.tokenizer.folder import (
    SENTENCEPIECE,
    TextTokenizer,
    TrainedTokenizer,
    copy_chat_templates,
    copy_files,
    load,
    save,
)
from adapt.tokenizer.from_scratch import train_bpe, train_unigram
from adapt.tokenizer.metrics import measure_against_base
from adapt.tokenizer.sample import Sample, take_sample
from adapt.tokenizer.verify import (
    autoloader,
    beside_config_of,
    require_agreement,
    require_base_preserved,
    with_probes,
)

# Both shares were chosen by judgement, to report a real cost but not a few exceptions.
_TOLERATED_DRIFT = 0.005  # The share of replay lines whose ids change.
_TOLERATED_MIXED_SPELLINGS = 0.001  # The share of distinct words with several Unicode spellings.


def build(
    settings: TokenizerSettings,
    *,
    base: Path | None,
    documents: Callable[[], Iterable[str]],
    held_out: Sequence[str],
    other: Sequence[str],
    seed: int,
    folder: Path,
) -> Json:
    """Fill `folder` with the tokenizer, and return the step's summary.

    The tokenizer is trained on a sample of `documents` and measured on `held_out`, which is in the same
    language. `other` is text in other languages, whose ids should not change. No model runs here, so `auto`
    is built as `extend`: `adapt.embeddings.token_choice` resolves it to other settings beforehand.
    """
    with autoloader() as autoload:
        original = read_base(base, autoload) if base else None
        if original:
            _check_method(settings, original.tokenizer, original.rebuilt_for)

        if original and settings.method == "keep":
            sample = None
            trained = TrainedTokenizer(original.spec)
        else:
            sample = take_sample(documents(), settings.sample_size, seed)
            trained = _train(settings, original, sample, other)
        _save(folder, trained, settings, original)

        # From here on the saved files are read back, since they are what users get.
        added_tokens = [token["content"] for token in trained.spec["added_tokens"]]
        texts = with_probes([*held_out, *other], added_tokens)
        with beside_config_of(base) as model_folder, ThreadPoolExecutor(1) as background:
            # `AutoTokenizer` loads and encodes while the metrics are computed.
            copy_files(folder, model_folder)
            autoloaded = background.submit(autoload, model_folder, texts)

            result = load(folder)
            before = original.tokenizer if original else None
            metrics = measure_against_base(result, before, held_out, other, extends=settings.needs_base)
            if before and settings.needs_base:
                require_base_preserved(before, result, metrics)
            require_agreement(result.backend, texts, autoloaded.result())

    method = "extend" if settings.method == "auto" else settings.method
    summary = {"method": method, **trained.choices, **metrics}
    summary["warnings"] = trained.warnings + _metric_warnings(metrics)
    if sample:
        summary["sample"] = sample.summary()
        summary["warnings"] += _spelling_warnings(summary["sample"], result)
    _log_summary(summary)
    return summary


class TrialExtender:
    """Extends a base to several sizes from one sample, as `build` would, but does not measure or verify."""

    def __init__(
        self,
        settings: TokenizerSettings,
        base: Path,
        documents: Iterable[str],
        other: Sequence[str],
        seed: int,
    ) -> None:
        with autoloader() as autoload:
            self._base = read_base(base, autoload)
        self._sample = take_sample(documents, settings.sample_size, seed)
        self._other = other

    def write(self, settings: TokenizerSettings, folder: Path) -> None:
        _save(folder, extend(settings, self._base, self._sample, self._other), settings, self._base)


def check_base(settings: TokenizerSettings, base: Path) -> None:
    """Refuse a base that the method cannot work on. It is quick, so it can run before any long work."""
    _check_method(settings, load(base))


def _check_method(settings: TokenizerSettings, base: TextTokenizer, rebuilt_for: str | None = None) -> None:
    if settings.method in ("auto", "extend", "add_tokens"):
        require_extensible(base)
    kind = unsupported_kind(base)
    if settings.prune and kind:
        raise AdaptError(
            f"The base has {kind}, and only byte-level BPE and BPE with byte fallback can be pruned. "
            "Remove `tokenizer.prune`."
        )
    if settings.splitter == "llama.cpp" and not base.spelling.byte_level:
        raise AdaptError(
            "`tokenizer.splitter: llama.cpp` is for byte-level bases. This one is SentencePiece-style, "
            "and has no pre-tokenizer regex to replace: remove the key."
        )
    if rebuilt_for and not settings.needs_base:
        raise AdaptError(
            f"transformers imposes its own pre-tokenizer on every `{rebuilt_for}` model, so a new tokenizer "
            "would not load as it was trained. Use `tokenizer.method: extend`, or a base of another type."
        )


def _train(
    settings: TokenizerSettings, base: Base | None, sample: Sample, other: Sequence[str]
) -> TrainedTokenizer:
    if settings.method == "bpe":
        return train_bpe(settings, sample)
    if settings.method == "unigram":
        return train_unigram(settings, sample)
    assert base, "the recipe requires a base for the other methods"
    if settings.method == "add_tokens":
        return add_tokens(settings, base, sample)
    return extend(settings, base, sample, other)


def _save(folder: Path, trained: TrainedTokenizer, settings: TokenizerSettings, base: Base | None) -> None:
    if base and settings.needs_base:
        config = base.config
        copy_chat_templates(base.folder, folder)
    else:
        # A new vocabulary takes nothing from the base, whose chat template names tokens that it may lack.
        config = {f"{role}_token": token for role, token in settings.roles.items()}
        if without_role := [token for token in settings.special_texts if token not in config.values()]:
            config["additional_special_tokens"] = without_role
    save(folder, trained.spec, config)
    if trained.sentencepiece:
        (folder / SENTENCEPIECE).write_bytes(trained.sentencepiece)


def _metric_warnings(metrics: Json) -> list[str]:
    warnings = []
    result = metrics["result"]
    round_trips = result["round_trips"]
    if round_trips["lost"]:
        warnings.append(
            f"{round_trips['lost']:,} of {result['texts']:,} held-out texts cannot be decoded back from "
            f"their ids ({result['unknown_tokens']:,} unknown tokens)."
        )
    if changed := round_trips["equivalent"] + round_trips["normalized"]:
        warnings.append(
            f"The normaliser changes {changed:,} of {result['texts']:,} held-out texts, "
            f"{round_trips['equivalent']:,} of them only to an equivalent Unicode form."
        )
    drift = metrics["drift"]
    if drift and drift["changed"] > _TOLERATED_DRIFT * drift["lines"]:
        warnings.append(
            f"{drift['changed']:,} of {drift['lines']:,} lines of replay text change their ids. The replay "
            f"text takes {drift['tokens']:,} tokens, compared with {drift['base_tokens']:,} for the base."
        )
    if metrics["unreachable"]:
        warnings.append(
            f"{metrics['unreachable']:,} of the new tokens are never used, because no text encodes to them."
        )
    return warnings


def _spelling_warnings(sample: Json, result: TextTokenizer) -> list[str]:
    # Under a normaliser such as NFC, all the spellings of a word get the same tokens.
    unifies = result.normalize("e\u0301") == result.normalize("\u00e9")
    if unifies or sample["mixed_spellings"] <= _TOLERATED_MIXED_SPELLINGS * sample["distinct_words"]:
        return []
    return [
        f"{sample['mixed_spellings']:,} words occur in several equivalent Unicode spellings, and each "
        "spelling needs its own tokens. To unify them, normalise the text to NFC. In a recipe, set "
        "`data.normalize: nfc`."
    ]


def _log_summary(summary: Json) -> None:
    if sample := summary.get("sample"):
        total = sample["bytes_used"] + sample["bytes_skipped"]
        log.info("The tokenizer was learned from %s of %s bytes.", f"{sample['bytes_used']:,}", f"{total:,}")
    log.info(
        "It has %s tokens, of which %s are new.", f"{summary['vocab_size']:,}", f"{summary['new_tokens']:,}"
    )

    base, result = summary["base"], summary["result"]
    if result["words"]:
        before = f", compared with the base's {base['tokens_per_word']:.2f}" if base else ""
        log.info("Held-out text takes %.2f tokens per word%s.", result["tokens_per_word"], before)
        if base and base["floor"] and result["floor"]:
            log.info(
                "The lowest possible value is %.2f with this pre-tokenizer, and %.2f with the base's.",
                result["floor"],
                base["floor"],
            )
        log.info(
            "Round-trip check: %s of %s held-out texts are decoded exactly.",
            f"{result['round_trips']['exact']:,}",
            f"{result['texts']:,}",
        )
    for warning in summary["warnings"]:
        log.warning(warning)
