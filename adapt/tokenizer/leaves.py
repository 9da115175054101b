"""Drop a BPE's unused tokens, leaves of the merge tree first (Purason et al., arXiv:2512.03989).

A token stays as long as a kept one is merged from it. A text whose tokens are all kept then goes through the
same merges as before, and any other text falls back on smaller pieces, down to bytes.
"""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from adapt.files import Json
from adapt.recipe.languages import script_of
from adapt.tokenizer.base import Merge
from adapt.tokenizer.folder import BYTE_TOKEN, TextTokenizer, copy_chat_templates, load, read_config, save

Counts = NDArray[np.int64]

# The share of an unseen text's tokens that may be dropped ones. It was chosen by judgement, and
# docs/benchmarks.md shows its cost.
_TOLERATED_CHANGE = 0.002
# A script with a smaller share of a text's tokens is taken to be only quoted, as in a name or a formula.
_KEPT_SCRIPT_SHARE = 0.001
# A rare word recurs within its document, so a fold is a long stretch of text. The limit bounds its memory.
_FOLDS, _MAX_FOLD_TOKENS = 20, 10_000_000


@dataclass(frozen=True)
class Usage:
    """How a text uses each id."""

    counts: Counts
    folds: Counts
    """The number of folds in which each id occurs."""

    @classmethod
    def of(cls, streams: Iterable[NDArray[np.integer]], vocab_size: int) -> Self:
        counts, folds = np.zeros((2, vocab_size), np.int64)
        for stream in streams:
            for fold in np.array_split(stream, max(_FOLDS, math.ceil(len(stream) / _MAX_FOLD_TOKENS))):
                found = np.bincount(fold, minlength=vocab_size)
                counts += found
                folds += found > 0
        return cls(counts, folds)


def unused_tokens(
    tokenizer: TextTokenizer, base_size: int, texts: Sequence[Usage], share: float | None
) -> list[int]:
    """Choose the base's ids to drop: up to a `share` of them, or as many as is safe for each of the texts.

    Tokens of other scripts come first. The later a merge, the rarer its token was in the base's own corpus.
    """
    scripts = [_scripts_of(tokenizer.bytes_of(index)) for index in range(tokenizer.size)]
    kept_scripts = {"Latn"}.union(*(_scripts_in(usage, scripts) for usage in texts))
    foreign = [index for index in reversed(range(base_size)) if scripts[index] - kept_scripts]
    familiar = [index for index in reversed(range(base_size)) if scripts[index] <= kept_scripts]
    folds = np.sum([usage.folds for usage in texts], axis=0)
    if share is None:
        familiar = familiar[: min(_count_droppable(usage.counts, folds, familiar) for usage in texts)]
    unused = [index for index in (*foreign, *familiar) if not folds[index]]
    return unused if share is None else unused[: round(share * base_size)]


def _scripts_of(token: bytes) -> set[str]:
    return set(filter(None, map(script_of, token.decode(errors="ignore"))))


def _scripts_in(usage: Usage, scripts: Sequence[set[str]]) -> set[str]:
    counts: Counter[str] = Counter()
    for index in np.flatnonzero(usage.counts):
        counts.update(dict.fromkeys(scripts[index], usage.counts[index]))
    min_count = _KEPT_SCRIPT_SHARE * usage.counts.sum()
    return {script for script, count in counts.items() if count >= min_count}


def _count_droppable(counts: Counts, folds: Counts, candidates: Sequence[int]) -> int:
    """Count the first candidates whose unused tokens can be dropped with little effect on similar text.

    This is cross-validation: a token that one fold alone has would have been missing from that fold.
    """
    missed = np.cumsum(np.where(folds == 1, counts, 0)[candidates])
    # One miss is added, so that nothing is dropped on the evidence of a very short text.
    return int(np.searchsorted(missed + 1, _TOLERATED_CHANGE * counts.sum(), side="right"))


def prune(source: Path, unwanted: Collection[int], destination: Path) -> list[int]:
    """Save the tokenizer without those ids, unless kept tokens need them. Return the old ids that stay.

    They keep their order, so an id's place in that list is its new id.
    """
    tokenizer = load(source)
    spec = json.loads(tokenizer.backend.to_str())
    model = spec["model"]
    unwanted = set(unwanted) - set(tokenizer.roles.values())
    ranks = {(left, right): rank for rank, (left, right) in enumerate(model["merges"])}

    def is_byte(token: str) -> bool:
        return len(token) == 1 if tokenizer.spelling.byte_level else bool(BYTE_TOKEN.fullmatch(token))

    atoms = {token for token, index in tokenizer.ids.items() if index in tokenizer.added or is_byte(token)}
    wanted = {token for token, index in tokenizer.ids.items() if index not in unwanted} - atoms
    parts = {part for token in wanted for part in _made_from(token, ranks)}
    kept = (atoms | wanted | parts) & tokenizer.ids.keys()
    new_ids = {token: index for index, token in enumerate(sorted(kept, key=tokenizer.ids.__getitem__))}
    renumbered = {tokenizer.ids[token]: index for token, index in new_ids.items()}

    model["vocab"] = {token: new_ids[token] for token in model["vocab"] if token in kept}
    model["merges"] = [(left, right) for left, right in ranks if {left, right, left + right} <= kept]
    spec["added_tokens"] = [token | {"id": renumbered[token["id"]]} for token in spec["added_tokens"]]
    _renumber_processor(spec["post_processor"] or {}, renumbered)
    save(destination, spec, read_config(source))
    copy_chat_templates(source, destination)
    return list(renumbered)


def _made_from(token: str, ranks: Mapping[Merge, int]) -> set[str]:
    """Return all the pieces on the way from a token's letters to the token.

    Llama 3 and Mistral list every pair that spells a token, but only one of them ever makes it. No merge has
    crossed a token's edges, so it forms within a text just as it does alone.
    """
    pieces = list(token)
    made = set(pieces)
    while True:
        merges = [(ranks[pair], place) for place, pair in enumerate(pairwise(pieces)) if pair in ranks]
        if not merges:
            return made
        _, place = min(merges)
        pieces[place] += pieces.pop(place + 1)
        made.add(pieces[place])


def _renumber_processor(processor: Json, new_ids: Mapping[int, int]) -> None:
    """Update the ids of the special tokens that the post-processor puts around a text."""
    for token in processor.get("special_tokens", {}).values():
        token["ids"] = [new_ids[index] for index in token["ids"]]
    for role in processor.keys() & {"cls", "sep"}:
        processor[role][1] = new_ids[processor[role][1]]
    for step in processor.get("processors", ()):
        _renumber_processor(step, new_ids)
