"""Which way of fitting the new rows suits a base. For `auto`, held-out text decides."""

from functools import partial

import torch
from transformers import PreTrainedModel

from adapt.console import log
from adapt.embeddings.calibration import calibrate
from adapt.embeddings.fitting import Draft, Method, Sample
from adapt.embeddings.graft import GRAFTED_MODULE, check_graftable, graft_bigrams, is_graftable
from adapt.embeddings.writer import write_batches
from adapt.errors import AdaptError
from adapt.tokenizer import TextTokenizer

# With the modules that each one changes, beside the new rows.
METHODS: dict[str, tuple[Method, tuple[str, ...]]] = {
    "grafted": (partial(graft_bigrams, loudness=1.1), (GRAFTED_MODULE,)),
    "lightly_grafted": (partial(graft_bigrams, loudness=0.4), (GRAFTED_MODULE,)),
    "calibrated": (calibrate, ()),
}
# A graft drowns out what a model knows of the language, so the counts must be this far ahead of it.
_COUNTS_LEAD = 1.15
# A sound graft costs real text under 1%, and the wilder text that a model samples about 2%.
_MOST_HARM = 1.05
_HARM_BATCHES = 2
# A graft links new tokens to new ones. In a script that the base has, half of a text is old tokens.
_LEAST_NEW_SHARE = 2 / 3


def choose_methods(
    init: str,
    base: PreTrainedModel,
    vocabulary: TextTokenizer,
    new_ids: list[int],
    sample: Sample,
    graft: str | None,
) -> list[str]:
    """In the order in which to try them. `vocabulary` is the base's own."""
    if init != "auto":
        if GRAFTED_MODULE in METHODS[init][1]:
            check_graftable(base.config)
        return [init]
    if (
        not (graft and is_graftable(base.config))
        or sample.bigrams.frequency[new_ids].sum() < _LEAST_NEW_SHARE
    ):
        return ["calibrated"]
    base_loss = Draft(base).loss(sample.held_out_batches(vocabulary))
    return [graft, "calibrated"] if base_loss > _COUNTS_LEAD * sample.counts_loss else ["calibrated"]


def fit_new_rows(
    model: PreTrainedModel,
    new_ids: list[int],
    methods: list[str],
    sample: Sample,
    seed: int,
    *,
    only_if_better: bool,
) -> str | None:
    """Returns the method that was kept. A base that knows the language may do better with none."""
    torch.manual_seed(seed)
    other = sample.other or write_batches(model, new_ids, sample.vocabulary.start_id)
    checks = sample.held_out_batches(sample.vocabulary), other[-_HARM_BATCHES:]
    best_loss, other_before = map(Draft(model).loss, checks) if only_if_better else (torch.inf, torch.inf)
    best = None
    for name in methods:
        method, modules = METHODS[name]
        draft = Draft(model, new_ids, modules)
        draft.fit(method, sample, other[:-_HARM_BATCHES] if modules else other)
        target_loss, other_loss = map(draft.loss, checks)
        if target_loss < best_loss and other_loss < _MOST_HARM * other_before:
            best, best_loss = (name, draft.changes()), target_loss
        elif only_if_better:
            log.info("`%s` did not help on held-out text, and is left out.", name)
        else:
            raise AdaptError(f"`embeddings.init: {name}` gives this base no finite loss. Use `auto`.")
        del draft
        if best_loss < _COUNTS_LEAD * sample.counts_loss:
            break  # Near enough to the counts: the next method would not get further.
    if best:
        best[1].apply(model)
    return best and best[0]
