"""How many tokens `tokenizer.method: auto` adds: all that the corpus gives, fewer, or none.

A base predicts each piece of a word with a forward pass of its own. A new token takes away the passes for all
its pieces but the first. That costs little where those pieces only finish a word that is already clear, as in
Spanish. Where the base spells letter by letter, they are where it works out the word, and no initialiser
gives that back. So the cost of new tokens is the share of the base's loss that falls on those pieces. One
reading of held-out text gives it for every number of tokens, with no embeddings to fit.

Only a base that knows the language has anything to lose, so that is measured first.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from torch import Tensor

from adapt import tokenizer
from adapt.console import log
from adapt.corpus import Corpus
from adapt.data.token_store import open_store, write_store
from adapt.embeddings import aligned, comprehension
from adapt.embeddings.initialize import build_inputs
from adapt.embeddings.interface import Inputs
from adapt.files import Json
from adapt.model.loading import load_model
from adapt.model.scoring import FrozenModel
from adapt.recipe import TokenizerSettings
from adapt.tokenizer.extend import DEFAULT_OCCURRENCES

# The first two lie between the figures of SmolLM2-135M in docs/benchmarks.md, under "Keeping".
_MIN_WORD_ORDER_GAIN = 1.8  # In nats for each word. Below it, the base knows too little to be worth keeping.
_MAX_HIDDEN_SHARE = 0.15
_MAX_TOKEN_RATIO = 0.75  # Fewer tokens that shorten the text less than this are not worth their cost.
_DIVISORS = (4, 16)  # A quarter of the new tokens is tried, and then a sixteenth.

# Word order is measured on a little text first, and on more only if the result is this close to the limit.
_WORD_ORDER_TOKENS, _WORD_ORDER_MARGIN = (2048, 8192), 1.0
_COST_TOKENS = 4096
_EXCERPT_BYTES = 20_000
_REPLAY_BYTES = 1_000_000


def choose_tokens(
    settings: TokenizerSettings, base: Path, corpus: Path, seed: int, precision: str
) -> tuple[TokenizerSettings, Json]:
    """Return the settings to build the tokenizer with, and a summary of what was measured and chosen."""
    log.info("Measuring what the base knows of the language, to choose the number of new tokens.")
    with TemporaryDirectory() as scratch:
        trials = _Trials(settings, base, Corpus(corpus), seed, precision, Path(scratch))
        chosen, outcome, reason = _choose(trials)
    log.info("%s", reason)
    return chosen, {"tokens": outcome, "reason": reason, **trials.measured}


def _choose(trials: "_Trials") -> tuple[TokenizerSettings, str, str]:
    """Return the settings, which of `all`, `fewer` and `none` they add, and the reason in words."""
    settings = trials.settings
    if not trials.base_knows_language():
        return settings, "all", "The base knows little of the language, so all the new tokens are added."

    full = trials.extend(settings)
    cost = (
        f"The base knows the language, and {full.new_tokens:,} new tokens would hide "
        f"{full.hidden_share:.0%} of what it predicts. The limit is {_MAX_HIDDEN_SHARE:.0%}"
    )
    if full.hidden_share <= _MAX_HIDDEN_SHARE:
        return settings, "all", f"{cost}, so they are all added."
    if trials.translations_teach_more():
        reason = "but the model understands more from your translations than the base did"
        return settings, "all", f"{cost}, {reason}, so they are all added."

    min_frequency = settings.min_frequency or DEFAULT_OCCURRENCES
    for count in filter(None, (full.new_tokens // divisor for divisor in _DIVISORS)):
        fewer = settings.model_copy(update={"new_tokens": count, "min_frequency": min_frequency})
        extension = trials.extend(fewer)
        if extension.token_ratio > _MAX_TOKEN_RATIO:
            break
        if extension.hidden_share <= _MAX_HIDDEN_SHARE:
            return fewer, "fewer", f"{cost}, so {count:,} are added, which hide {extension.hidden_share:.0%}."
    reason = (
        f"{cost}, and no smaller number that shortens the text much is within it, so no tokens are added. "
        "For a model that is faster but understands less, set `tokenizer.method: extend`."
    )
    return TokenizerSettings(method="keep", prune=settings.prune), "none", reason


@dataclass(frozen=True)
class _Extension:
    new_tokens: int
    token_ratio: float
    """The length of held-out text with these tokens, relative to its length in the base's."""
    hidden_share: float
    """The share of the base's loss on held-out text that falls inside these tokens."""


class _Trials:
    """Takes the measurements, and notes them in `measured`. Costly parts are made on first use."""

    def __init__(
        self,
        settings: TokenizerSettings,
        base: Path,
        corpus: Corpus,
        seed: int,
        precision: str,
        scratch: Path,
    ) -> None:
        self.settings, self.base, self.corpus = settings, base, corpus
        self.seed, self.precision, self.scratch = seed, precision, scratch
        self.base_tokenizer = tokenizer.load(base)
        self.base_model = FrozenModel(load_model(base), precision=precision)
        self.measured: Json = {"word_order_gain": None, "tried": [], "translation_gain": None}

    def base_knows_language(self) -> bool:
        for tokens in _WORD_ORDER_TOKENS:
            texts = self._held_out(tokens)
            gain = comprehension.word_order_gain(self.base_model, self.base_tokenizer, texts, self.seed)
            if gain is None or abs(gain - _MIN_WORD_ORDER_GAIN) > _WORD_ORDER_MARGIN:
                break
        self.measured["word_order_gain"] = gain
        # Without words to shuffle, the base is compared with the corpus's bigrams instead.
        return self._inputs.base_knows_language if gain is None else gain >= _MIN_WORD_ORDER_GAIN

    def extend(self, settings: TokenizerSettings) -> _Extension:
        extended = tokenizer.load(self._tokenizer_folder(settings))
        texts, losses = self._held_out(_COST_TOKENS), self._base_losses
        is_hidden = ~comprehension.begins_token(texts, self.base_tokenizer, extended)
        extension = _Extension(
            new_tokens=extended.size - self.base_tokenizer.size,
            token_ratio=sum(map(len, extended.encode(texts))) / len(losses),
            hidden_share=(losses[is_hidden].sum() / losses.sum()).item(),
        )
        self.measured["tried"].append(vars(extension))
        return extension

    def translations_teach_more(self) -> bool:
        """Tell whether the full extension, started by `aligned`, understands more than the base does."""
        test = comprehension.TranslationTest.of(self.corpus, self.seed)
        if not (test.pairs and self._inputs.has_translations):
            return False
        before = test.gains(self.base_model, self.base_tokenizer)
        after = aligned.translation_gains(self._inputs, test)
        self.measured["translation_gain"] = {
            "pairs": len(test.pairs),
            "base": sum(before) / len(before),
            "aligned": sum(after) / len(after),
        }
        return comprehension.is_clearly_higher(after, before)

    def _held_out(self, base_tokens: int) -> list[str]:
        """Return held-out text of about that many of the base's tokens."""
        excerpt = self.corpus.held_out("target", _EXCERPT_BYTES)
        size = sum(len(text.encode()) for text in excerpt)
        tokens = sum(map(len, self.base_tokenizer.encode(excerpt)))
        return self.corpus.held_out("target", base_tokens * size // tokens)

    @cached_property
    def _base_losses(self) -> Tensor:
        return comprehension.token_losses(self.base_model, self.base_tokenizer, self._held_out(_COST_TOKENS))

    @cached_property
    def _extender(self) -> tokenizer.TrialExtender:
        replay = self.corpus.held_out("replay", _REPLAY_BYTES)
        return tokenizer.TrialExtender(
            self.settings, self.base, self.corpus.train("target"), replay, self.seed
        )

    def _tokenizer_folder(self, settings: TokenizerSettings) -> Path:
        folder = self.scratch / f"tokenizer-{settings.new_tokens or 'all'}"
        if not folder.exists():
            folder.mkdir()
            self._extender.write(settings, folder)
        return folder

    @cached_property
    def _inputs(self) -> Inputs:
        """The inputs that an initialiser would get for the full extension."""
        extended, store = self._tokenizer_folder(self.settings), self.scratch / "tokens"
        store.mkdir()
        target, replay = self.corpus.train("target"), self.corpus.train("replay")
        write_store(tokenizer.load(extended), {"target": [target], "replay": [replay]}, store)
        return build_inputs(self.base, extended, self.corpus, open_store(store), self.seed, self.precision)
