"""What each step's result depends on. Keys at their defaults are left out, so new keys change nothing."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

import xxhash

from adapt import corpus
from adapt.hub import identify_model
from adapt.pipeline.folder import Fingerprint
from adapt.recipe import Recipe
from adapt.recipe.values import Section

EVAL_KEY = "data.eval"
WEIGHTS_KEY = "model.base (its weights)"


@dataclass(frozen=True)
class Fingerprints:
    corpus: Fingerprint
    tokenizer: Fingerprint
    initial: Fingerprint
    training: Fingerprint
    """All but the `training` section, which `adapt.pipeline.record` compares stage by stage."""

    @classmethod
    def of(cls, recipe: Recipe, pins: dict[str, str], *, weights: bool) -> "Fingerprints":
        text = {"language": recipe.language, "seed": recipe.seed, **corpus.identify(recipe.data, pins)}
        tokenizer = text | keys_of("tokenizer", recipe.tokenizer)
        if recipe.base:
            tokenizer["model.base"] = identify_model(recipe.base, pins, weights=False)
        initial = tokenizer | keys_of("embeddings", recipe.embeddings)
        if recipe.base and weights:
            initial[WEIGHTS_KEY] = identify_model(recipe.base, pins, weights=True)
        if recipe.model and recipe.model.scratch:
            initial["model.scratch"] = recipe.model.scratch
        training = initial | {
            f"data.{name}.weight": w for name, w in source_weights(recipe).items() if w != 1
        }
        training |= keys_of("data", recipe.data, include={"replay_share"})
        # As they will read back from the disk.
        return cls(*json.loads(json.dumps([text, tokenizer, initial, training])))

    def given_splits(self, digest: str) -> "Fingerprints":
        """Let later steps depend on evaluation sets only through the text that those take out of the splits.

        A set can then be added to a finished run, unless the run was trained on it.
        """
        later = (keys | {EVAL_KEY: digest} for keys in (self.tokenizer, self.initial, self.training))
        return Fingerprints(self.corpus, *later)


def keys_of(name: str, section: Section, **options: object) -> Fingerprint:
    return {f"{name}.{key}": value for key, value in section.chosen(**options).items()}


def source_weights(recipe: Recipe) -> dict[str, float]:
    roles = {"target": recipe.data.target, "replay": recipe.data.replay}
    return {f"{role}.{n}": source.weight for role in roles for n, source in enumerate(roles[role])}


def differing_keys(old: Fingerprint, new: Fingerprint) -> list[str]:
    return [key for key in old | new if old.get(key) != new.get(key)]


def text_digest(documents: Iterable[str]) -> str:
    digest = xxhash.xxh3_128()
    for document in documents:
        digest.update(document.encode() + b"\xff")  # No UTF-8 text holds that byte.
    return digest.hexdigest()
