"""The pre-tokenizer of an extended tokenizer, which the recipe's `splitter` key chooses.

A pre-tokenizer cuts text into pieces, and no merge crosses a cut, so it puts a floor under the tokens per
word. The regexes of GPT-2, Llama 3 and Qwen 2 take only letters as part of a word. They cut at every
combining mark, so a Kannada, Hindi or Thai word takes several tokens however many are added.

`script` puts a pattern for the target scripts' words before the base's own, so other text is cut as before.
`llama.cpp` swaps in one of the regexes that llama.cpp has built in, since it cannot load any other.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import regex
from fontTools.unicodedata import Scripts
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from adapt.files import Json
from adapt.tokenizer.base import Base
from adapt.tokenizer.folder import TextTokenizer
from adapt.tokenizer.metrics import count_changed
from adapt.tokenizer.sample import LATIN, TargetScripts
from adapt.tokenizer.verify import PROBES

# The regex that `ByteLevel` applies under `use_regex`.
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_BYTES_ONLY = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
# The pre-tokenizers built into llama.cpp that keep marks in words, under its names for them.
_LLAMA_CPP = {
    "qwen35": (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
        r"|\s*[\r\n]+|\s+(?!\S)|\s+",
    ),
    "deepseek-v3": (
        r"\p{N}{1,3}",
        "[一-龥぀-ゟ゠-ヿ]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
        r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ),
}
# Another of llama.cpp's, which cuts only at numbers and leaves all else to the merges.
_NUMBERS_ONLY = "superbpe"
# The `behavior` and `invert` of a `Split` step that makes a piece of each match of its regex.
_KEEPS_MATCHES = (("Isolated", False), ("Isolated", True), ("Removed", True))

_ZERO_WIDTH_SPACE = "\u200b"
_JOINERS = "\u200c\u200d"  # The zero-width non-joiner and joiner.

# In cuts per word, chosen by judgement. Fewer cuts do not justify a new regex, which llama.cpp cannot load.
_NEGLIGIBLE_CUTS = 0.002
# Where a change costs other languages their ids, or needs added tokens, the base's pre-tokenizer must give
# this many times the pieces before it is replaced. This was also chosen by judgement.
_CLEARLY_MORE_PIECES = 1.15


@dataclass(frozen=True)
class PreTokenizer:
    """A pre-tokenizer, with the name under which the step's summary reports it."""

    name: str
    """`base`, `script`, or llama.cpp's name for one of its own."""
    component: Json | None
    """As `tokenizer.json` has it under `pre_tokenizer`."""

    def applied_to(self, spec: Json) -> Json:
        # llama.cpp ties `ignore_merges` to the pre-tokenizer's name, and has it off for these.
        is_built_in = self.name in (*_LLAMA_CPP, _NUMBERS_ONLY)
        model = spec["model"] | {"ignore_merges": False} if is_built_in else spec["model"]
        return spec | {"pre_tokenizer": self.component, "model": model}

    def count_pieces(self, texts: Sequence[str]) -> int:
        # The library reads a pre-tokenizer's JSON as part of a tokenizer's.
        empty = json.loads(Tokenizer(models.BPE()).to_str()) | {"pre_tokenizer": self.component}
        split = Tokenizer.from_str(json.dumps(empty)).pre_tokenizer.pre_tokenize_str
        return sum(len(split(text)) for text in texts)


def choose_pre_tokenizer(
    requested: str, base: Base, scripts: TargetScripts, texts: Sequence[str], other: Sequence[str]
) -> PreTokenizer:
    """Return the requested pre-tokenizer, or the base's where that is impossible or gains little on `texts`.

    `other` is text in other languages, whose ids should change as little as possible.
    """
    own = PreTokenizer("base", base.spec["pre_tokenizer"])
    if requested == "base" or not base.tokenizer.spelling.byte_level:
        return own

    if requested == "script":
        candidate = _script_pre_tokenizer(own, scripts, texts)
        if not base.rebuilt_for:
            return candidate
        # transformers would discard it, which is worth a warning only if much is lost.
    elif base.rebuilt_for:
        return own
    else:
        candidate = _nearest_llama_cpp_pre_tokenizer(base, [*other, *PROBES])

    is_worth_it = own.count_pieces(texts) > _CLEARLY_MORE_PIECES * candidate.count_pieces(texts)
    return candidate if is_worth_it else own


def _script_pre_tokenizer(base: PreTokenizer, scripts: TargetScripts, texts: Sequence[str]) -> PreTokenizer:
    """Change the base's pre-tokenizer so that it keeps whole the words of each target script that it cuts."""
    base_steps = _steps(base.component)
    # A prefix space is added to every piece of an earlier step, so no step can go before one.
    if any(step.get("add_prefix_space") for step in base_steps):
        return base

    patterns = []
    if not_latin := [code for code in scripts.codes if code != LATIN]:
        patterns.append(_word_pattern(not_latin))
    if LATIN in scripts.codes:
        patterns.append(_marked_latin_pattern())
    word = "|".join(f" ?{pattern}" for pattern in patterns if _cuts_words(base, pattern, texts))
    if not word:
        return base

    # Words are isolated first, since a branch of the base's regex could otherwise swallow the start of one.
    # Each later regex then gets a first branch that matches them whole.
    steps = [_isolate(word)]
    for step in base_steps:
        if step["type"] == "ByteLevel" and step["use_regex"]:
            steps += [_isolate(f"{word}|{_GPT2}"), step | {"use_regex": False}]
        elif step["type"] == "Split" and "Regex" in step["pattern"] and _keeps_matches(step):
            steps.append(step | {"pattern": {"Regex": f"{word}|{step['pattern']['Regex']}"}})
        else:
            steps.append(step)
    return PreTokenizer("script", _sequence(steps))


def _cuts_words(pre_tokenizer: PreTokenizer, word_pattern: str, texts: Sequence[str]) -> bool:
    words = regex.findall(word_pattern, " ".join(texts))
    cuts = pre_tokenizer.count_pieces(words) - len(words)
    return cuts > _NEGLIGIBLE_CUTS * sum(len(text.split()) for text in texts)


def llama_cpp_pre_tokenizers() -> list[PreTokenizer]:
    """List the pre-tokenizers built into llama.cpp that keep combining marks in words."""
    return [
        PreTokenizer(name, _sequence([*map(_isolate, patterns), _BYTES_ONLY]))
        for name, patterns in _LLAMA_CPP.items()
    ]


def numbers_only_pre_tokenizer() -> PreTokenizer:
    """Return llama.cpp's pre-tokenizer that cuts only at numbers. It stands in for others in GGUF files."""
    thousands = r"\d{1,3}(?=(?:\d{3})*(?!\d))"
    return PreTokenizer(_NUMBERS_ONLY, _sequence([_isolate(r"\p{N}+"), _isolate(thousands), _BYTES_ONLY]))


def _nearest_llama_cpp_pre_tokenizer(base: Base, texts: list[str]) -> PreTokenizer:
    before = base.tokenizer.encode(texts)

    def changed_texts(candidate: PreTokenizer) -> int:
        return count_changed(before, TextTokenizer.from_spec(candidate.applied_to(base.spec)).encode(texts))

    return min(llama_cpp_pre_tokenizers(), key=changed_texts)


def training_pre_tokenizer(base: PreTokenizer, scripts: TargetScripts, space: str) -> PreTokenizer:
    """Cut a SentencePiece-style base's text into words, only while merges are learned.

    Such a base has no regex, but its tokens stay within words, and so should the new ones.
    """
    # `merges.segment` puts a line break between words.
    word = f"{space}?{_word_pattern(scripts.codes)}|\n"
    return PreTokenizer(base.name, _sequence([*_steps(base.component), _isolate(word)]))


# Pre-tokenizers as `tokenizer.json` writes them


def _steps(pre_tokenizer: Json | None) -> list[Json]:
    if pre_tokenizer is None:
        return []
    if pre_tokenizer["type"] != "Sequence":
        return [pre_tokenizer]
    return [step for inner in pre_tokenizer["pretokenizers"] for step in _steps(inner)]


def _sequence(steps: list[Json]) -> Json:
    return {"type": "Sequence", "pretokenizers": steps}


def _isolate(pattern: str) -> Json:
    return json.loads(pre_tokenizers.Split(Regex(pattern), "isolated").__getstate__())


def _keeps_matches(split: Json) -> bool:
    return (split["behavior"], split["invert"]) in _KEEPS_MATCHES


# Regexes for words. Their classes are written out as ranges, since regex engines differ in their names for
# scripts and in their version of Unicode.


def _word_pattern(scripts: Iterable[str]) -> str:
    """Match a run of the scripts' characters, except digits. A shared mark can only continue it."""
    # A script's own punctuation counts, or Tibetan would be cut at every syllable and Burmese cost 5% more.
    own = "".join(regex.findall(r"[^\p{N}\s]", _characters_of(*scripts)))
    continuing = own + _shared_marks() + _ZERO_WIDTH_SPACE + _JOINERS
    return f"{_character_class(own)}{_character_class(continuing)}*"


def _marked_latin_pattern() -> str:
    """Match a Latin word with a combining mark or a joiner in it, which Yoruba has and English does not."""
    letters = _characters_of(LATIN)
    marks = "".join(regex.findall(r"\p{M}", _shared_marks())) + _JOINERS
    letter = _character_class(letters)
    return f"(?<!{letter}){letter}+{_character_class(marks)}{_character_class(letters + marks)}*"


@cache
def _shared_marks() -> str:
    """Collect the marks that no one script owns, such as accents, Arabic vowels and the kana's long sound."""
    inherited_or_common = _characters_of("Zinh", "Zyyy")
    # Variation selectors belong to emoji.
    mark = r"(?!\p{Variation_Selector})[\p{M}\p{Lm}](?<=[\0-\uffff])"
    return "".join(regex.findall(mark, inherited_or_common))


def _characters_of(*scripts: str) -> str:
    ranges = zip(Scripts.RANGES, Scripts.RANGES[1:], Scripts.VALUES, strict=False)
    return "".join(
        chr(point) for start, end, code in ranges if code in scripts for point in range(start, end)
    )


def _character_class(characters: str) -> str:
    points = set(map(ord, characters))
    firsts = sorted(chr(point) for point in points if point - 1 not in points)
    lasts = sorted(chr(point) for point in points if point + 1 not in points)
    ranges = (
        first if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True)
    )
    return f"[{''.join(ranges)}]"
