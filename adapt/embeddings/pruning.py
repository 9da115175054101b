"""`tokenizer.prune`: a trained model without the base's tokens that its text never uses.

Pruning comes last, because initialisers, the chat vector and checkpoints all depend on the base's ids.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedConfig, PreTrainedModel

from adapt import tokenizer
from adapt.console import log
from adapt.corpus import Corpus
from adapt.data.chat import conversation_tokens
from adapt.data.chat_template import EXCHANGE, ChatTemplate, Rejected
from adapt.data.token_store import open_store
from adapt.data.translation_prompt import TranslationPrompt
from adapt.embeddings.subword_mean import resize_embeddings
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.model.loading import load_model, save_model
from adapt.recipe import Role
from adapt.runs.folder import RunFolder
from adapt.runs.steps import require_undamaged, step_record

_ROLES: tuple[Role, ...] = ("target", "replay")
_HELD_OUT_BYTES = 1_000_000
_PAIRS_PER_BATCH = 10_000
_PROBE_TOKENS = 16
_ROUNDING = 0.02  # Relative to the largest logit. In 16 bits, rounding depends on the matrices' shapes.
# How transformers names the settings that hold token ids.
_ID_SETTINGS = ("_token_id", "_token_ids", "_token_index", "suppress_tokens", "bad_words_ids")
_CHAT_ROLES = ("system", "user", "assistant", "tool")


def prune_model(run: RunFolder, setting: bool | float, model: Path) -> Json:
    """Prune the model that was saved in that folder from this run, and return what that changed."""
    if not (run.tokens.exists() and run.corpus.exists()):
        raise AdaptError(
            f"`tokenizer.prune` needs corpus/ and tokens/, which are missing from {run.root}. Use "
            f"`adapt run` to write them again, or remove the key from {run.recipe}."
        )
    require_undamaged(run.tokens, run.corpus)
    unpruned, summary = tokenizer.load(model), step_record(run.tokenizer)["summary"]
    texts = [tokenizer.Usage.of(streams, unpruned.size) for streams in _training_texts(run, unpruned)]
    share = None if setting is True else setting
    unused = tokenizer.unused_tokens(unpruned, summary["vocab_size"] - summary["new_tokens"], texts, share)
    with TemporaryDirectory(dir=model) as name:
        for path in set(model.iterdir()) - {Path(name)}:
            path.rename(Path(name, path.name))
        kept, parameters = write_pruned(Path(name), unused, model)

    held_out = {role: Corpus(run.corpus).held_out(role, _HELD_OUT_BYTES) for role in _ROLES}
    tokenizer.verify(model, held_out["target"])
    changed = {role: _share_removed(unpruned.encode(text), kept) for role, text in held_out.items() if text}
    log.info("Pruning kept %s of %s tokens.", f"{len(kept):,}", f"{unpruned.size:,}")
    vocab_size = {"before": unpruned.size, "after": len(kept)}
    return {"vocab_size": vocab_size, "parameters": parameters, "changed": changed}


def write_pruned(source: Path, unused: Sequence[int], destination: Path) -> tuple[list[int], Json]:
    """Return the old ids that stay, and the number of parameters `before` and `after`."""
    model = load_model(source)
    settings = list(_id_settings(model))
    named = (index for config, key in settings for index in _flattened(getattr(config, key)))
    with TemporaryDirectory() as name:
        kept = tokenizer.prune(
            source, {*unused} - {*named, *_template_ids(source), *_request_ids(source)}, Path(name)
        )
        before = model.num_parameters()
        _keep_embeddings(model, kept)
        new_ids = {old: new for new, old in enumerate(kept)}
        for config, key in settings:
            setattr(config, key, _renumbered(getattr(config, key), new_ids))
        save_model(model, Path(name), destination)
    if prompt := TranslationPrompt.load(source):
        prompt.save(destination)
    return kept, {"before": before, "after": model.num_parameters()}


def _training_texts(run: RunFolder, vocabulary: tokenizer.TextTokenizer) -> Iterator[list[np.ndarray]]:
    """Yield each kind of text as streams of ids. Replay text is yielded even if it is empty."""
    streams = open_store(run.tokens, run.written_replay)
    for role in _ROLES:
        yield [stream.tokens for stream in streams if stream.role == role]
    pivots, batches = (pair.pivot for pair in Corpus(run.corpus).train_pairs()), []
    while batch := list(islice(pivots, _PAIRS_PER_BATCH)):
        batches.append(np.fromiter(chain.from_iterable(vocabulary.encode(batch)), np.int32))
    if batches:
        yield [np.concatenate(batches)]
    if run.conversations.exists():
        yield [conversation_tokens(run.conversations)]


def _template_ids(folder: Path) -> list[int]:
    """Return the ids of the text that a chat template adds, such as its default system prompt."""
    template = ChatTemplate.load(folder)
    if not template:
        return []
    ids = list(chain.from_iterable(tokenizer.load(folder).encode([template.source, *_CHAT_ROLES])))
    with suppress(Rejected):
        ids += template.prompt([*EXCHANGE, EXCHANGE[0]])
    return ids


def _request_ids(folder: Path) -> list[int]:
    """Return the ids of the words that ask for a translation."""
    prompt = TranslationPrompt.load(folder)
    requests = [prompt.request("a", code, [("a", "a")] * 2) for code in prompt.languages] if prompt else []
    return list(chain.from_iterable(tokenizer.load(folder).encode(requests)))


@torch.no_grad()
def _keep_embeddings(model: PreTrainedModel, kept: list[int]) -> None:
    """Keep only these embeddings. Reject a model that uses token ids elsewhere, since it would break."""
    probe = torch.linspace(0, len(kept) - 1, _PROBE_TOKENS).long()[None]
    expected = model(torch.tensor(kept)[probe]).logits[..., kept].float()
    rows = len(model.get_input_embeddings().weight)
    resize_embeddings(model, [[index] for index in kept], rows, seed=0)
    if (model(probe).logits[..., : len(kept)] - expected).abs().max() > _ROUNDING * expected.abs().max():
        raise AdaptError(
            f"A `{model.config.model_type}` model predicts differently after pruning. Remove "
            "`tokenizer.prune` and run the same command, which will finish the run without training again."
        )


def _id_settings(model: PreTrainedModel) -> Iterator[tuple[Any, str]]:
    nested = (value for value in vars(model.config).values() if isinstance(value, PreTrainedConfig))
    for config in (model.config, *nested, model.generation_config):
        yield from ((config, key) for key in vars(config) if key.endswith(_ID_SETTINGS))


def _flattened(ids: Any) -> list[int]:
    return [index for each in ids for index in _flattened(each)] if isinstance(ids, list | tuple) else [ids]


def _renumbered(ids: Any, new_ids: Mapping[int, int]) -> Any:
    """Map old ids to new ones. A value that is not a token, such as None or -1, is unchanged."""
    if isinstance(ids, list | tuple):
        return [_renumbered(each, new_ids) for each in ids]
    return new_ids.get(ids, ids)


def _share_removed(sequences: Sequence[list[int]], kept: Sequence[int]) -> float:
    return float(np.isin(list(chain.from_iterable(sequences)), kept, invert=True).mean())
