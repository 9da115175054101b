"""The embeddings step, which writes `initial/`: resize the base, run an initialiser, and save.

It runs once and in one process, before the model is sharded. It also writes models with random weights.
"""

import copy
import difflib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel

from adapt import registry, tokenizer
from adapt.console import format_size, log
from adapt.corpus import Corpus
from adapt.data.token_store import Stream, open_store
from adapt.embeddings import aligned
from adapt.embeddings.comprehension import TranslationTest, is_clearly_higher
from adapt.embeddings.interface import Inputs, NewEmbeddings, Pieces
from adapt.embeddings.subword_mean import embedded_pieces, resize_embeddings
from adapt.errors import AdaptError
from adapt.files import Json, read_json, write_json
from adapt.model.hardware import memory_available
from adapt.model.loading import context_length, is_tied, listed_ids, load_model, save_model
from adapt.model.packed import check_conformance
from adapt.runs.folder import RunFolder

_NEW_IDS = "new_token_ids.json"
_SPECIAL_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")
# How far `auto` lets an initialiser raise the loss on replay text. A good initialiser raises it by less than
# 1% on real text, and by about 2% on text that the model wrote.
_MAX_REPLAY_LOSS_RATIO = 1.05
# The short text that ranks initialisers has only the beginnings of documents, where new tokens cost least.
# So the comparison with the base reads more.
_COMPARED_BASE_TOKENS = 4096


def initialize_base(
    base: Path,
    folder: RunFolder,
    init: str,
    seed: int,
    output: Path,
    precision: str = "auto",
    may_untie: bool = True,
) -> Json:
    """Write the initial model. `init` names an initialiser or `auto`."""
    inputs = replace(prepare_inputs(base, folder, seed, precision), may_untie=may_untie)
    torch.manual_seed(seed)
    if not inputs.new_ids:
        name, embeddings = "subword_mean", NewEmbeddings()
    elif init == "auto":
        name, embeddings = _choose(inputs)
    else:
        name, embeddings = init, _run_named(inputs, init)
    start = {"start": _compare_with_base(inputs, embeddings)} if inputs.new_ids else {}
    embeddings.write_into(inputs.model, inputs.new_ids)
    log.info("Initialised the embeddings of %d new tokens with `%s`.", len(inputs.new_ids), name)
    summary = _save(inputs.model, inputs.new_ids, folder.tokenizer, output)
    return {"init": name, **summary, **start, "warnings": list(embeddings.warnings)}


def prepare_inputs(base: Path, folder: RunFolder, seed: int, precision: str = "auto") -> Inputs:
    corpus, streams = Corpus(folder.corpus), open_store(folder.tokens)
    return build_inputs(base, folder.tokenizer, corpus, streams, seed, precision)


def build_inputs(
    base: Path, tokenizer_folder: Path, corpus: Corpus, streams: Sequence[Stream], seed: int, precision: str
) -> Inputs:
    model = load_model(base)
    base_tokenizer, new_tokenizer = tokenizer.load(base), tokenizer.load(tokenizer_folder)
    pieces = embedded_pieces(model, tokenizer.base_pieces(base, tokenizer_folder))
    resize_embeddings(model, pieces, base_tokenizer.size, seed)
    _carry_special_ids(model, pieces, new_tokenizer.special_ids)
    return Inputs(
        model=model,
        base=base,
        base_tokenizer=base_tokenizer,
        tokenizer=new_tokenizer,
        pieces=pieces,
        new_ids=[token for token, spelling in enumerate(pieces) if len(spelling) != 1],
        corpus=corpus,
        streams=streams,
        seed=seed,
        precision=precision,
    )


def _compare_with_base(inputs: Inputs, embeddings: NewEmbeddings) -> Json:
    """Measure how the new tokens change the length and the loss of held-out text. The plan shows both."""
    tokens = int(_COMPARED_BASE_TOKENS * _token_ratio(inputs))
    if tokens > inputs.held_out_tokens:
        inputs = replace(inputs, held_out_tokens=tokens)
    loss = inputs.frozen_with(embeddings).loss(inputs.held_out_batches(inputs.tokenizer))
    unties = bool(embeddings.lm_head_ids) and is_tied(inputs.model)
    return {
        "token_ratio": _token_ratio(inputs),
        "loss_ratio": loss / inputs.base_loss,
        "untied_parameters": inputs.model.get_output_embeddings().weight.numel() if unties else 0,
    }


def _token_ratio(inputs: Inputs) -> float:
    new_length = sum(map(len, inputs.tokenizer.encode(inputs.held_out)))
    base_length = sum(map(len, inputs.base_tokenizer.encode(inputs.held_out)))
    return new_length / base_length


def _choose(inputs: Inputs) -> tuple[str, NewEmbeddings]:
    """Choose for `auto`. Prefer `aligned`, unless translations are too few or teach the base nothing."""
    if not inputs.has_translations:
        return _lowest_loss(inputs)
    translated = _run_named(inputs, "aligned")
    covers_text = not translated.warnings  # Its only warning is that there are too few translations.
    if covers_text and not inputs.base_knows_language:
        return "aligned", translated

    name, other = _lowest_loss(inputs)
    if covers_text:
        test = TranslationTest.of(inputs.corpus, inputs.seed)
        other_gains = test.gains(inputs.frozen_with(other), inputs.tokenizer)
        # `aligned` predicts text worse, so it has to understand more by a clear margin.
        if is_clearly_higher(aligned.translation_gains(inputs, test, translated), other_gains):
            return "aligned", translated
        reason = f"it understood no more of {len(test.pairs)} test translations than `{name}` did"
    else:
        held_out = inputs.held_out_batches(inputs.tokenizer)
        if inputs.frozen_with(translated).loss(held_out) <= inputs.frozen_with(other).loss(held_out):
            return "aligned", translated
        reason = "the translations are too few"
    log.info("`aligned` is not used, because %s.", reason)
    return name, other


def _lowest_loss(inputs: Inputs) -> tuple[str, NewEmbeddings]:
    """Return the initialiser that predicts held-out text best without harming replay text."""
    best = "subword_mean", NewEmbeddings()
    held_out, replay = inputs.held_out_batches(inputs.tokenizer), inputs.scored_replay_batches
    best_loss, replay_before = map(inputs.frozen_with(NewEmbeddings()).loss, (held_out, replay))
    for name in registry.auto_initializers():
        initializer = registry.INITIALIZERS[name]
        if initializer.auto_condition and not registry.load(initializer.auto_condition)(inputs):
            continue
        embeddings = registry.load(initializer.function)(inputs)
        loss, replay_loss = map(inputs.frozen_with(embeddings).loss, (held_out, replay))
        if loss < best_loss and replay_loss < _MAX_REPLAY_LOSS_RATIO * replay_before:
            best, best_loss = (name, embeddings), loss
        else:
            log.info("`%s` did not help on held-out text, so it is not used.", name)
        if registry.keeps_knowledge(best[0]):
            break  # The others may predict as well, but lose what the base understands.
        if inputs.is_near_bigrams(best_loss):
            break  # The next one is fitted to the same bigrams, so it has little to gain.
    return best


def _run_named(inputs: Inputs, name: str) -> NewEmbeddings:
    """Run an initialiser whose result is kept even if it predicts worse, unless it breaks the model."""
    embeddings = registry.load(registry.INITIALIZERS[name].function)(inputs)
    if not embeddings.is_finite:
        raise AdaptError(
            f"The initialiser `{name}` produced weights that are not finite for this base. Set "
            "`embeddings.init` to a different initialiser, or to `auto`."
        )
    return embeddings


def _carry_special_ids(model: PreTrainedModel, pieces: Pieces, special_ids: dict[str, int]) -> None:
    """Keep the configs' ids on the same tokens, wherever the new vocabulary has put them."""
    moved: dict[int, int] = {}
    for token, spelling in enumerate(pieces):
        if len(spelling) == 1:
            moved.setdefault(spelling[0], token)
    for config in (model.config, model.generation_config):
        for key in _SPECIAL_IDS:
            ids = [moved[token] for token in listed_ids(getattr(config, key, None)) if token in moved]
            if ids:
                setattr(config, key, ids if len(ids) > 1 else ids[0])
            else:
                setattr(config, key, special_ids.get(key))


def initialize_random(settings: dict[str, Any], tokenizer_folder: Path, seed: int, output: Path) -> Json:
    """Write a model with random weights. `settings` is the recipe's `model.scratch`."""
    vocabulary = tokenizer.load(tokenizer_folder)
    derived = {"vocab_size": vocabulary.size, **dict.fromkeys(_SPECIAL_IDS), **vocabulary.special_ids}
    _check_config_keys(settings, derived)
    torch.manual_seed(seed)
    try:
        config = AutoConfig.for_model(**settings, **derived)
        _check_fits(config)
        model = AutoModelForCausalLM.from_config(config)
    except (ValueError, TypeError, RuntimeError, StrictDataclassError) as error:
        reason = " ".join(str(error).split())[:300]
        raise AdaptError(
            f"transformers can build no causal language model from `model.scratch`. Correct its settings. "
            f"The reason was: {reason}"
        ) from error
    summary = {"init": "random", **_save(model, [], tokenizer_folder, output), "warnings": []}
    check_conformance(model)
    return summary


def _check_fits(config: PreTrainedConfig) -> None:
    """Check the model's size before building it, because the system kills a process that uses too much."""
    with torch.device("meta"), torch.random.fork_rng(devices=[]):
        needed = AutoModelForCausalLM.from_config(copy.deepcopy(config)).get_memory_footprint()
    free = memory_available(torch.device("cpu"))
    if needed > free:
        raise AdaptError(
            f"The weights of `model.scratch` need {format_size(needed)}, but only {format_size(free)} "
            "of memory are free. Make the model smaller."
        )


def _check_config_keys(settings: dict[str, Any], derived: dict[str, Any]) -> None:
    """Reject unknown keys. transformers accepts any key, so a typo would silently build a different model."""
    model_type = settings["model_type"]
    if model_type not in CONFIG_MAPPING:
        raise AdaptError(
            f"`model.scratch.model_type`: transformers has no model type {model_type!r}. Try gpt2 or llama."
        )
    default = AutoConfig.for_model(model_type)
    known = [*default.to_dict(), *default.attribute_map, "rope_theta"]
    for key in settings:
        if key in derived:
            raise AdaptError(f"`model.scratch.{key}` is set from the tokenizer. Remove it from the recipe.")
        if key not in known:
            nearest = difflib.get_close_matches(key, known, n=1, cutoff=0)[0]
            raise AdaptError(
                f"`model.scratch.{key}`: {model_type} has no such key. Did you mean `{nearest}`?"
            )


def _save(model: PreTrainedModel, new_ids: list[int], tokenizer_folder: Path, output: Path) -> Json:
    backend = tokenizer.load(tokenizer_folder).backend
    vocab_size = len(model.get_input_embeddings().weight)
    # An id in the matrix's padding, or in a gap of the vocabulary, does not decode.
    unused = [token for token in range(vocab_size) if backend.id_to_token(token) is None]
    model.generation_config.suppress_tokens = unused or None
    save_model(model, tokenizer_folder, output)
    write_new_ids(output, new_ids)
    return {
        "new_rows": len(new_ids),
        "rows": vocab_size,
        "parameters": model.num_parameters(),
        "context": context_length(model.config),
        "width": model.config.get_text_config().hidden_size,
    }


def write_new_ids(initial: Path, new_ids: list[int]) -> None:
    write_json(initial / _NEW_IDS, new_ids)


def read_new_ids(initial: Path) -> list[int]:
    return read_json(initial / _NEW_IDS)
