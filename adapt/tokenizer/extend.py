"""`method: extend`: continue the base's BPE training on the target text.

New merges are learned from the base's own segmentation and appended to its merges, so each new token forms
from its own bytes. The tokens of a separately trained vocabulary often do not. This is the continued BPE
training of Purason et al., "Teaching Old Tokenizers New Words" (arXiv:2512.03989), with three additions:

- Only tokens of the target scripts are learned, so other text keeps its ids (`sample.py`).
- The pre-tokenizer is changed where it cuts those scripts' words (`pretokenizer.py`).
- Their characters become single tokens before any longer token is learned (`_add_characters`).
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from adapt.console import log, progress
from adapt.recipe import TokenizerSettings
from adapt.recipe.languages import script_name
from adapt.tokenizer.base import Base, Vocabulary
from adapt.tokenizer.folder import BYTE_TOKEN, TextTokenizer, TrainedTokenizer
from adapt.tokenizer.from_scratch import DEFAULT_MIN_FREQUENCY
from adapt.tokenizer.merges import learn_merges, segment
from adapt.tokenizer.pretokenizer import PreTokenizer, choose_pre_tokenizer, training_pre_tokenizer
from adapt.tokenizer.sample import Sample, TargetScripts, choose_scripts, count_characters, count_words

# Without `new_tokens`, the corpus sets the size: every merge that occurs this often, up to this many. Both
# were chosen by judgement. A rarer token saves little and its embedding gets few updates, and each one adds
# parameters.
DEFAULT_OCCURRENCES = 20
DEFAULT_MAX_NEW_TOKENS = 32_000
# In characters. Without a limit, a repeated sentence without spaces would become one token.
_MAX_TOKEN_LENGTH = 32
# A share of the sample's characters, chosen by judgement. A rarer character does not justify a byte prefix
# that changes the ids of another script.
_MIN_SHARE_FOR_SHARED_PREFIX = 1e-4


def extend(settings: TokenizerSettings, base: Base, sample: Sample, other: Sequence[str]) -> TrainedTokenizer:
    """Add tokens for the sample's scripts to the base. `other` is text whose ids should not change."""
    limit = settings.new_tokens or DEFAULT_MAX_NEW_TOKENS
    default_min_count = DEFAULT_MIN_FREQUENCY if settings.new_tokens else DEFAULT_OCCURRENCES
    min_count = settings.min_frequency or default_min_count
    scripts, warnings = choose_scripts(settings.scripts, sample, base.tokenizer)
    pre_tokenizer = choose_pre_tokenizer(settings.splitter, base, scripts, sample.excerpt(), other)
    script_names = " and ".join(scripts.names)
    if base.rebuilt_for and pre_tokenizer.name == "script":
        wanted, pre_tokenizer = pre_tokenizer, PreTokenizer("base", base.spec["pre_tokenizer"])
        cost = pre_tokenizer.count_pieces(sample.excerpt()) / wanted.count_pieces(sample.excerpt())
        warnings.append(
            f"transformers discards any change to the pre-tokenizer of a `{base.rebuilt_for}` model, which "
            f"cuts {script_names} into {cost:.1f} times as many pieces as necessary. For fewer tokens, use a "
            "base of another type, or set `tokenizer: {method: add_tokens}`, whose tokens load more slowly "
            "and do not work in llama.cpp."
        )
    log.info("Extending the tokenizer for %s, with the %s pre-tokenizer.", script_names, pre_tokenizer.name)

    vocabulary = Vocabulary(base)
    words, characters = _normalized_counts(sample, base.tokenizer)
    # Characters get half of the tokens at most, or a script with thousands would leave no room for words.
    affected = _add_characters(vocabulary, scripts, characters, min_count, limit=(limit + 1) // 2)
    growing = _grow(vocabulary, pre_tokenizer, scripts, words, min_count)
    tokens = progress(growing, desc="Learning", unit=" tokens")
    new = list(islice(tokens, limit))
    spec = pre_tokenizer.applied_to(vocabulary.spec())

    if base.rebuilt_for and settings.splitter == "llama.cpp":
        warnings.append(
            f"A `{base.rebuilt_for}` model must keep its own pre-tokenizer, which llama.cpp also supports."
        )
    if affected:
        warnings.append(
            f"A new byte prefix also starts some characters of other scripts ({', '.join(affected)}), "
            "so text with those characters changes its ids."
        )
    if not new or len(new) < (settings.new_tokens or 0):
        warnings.append(
            f"The text gives only {len(new):,} new tokens that occur {min_count} times or more. "
            "Add more text to get more tokens."
        )
    choices = {
        "scripts": scripts.names,
        "affected_scripts": affected,
        "splitter": pre_tokenizer.name,
        "as_added_tokens": False,
        "min_frequency": min_count,
    }
    return TrainedTokenizer(spec, choices, warnings)


def _normalized_counts(sample: Sample, base: TextTokenizer) -> tuple[Counter[str], Counter[str]]:
    """Count the sample's words and characters in the form in which they reach the base's BPE."""
    if base.backend.normalizer is None and base.spelling.byte_level:
        return sample.words, sample.characters
    passages = [base.normalize(passage) for passage in sample.passages]
    # Llama 2 and Mistral put a space before a text, and Gemma does not.
    first_token = base.encode(["a"])[0][0]
    if base.bytes_of(first_token).startswith(b" "):
        passages = [" " + passage for passage in passages]
    return count_words(passages), count_characters(passages)


def _add_characters(
    vocabulary: Vocabulary, scripts: TargetScripts, counts: Counter[str], min_count: int, limit: int
) -> list[str]:
    """Make the scripts' frequent characters single tokens, with at most `limit` new entries.

    Return the names of the other scripts whose ids change, because they share a new byte prefix.
    """
    token_of = vocabulary.spelling.token_of
    lacking = [
        character
        for character, count in counts.most_common()
        if count >= min_count
        and scripts.has_character(character)
        and token_of(character.encode()) not in vocabulary
    ]
    if not vocabulary.spelling.byte_level:
        # Such a BPE starts from characters, so they need no merges.
        for character in lacking[:limit]:
            vocabulary.add(character)
        return []

    # A byte-level base has tokens such as "the last byte of one character and the first two of the next".
    # No later merge can take those apart, so the merges that assemble a character rank before the base's.
    assembled = []
    affected: set[str] = set()
    rare_count = _MIN_SHARE_FOR_SHARED_PREFIX * counts.total()
    for character in lacking:
        data = character.encode()
        prefixes = [data[:length] for length in range(2, len(data))]
        missing = [prefix for prefix in prefixes if token_of(prefix) not in vocabulary]
        sharing = {script for prefix in missing for script in scripts.others_starting_with(prefix)}
        if sharing and counts[character] < rare_count:
            continue
        if len(vocabulary.new) + len(missing) + 1 > limit:
            continue
        for part in (*prefixes, data):
            # A prefix that the base has and other scripts use keeps its rank, so that they keep their ids.
            if part in missing or scripts.has_token(part):
                for left, right in vocabulary.merges_for(token_of(part)):
                    vocabulary.merge_first(left, right)
        assembled.append(token_of(data))
        affected |= sharing

    _reconnect_base_tokens(vocabulary, assembled)
    return sorted(map(script_name, affected))


def _reconnect_base_tokens(vocabulary: Vocabulary, character_tokens: list[str]) -> None:
    """Let the base's longer tokens form from whole characters, where they used to form from bytes."""
    if not character_tokens:
        return
    holds_one = re.compile("|".join(map(re.escape, character_tokens))).search
    for token in filter(holds_one, vocabulary.tokens()[: vocabulary.base_size]):
        for left, right in vocabulary.merges_for(token):
            vocabulary.merge_last(left, right)


def _grow(
    vocabulary: Vocabulary,
    pre_tokenizer: PreTokenizer,
    scripts: TargetScripts,
    words: Counter[str],
    min_count: int,
) -> Iterator[str]:
    """Yield the new tokens that the vocabulary already has, then learn and yield one token at a time."""
    yield from list(vocabulary.new)

    spelling = vocabulary.spelling
    if not spelling.byte_level:
        pre_tokenizer = training_pre_tokenizer(pre_tokenizer, scripts, spelling.space)
    symbols, weights = segment(pre_tokenizer.applied_to(vocabulary.spec()), words)

    def admits(left: str, right: str) -> bool:
        # An entry that exists already would trigger the base's merges, which the learner does not follow.
        if left + right in vocabulary:
            return False
        # Joined to anything, `<0xE0>` would be read as text and no longer as a byte.
        if BYTE_TOKEN.fullmatch(left) or BYTE_TOKEN.fullmatch(right):
            return False
        data = spelling.bytes_of(left + right)
        return scripts.has_token(data) and len(data.decode(errors="ignore")) <= _MAX_TOKEN_LENGTH

    for left, right in learn_merges(symbols, weights, vocabulary.tokens(), admits, min_count):
        vocabulary.merge_last(left, right)
        yield left + right
