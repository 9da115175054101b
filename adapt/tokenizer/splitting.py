"""How text is cut into words before merging. No merge crosses a cut, so cuts put a floor under the cost."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import regex
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from adapt.files import Json
from adapt.tokenizer.targets import LATIN, Targets, marked_latin_pattern, word_pattern

# What `ByteLevel` applies when it is given no other.
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_BYTES_ONLY = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
# The splitters built into llama.cpp that keep marks in words, under its names for them.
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
# Fewer cuts than this, per word, are not worth a change to the base's splitting.
_NEGLIGIBLE_CUTS = 0.002


@dataclass(frozen=True)
class Splitter:
    name: str
    """`base`, `script`, or llama.cpp's name for one of its own."""
    pre_tokenizer: Json | None

    @property
    def is_llama_cpp(self) -> bool:
        return self.name in _LLAMA_CPP

    def applied_to(self, spec: Json) -> Json:
        # llama.cpp ties `ignore_merges` to the splitter's name, and has it off for these.
        model = spec["model"] | {"ignore_merges": False} if self.is_llama_cpp else spec["model"]
        return spec | {"pre_tokenizer": self.pre_tokenizer, "model": model}

    def count_pieces(self, texts: Sequence[str]) -> int:
        empty = json.loads(Tokenizer(models.BPE()).to_str()) | {"pre_tokenizer": self.pre_tokenizer}
        split = Tokenizer.from_str(json.dumps(empty)).pre_tokenizer.pre_tokenize_str
        return sum(len(split(text)) for text in texts)


def script_splitter(base: Splitter, targets: Targets, texts: Sequence[str]) -> Splitter:
    """The base's splitting, but with whole words in each target script whose words it cuts."""
    # A prefix space is added to every piece of an earlier step, so no step can go before one.
    if any(step.get("add_prefix_space") for step in _steps(base.pre_tokenizer)):
        return base
    others = [script for script in targets.scripts if script != LATIN]
    patterns = [word_pattern(others)] if others else []
    if LATIN in targets.scripts:
        patterns.append(marked_latin_pattern())
    patterns = [f" ?{pattern}" for pattern in patterns if _cuts(base, pattern, texts)]
    if not patterns:
        return base
    word = "|".join(patterns)
    # Isolated first, since a branch of the base's regex could otherwise swallow the start of a word.
    steps = [_isolate(word)]
    for step in _steps(base.pre_tokenizer):
        if step["type"] == "ByteLevel" and step["use_regex"]:
            steps += [_isolate(f"{word}|{_GPT2}"), step | {"use_regex": False}]
        elif step["type"] == "Split" and "Regex" in step["pattern"] and _keeps_matches(step):
            steps.append(step | {"pattern": {"Regex": f"{word}|{step['pattern']['Regex']}"}})
        else:
            steps.append(step)
    return Splitter("script", _sequence(steps))


def llama_cpp_splitters() -> list[Splitter]:
    return [
        Splitter(name, _sequence([*map(_isolate, steps), _BYTES_ONLY])) for name, steps in _LLAMA_CPP.items()
    ]


def learning_splitter(base: Splitter, targets: Targets, space: str) -> Splitter:
    """SentencePiece-style bases do not cut text, but their tokens stay within words, and so should ours."""
    word = f"{space}?{word_pattern(targets.scripts)}|\n"
    return Splitter(base.name, _sequence([*_steps(base.pre_tokenizer), _isolate(word)]))


def _cuts(base: Splitter, pattern: str, texts: Sequence[str]) -> bool:
    words = regex.findall(pattern, " ".join(texts))
    cuts = base.count_pieces(words) - len(words)
    return cuts > _NEGLIGIBLE_CUTS * sum(len(text.split()) for text in texts)


def _keeps_matches(split: Json) -> bool:
    return (split["behavior"], split["invert"]) in (
        ("Isolated", False),
        ("Isolated", True),
        ("Removed", True),
    )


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
