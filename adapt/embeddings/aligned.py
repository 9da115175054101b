"""`aligned`: a new token starts from the embedding of the word that it translates.

The layers then read the new language as a word-for-word gloss in a language that they know. WECHSEL and
Trans-Tokenization (arXiv 2408.04303) take a mean of translations, and Sakajo et al. (arXiv 2506.01535) do so
from a dictionary. The layers have never seen such a mean, so here a token gets one word:

1. It gets the translation that is nearest to its other translations. An uncertain token is moved towards a
   word with little meaning, such as "the", or towards its subword mean if the base knows the language.
2. The glosses of the text around it are added, so even a token with no translation gets a topic.
3. The LM head is untied, because a token is read like its translation but must not be written as often.
"""

import math
import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import normalize

from adapt.console import log
from adapt.embeddings.comprehension import TranslationTest
from adapt.embeddings.head_fit import BigramTeacher, with_fitted_head
from adapt.embeddings.interface import Inputs, NewEmbeddings
from adapt.errors import AdaptError
from adapt.lexicon.token_meanings import translate_tokens

# Chosen on SIB-200's `train` and `dev`, in Kannada with SmolLM2-135M.
_CANDIDATES = 16
_FULL_SUPPORT = 0.4  # A translation with this much support counts fully.
_CONTEXT_TOKENS = 48
_CONTEXT_PRIOR = 10  # A token that is in this many stretches of text gets half of their mean.
_CONTEXT_SIZE = 0.6  # Relative to the old embeddings' distance from their mean.
_COMMON_FREQUENCY = 3e-4  # A word this frequent counts half in a context (Arora et al., 2017).
# Directions with this many times the mean variance show the source of a text, not its topic, and are damped.
_DAMPED_VARIANCE = 10

_MIN_COVERAGE = 0.05  # Chosen by judgement, not measured.
_MAX_CONTEXT_TOKENS = 20_000_000
_TOKENS_AT_ONCE, _DIMENSIONS_AT_ONCE = 1024, 256


def initialize(inputs: Inputs) -> NewEmbeddings:
    if not inputs.has_translations:
        raise AdaptError(
            "`embeddings.init: aligned` needs translations, but no sentence pair or dictionary entry is left "
            "after cleaning. Add more to `data.parallel` or `data.dictionary`."
        )
    return with_fitted_head(inputs, _translate(inputs), BigramTeacher)


def translation_gains(
    inputs: Inputs, test: TranslationTest, embeddings: NewEmbeddings | None = None
) -> list[float]:
    """Score this initialiser on a test. Given `embeddings` are reused, unless the test withholds words."""
    if embeddings is None or test.withheld_words:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(inputs.seed)
            embeddings = with_fitted_head(inputs, _translate(inputs, test.withheld_words), BigramTeacher)
    return test.gains(inputs.frozen_with(embeddings), inputs.tokenizer)


@torch.no_grad()
def _translate(inputs: Inputs, withheld_words: Collection[str] = ()) -> NewEmbeddings:
    """Return the new tokens' embeddings and, unless it is tied to them, their rows of the LM head."""
    filler = None if inputs.base_knows_language else _most_common_word(inputs)
    weights = translate_tokens(inputs.corpus, inputs.tokenizer, inputs.base_tokenizer, withheld_words)
    weights = weights[inputs.new_ids]
    base = inputs.load_base()
    old = base.get_input_embeddings().weight[: inputs.base_tokenizer.size].float()
    words, support = choose_words(weights[:, : len(old)], normalize(old - old.mean(0)))
    confidence = (support / _FULL_SUPPORT).clamp(max=1)[:, None]

    def translated(matrix: Tensor, resized: Tensor) -> Tensor:
        unsure = resized[inputs.new_ids] if filler is None else matrix[filler]
        return unsure.float().lerp(matrix[words].float(), confidence)

    means, head = inputs.model.get_input_embeddings().weight, inputs.model.get_output_embeddings().weight
    spread = (old - old.mean(0)).norm(dim=1).median()
    embeddings = translated(old, means)
    embeddings += _CONTEXT_SIZE * spread * _contexts(inputs, old, words, support.clamp(max=1))
    rows = None if head is means else translated(base.get_output_embeddings().weight, head)
    return NewEmbeddings(embeddings, rows, warnings=_check_coverage(inputs, confidence[:, 0]))


def _check_coverage(inputs: Inputs, confidence: Tensor) -> list[str]:
    """Warn of low coverage. Uncertain translations count in part, because even they teach the model much."""
    share = (inputs.bigrams.frequency[inputs.new_ids] @ confidence).item()
    coverage = f"The translations cover {share:.0%} of the text, counting uncertain ones in part."
    if share >= _MIN_COVERAGE:
        log.info("%s", coverage)
        return []
    return [
        f"{coverage} That is too little to teach the model much. Add more translations to `data.parallel` or "
        "`data.dictionary`."
    ]


def _most_common_word(inputs: Inputs) -> int:
    """Return the base's token for a word that carries little meaning, such as "the"."""
    counts = Counter(token for batch in inputs.replay_batches for token in batch.input_ids.flatten().tolist())
    # Text that the model wrote may hold an id of its matrix's padding.
    old = {token: pieces[0] for token, pieces in enumerate(inputs.pieces) if len(pieces) == 1}
    known = [token for token, _ in counts.most_common() if token in old]
    words = (token for token in known if re.fullmatch(rb" \w+", inputs.tokenizer.bytes_of(token)))
    return old[next(words, known[0])]


def choose_words(weights: csr_array, directions: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's medoid, and its support: the candidates' weights times their similarity to it.

    So "ship", "ships" and "boat" together outweigh one stray word that is heavier than each.
    """
    candidates = torch.zeros(weights.shape[0], _CANDIDATES, dtype=torch.long)
    heaviest = torch.zeros(candidates.shape)
    for row, (first, end) in enumerate(zip(weights.indptr, weights.indptr[1:], strict=False)):
        kept = first + np.argsort(-weights.data[first:end], kind="stable")[:_CANDIDATES]
        candidates[row, : len(kept)] = torch.from_numpy(weights.indices[kept])
        heaviest[row, : len(kept)] = torch.from_numpy(weights.data[kept])
    parts = []
    for words, shares in zip(candidates.split(_TOKENS_AT_ONCE), heaviest.split(_TOKENS_AT_ONCE), strict=True):
        similarity = (directions[words] @ directions[words].mT).clamp(min=0)
        parts.append((similarity @ shares[..., None])[..., 0] * (shares > 0))
    support, best = torch.cat(parts).max(1)
    return candidates[range(len(best)), best], support


def _contexts(inputs: Inputs, old: Tensor, words: Tensor, trust: Tensor) -> Tensor:
    """Return how the glosses around each new token differ from those of all text, with a norm up to 1."""
    stretches = _stretches(inputs)
    counts = torch.from_numpy(stretches.sum(0))
    frequency = torch.zeros(len(old)).index_add_(0, words, counts * trust) / (counts @ trust + 1)
    weights = trust * _COMMON_FREQUENCY / (_COMMON_FREQUENCY + frequency[words])
    centre = (counts * weights) @ old[words] / (counts @ weights + 1e-9)
    glosses = (weights[:, None] * normalize(old[words] - centre)).numpy()

    # Sum the glosses of the other tokens in a stretch, and subtract what an average stretch holds.
    usual = counts.numpy() @ glosses / max(stretches.shape[0], 1)
    parts = np.array_split(glosses, math.ceil(glosses.shape[1] / _DIMENSIONS_AT_ONCE), axis=1)
    around = np.hstack([stretches.T @ (stretches @ part) for part in parts])
    summed = torch.from_numpy(around - counts.numpy()[:, None] * (glosses + usual))
    contexts = summed / (counts[:, None] + _CONTEXT_PRIOR)

    variances, axes = torch.linalg.eigh(contexts.T @ contexts)
    contexts = contexts @ axes / (1 + variances / (_DAMPED_VARIANCE * variances.mean() + 1e-12)) @ axes.T
    norms = contexts.norm(dim=1, keepdim=True)
    return contexts / norms.clamp(min=norms.median() + 1e-9)


def _stretches(inputs: Inputs) -> csr_array:
    """Return whether each stretch of the target text contains each new token."""
    ids = inputs.target_stretches(_CONTEXT_TOKENS, _MAX_CONTEXT_TOKENS)
    places = np.arange(len(ids)).repeat(_CONTEXT_TOKENS), ids.ravel()
    counts = csr_array((np.ones(ids.size, np.float32), places), shape=(len(ids), inputs.tokenizer.size))
    return counts[:, inputs.new_ids].minimum(1)
