"""A tokenizer in llama.cpp's terms: the name of a built-in splitter, or a SentencePiece model."""

import json
from collections.abc import Sequence

from tokenizers import Regex, pre_tokenizers

from adapt.files import Json
from adapt.tokenizer import TextTokenizer
from adapt.tokenizer.autoload import PROBES
from adapt.tokenizer.spelling import BYTE_TOKEN
from adapt.tokenizer.splitting import llama_cpp_splitters

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD, _UPPER, _LOWER = (
    r"[^\r\n\p{L}\p{N}]?",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
)
_CASED_WORD = rf"{_LEAD}(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)|\s+"
# The splitters of the common bases, under llama.cpp's names.
_OF_BASES = {
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    "llama-bpe": [rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}"],
    "qwen2": [rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}|{_SIGNS}[\r\n]*|{_SPACES}"],
    "tekken": [rf"{_CASED_WORD}|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}"],
    "gpt-4o": [rf"{_CASED_WORD}{_SUFFIX}?|\p{{N}}{{1,3}}|{_SIGNS}[\r\n/]*|{_SPACES}"],
}
# What tells them apart, whatever the script of the target text.
_TELLING = (*PROBES, "camelCase WE'LL", "a.\n/b", "ಮಳೆಗಾಲ", "x 1 22", "end.\n\n", "東京a")


def splitter_name(tokenizer: TextTokenizer, texts: Sequence[str]) -> str:
    """The built-in splitter that cuts the most texts as this byte-level tokenizer does."""
    texts = [*_TELLING, *texts]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    built_in = {
        name: pre_tokenizers.Sequence(
            [*(pre_tokenizers.Split(Regex(step), "isolated") for step in steps), as_bytes]
        )
        for name, steps in _OF_BASES.items()
    }
    for splitter in llama_cpp_splitters():
        empty = {"model": {"type": "BPE", "vocab": {}, "merges": []}, "pre_tokenizer": splitter.pre_tokenizer}
        built_in[splitter.name] = TextTokenizer.from_spec(empty).backend.pre_tokenizer
    ours = {text: tokenizer.backend.pre_tokenizer.pre_tokenize_str(text) for text in texts}
    return max(
        built_in, key=lambda name: sum(built_in[name].pre_tokenize_str(text) == ours[text] for text in ours)
    )


def as_sentencepiece(tokenizer: TextTokenizer) -> bytes:
    """A `.model` file, without which the converter loses the order of a SentencePiece-style BPE's merges."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore[attr-defined]

    spec: Json = json.loads(tokenizer.backend.to_str())["model"]
    merges = spec.get("merges", [])
    ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(merges)))}
    kinds = ModelProto.SentencePiece

    def kind(index: int, token: str) -> int:
        if index == tokenizer.unknown_id:
            return kinds.UNKNOWN
        if index in tokenizer.added:
            return kinds.CONTROL if tokenizer.added[index].special else kinds.USER_DEFINED
        return kinds.BYTE if BYTE_TOKEN.fullmatch(token) else kinds.NORMAL

    model = ModelProto(
        trainer_spec=TrainerSpec(model_type=TrainerSpec.BPE, byte_fallback=spec["byte_fallback"])
    )
    for token, index in sorted(tokenizer.ids.items(), key=lambda entry: entry[1]):
        model.pieces.add(piece=token, score=-ranks.get(token, len(merges)), type=kind(index, token))
    return model.SerializeToString()
