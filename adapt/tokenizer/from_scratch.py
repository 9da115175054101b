"""`method: bpe` and `method: unigram`: train a new tokenizer that is independent of the base.

BPE (Sennrich et al., arXiv:1508.07909) is trained with `tokenizers`. The unigram language model (Kudo,
arXiv:1804.10959) is trained with `sentencepiece` and then converted, so that both libraries give the same
ids. By default neither changes any text, and both fall back on bytes for characters that they lack.
"""

import io
import json
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, permutations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import regex
from fontTools.unicodedata import block
from sentencepiece import SentencePieceTrainer
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from adapt.console import log
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.recipe import TokenizerSettings
from adapt.tokenizer.folder import BYTE_ALPHABET, BYTE_TOKEN, BYTE_TOKENS, METASPACE, ROLES, TrainedTokenizer
from adapt.tokenizer.sample import Sample, count_characters

# Where the recipe sets a size, any pair that occurs more than once may be merged to reach it.
DEFAULT_MIN_FREQUENCY = 2

_SPACES = r"\s+(?!\S)|\s+"
_LATIN_OR_DIGIT = r"\p{Latin}0-9"
_OF_NO_SCRIPT = r"[[\p{Common}\p{Inherited}]&&[^\s0-9]]"
_OF_ANOTHER_SCRIPT = rf"[^\s\p{{Common}}\p{{Inherited}}{_LATIN_OR_DIGIT}]"
# BPE's pre-tokenizers. Each keeps a space, as itself, with the word after it, so decoding only joins tokens.
_BPE_PATTERNS = {
    # Llama 3's, with marks and joiners kept in words.
    "byte_level": r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}][\p{L}\p{M}\x{200C}\x{200D}]*|\p{N}{1,3}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|{_SPACES}",
    "whitespace": rf" ?\S+|{_SPACES}",
    "script": rf" ?{_OF_NO_SCRIPT}*[{_LATIN_OR_DIGIT}][{_LATIN_OR_DIGIT}{_OF_NO_SCRIPT}]*"
    rf"| ?[{_OF_ANOTHER_SCRIPT}{_OF_NO_SCRIPT}]+|{_SPACES}",
}

NORMAL_PIECE = ModelProto.SentencePiece.NORMAL  # Neither a special token nor a byte.
_DEFAULT_MAX_PIECE_LENGTH = 16  # SentencePiece's default.
# Scores are rounded to 1/64, so that their sums are exact. Otherwise the two libraries round differently,
# and break ties between segmentations differently.
_SCORE_STEPS = 64
# `tokenizers` would find the piece "<s>" or "<0x41>" in a text, unless spelling it out scores better.
_NEVER_CHOSEN = -1e6

# SentencePiece's NMT rules: control characters are removed, and separators become spaces.
_NMT_REMOVED = "".join(map(chr, [*range(0x01, 0x09), 0x0B, *range(0x0E, 0x20), 0x7F, 0x8F, 0x9F]))
_NMT_SPACES = "\t\n\f\r\u1680\u200b\u200c\u200e\u200f\u2028\u2029\u2581\ufeff\ufffd"


def train_bpe(settings: TokenizerSettings, sample: Sample) -> TrainedTokenizer:
    pre_tokenizer = settings.pre_tokenizer or "byte_level"
    min_frequency = settings.min_frequency or DEFAULT_MIN_FREQUENCY
    log.info(
        "Training a BPE of %s tokens with the %s pre-tokenizer.", f"{settings.vocab_size:,}", pre_tokenizer
    )

    # The text is normalised first, since the alphabet is chosen from the characters that are left.
    passages = sample.passages
    if steps := _character_normalizers(settings.normalizer):
        passages = list(map(normalizers.Sequence(steps).normalize_str, passages))

    split = pre_tokenizers.Split(Regex(_BPE_PATTERNS[pre_tokenizer]), "isolated")
    if settings.byte_level:
        tokenizer = Tokenizer(models.BPE(fuse_unk=True))
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, as_bytes])
        tokenizer.decoder = decoders.ByteLevel()
        reserved = settings.special_texts
        alphabet = sorted(BYTE_ALPHABET)
        rare = ""
    else:
        unknown = settings.roles.get("unk")
        model = models.BPE(unk_token=unknown, fuse_unk=True, byte_fallback=settings.byte_fallback)
        tokenizer = Tokenizer(model)
        tokenizer.pre_tokenizer = split
        tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
        reserved = settings.special_texts + (BYTE_TOKENS if settings.byte_fallback else [])
        alphabet, rare = _choose_alphabet(count_characters(passages), settings.character_coverage)
    if len(reserved) + len(alphabet) > settings.vocab_size:
        raise _too_small(settings.vocab_size, len(reserved) + len(alphabet))

    trainer = trainers.BpeTrainer(
        vocab_size=settings.vocab_size,
        min_frequency=min_frequency,
        special_tokens=reserved,
        initial_alphabet=alphabet,
        # The library's bound is exclusive.
        max_token_length=settings.max_piece_length + 1 if settings.max_piece_length else None,
        show_progress=False,
    )
    tokenizer.train_from_iterator(_without_reserved(passages, settings, rare), trainer)

    # Training also made the byte tokens special, which would hide them from decoding.
    tokenizer = Tokenizer.from_str(json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []}))
    if steps := _text_normalizers(settings.normalizer):
        tokenizer.normalizer = normalizers.Sequence(steps)
    _add_special_tokens(tokenizer, settings)

    choices = {
        "pre_tokenizer": pre_tokenizer,
        "normalizer": settings.normalizer,
        "min_frequency": min_frequency,
    }
    warnings = _size_warnings(tokenizer.get_vocab_size(), settings)
    return TrainedTokenizer(json.loads(tokenizer.to_str()), choices, warnings)


def _choose_alphabet(counts: Counter[str], coverage: float) -> tuple[list[str], str]:
    """Return the most frequent characters that make up this share of the text, and then the rest."""
    alphabet = []
    rare = []
    uncovered = coverage * counts.total()
    for character, count in counts.most_common():
        if uncovered > 0:
            alphabet.append(character)
            uncovered -= count
        else:
            rare.append(character)
    return alphabet, "".join(rare)


def train_unigram(settings: TokenizerSettings, sample: Sample) -> TrainedTokenizer:
    pre_tokenizer = settings.pre_tokenizer or "script"
    log.info(
        "Training a unigram model of %s tokens with the %s pre-tokenizer.",
        f"{settings.vocab_size:,}",
        pre_tokenizer,
    )
    with TemporaryDirectory() as folder:
        model = train_sentencepiece(
            # The trainer puts a space before each passage.
            (passage.removeprefix(" ") for passage in _without_reserved(sample.passages, settings)),
            model_type="unigram",
            vocab_size=settings.vocab_size,
            character_coverage=settings.character_coverage,
            byte_fallback=settings.byte_fallback,
            max_sentencepiece_length=settings.max_piece_length or _DEFAULT_MAX_PIECE_LENGTH,
            split_by_unicode_script=pre_tokenizer == "script",
            split_by_number=pre_tokenizer == "script",
            **_special_token_options(settings),
            **_normalizer_options(settings.normalizer, sample, Path(folder, "rules.tsv")),
        )
    # The rules are compiled into the model, and their temporary path would make each run's file differ.
    model.normalizer_spec.ClearField("normalization_rule_tsv")
    for piece in model.pieces:
        piece.score = round(piece.score * _SCORE_STEPS) / _SCORE_STEPS

    tokenizer = _convert_unigram(model, settings)
    _add_special_tokens(tokenizer, settings)
    return TrainedTokenizer(
        spec=json.loads(tokenizer.to_str()),
        choices={"pre_tokenizer": pre_tokenizer, "normalizer": settings.normalizer},
        warnings=_size_warnings(len(model.pieces), settings),
        sentencepiece=model.SerializeToString(),
    )


def train_sentencepiece(passages: Iterable[str], **options: Any) -> ModelProto:
    """Train with defaults that change no text, and that let a small corpus stop short of `vocab_size`."""
    defaults: Json = {
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "hard_vocab_limit": False,
        # A normaliser can lengthen a passage, and the trainer skips one that is longer than this.
        "max_sentence_length": 1 << 17,
        "minloglevel": 2,
    }
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(sentence_iterator=iter(passages), model_writer=model, **defaults | options)
    except RuntimeError as error:
        # Only the message tells the library's errors apart.
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise _too_small(options["vocab_size"], int(needed[1])) from error
        if "insert_id(" in str(error):
            raise AdaptError(
                f"A vocabulary of {options['vocab_size']:,} is too small even for the special tokens. "
                "Increase the vocabulary size."
            ) from error
        raise
    return ModelProto.FromString(model.getvalue())


def _special_token_options(settings: TokenizerSettings) -> Json:
    texts, roles = settings.special_texts, settings.roles
    options: Json = {f"{role}_id": texts.index(roles[role]) if role in roles else -1 for role in ROLES}
    options |= {f"{role}_piece": token for role, token in roles.items()}
    # With a piece for each of their characters, the names of these tokens can always be encoded as plain
    # text.
    names = texts + (BYTE_TOKENS if settings.byte_fallback else [])
    options["required_chars"] = "".join(sorted(set("".join(names))))
    # These take the lowest ids that are free.
    options["control_symbols"] = [text for text in texts if text not in roles.values()]
    return options


def _normalizer_options(normalizer: str, sample: Sample, rules_path: Path) -> Json:
    """Write out what the normaliser of `tokenizers` does, as rules for SentencePiece.

    SentencePiece's own rules never reorder marks, and `tokenizers` misapplies them to a letter with a mark.
    """
    if normalizer == "none":
        return {}

    def code_points(text: str) -> str:
        return " ".join(f"{ord(character):X}" for character in text)

    normalize = normalizers.Sequence(_character_normalizers(normalizer)).normalize_str
    with rules_path.open("w", encoding="ascii") as rules:
        for source in sorted(_rule_sources(sample)):
            if (target := normalize(source)) != source:
                rules.write(f"{code_points(source)}\t{code_points(target)}\n")
    return {"normalization_rule_tsv": str(rules_path), "remove_extra_whitespaces": normalizer == "nmt_nfkc"}


def _rule_sources(sample: Sample) -> set[str]:
    """Collect the strings that a normaliser may change. They are unlimited, so take only likely ones."""
    everything = "".join(map(chr, range(sys.maxunicode)))
    # Single characters, both composed and decomposed.
    decomposable = [each for each in everything if not unicodedata.is_normalized("NFKD", each)]
    sources = {*_NMT_REMOVED, *_NMT_SPACES, *decomposable}
    sources.update(unicodedata.normalize("NFD", each) for each in decomposable)
    # Any two marks of one Unicode block, which may be out of order.
    for _, marks in groupby(filter(unicodedata.combining, everything), key=block):
        sources.update(map("".join, permutations(marks, 2)))
    # Longer clusters, as far as the sample has them.
    for word in sample.words:
        if not unicodedata.is_normalized("NFKC", word):
            sources.update(regex.findall(r"\X", word))
    return sources


def _convert_unigram(model: ModelProto, settings: TokenizerSettings) -> Tokenizer:
    pieces = [
        (each.piece, each.score if each.type == NORMAL_PIECE else _NEVER_CHOSEN) for each in model.pieces
    ]
    tokenizer = Tokenizer(models.Unigram(pieces, model.trainer_spec.unk_id, settings.byte_fallback))
    mark_spaces = [normalizers.Prepend(METASPACE), normalizers.Replace(" ", METASPACE)]
    tokenizer.normalizer = normalizers.Sequence(_text_normalizers(settings.normalizer) + mark_spaces)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(METASPACE, "merged_with_next")
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace(METASPACE, " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    return tokenizer


# What the two methods share


def _character_normalizers(name: str) -> list[normalizers.Normalizer]:
    """List the steps of a normaliser that act on characters, wherever they are in a text."""
    if name == "nmt_nfkc":
        return [
            normalizers.Replace(Regex(f"[{_NMT_REMOVED}]"), ""),
            normalizers.Replace(Regex(f"[{_NMT_SPACES}]"), " "),
            normalizers.NFKC(),
        ]
    return [normalizers.NFC()] if name == "nfc" else []


def _text_normalizers(name: str) -> list[normalizers.Normalizer]:
    """List all the steps of a normaliser, with the one that drops leading, trailing and repeated spaces."""
    steps = _character_normalizers(name)
    if name == "nmt_nfkc":
        steps.append(normalizers.Replace(Regex(r"\A +| +\z|(?<= ) +"), ""))
    return steps


def _without_reserved(passages: Iterable[str], settings: TokenizerSettings, rare: str = "") -> Iterator[str]:
    """Cut out `rare` characters and the names of special and byte tokens, so that they are not learned."""
    reserved = [*map(re.escape, settings.special_texts), BYTE_TOKEN.pattern]
    if rare:
        reserved.append(f"[{re.escape(rare)}]")
    pattern = re.compile("|".join(reserved))
    return (part for passage in passages for part in pattern.split(passage) if part)


def _add_special_tokens(tokenizer: Tokenizer, settings: TokenizerSettings) -> None:
    """Mark the model's first entries as the special tokens, and put the template's around each text."""
    tokenizer.add_special_tokens([AddedToken(text, normalized=False) for text in settings.special_texts])
    used = {role: token for role, token in settings.roles.items() if role in settings.template.split("_")}
    if not used:
        return
    # Roles stand in for the tokens, which may hold characters that mean something in a template.
    first_text = [part for part in ("bos", "$A", "eos") if part in used or part == "$A"]
    second_text = [f"{part}:1".replace("$A", "$B") for part in first_text]
    tokenizer.post_processor = processors.TemplateProcessing(
        single=first_text,
        pair=first_text + second_text,
        special_tokens=[
            {"id": role, "ids": [tokenizer.token_to_id(token)], "tokens": [token]}
            for role, token in used.items()
        ],
    )


def _size_warnings(size: int, settings: TokenizerSettings) -> list[str]:
    if size >= settings.vocab_size:
        return []
    return [
        f"The text gives only {size:,} of the {settings.vocab_size:,} entries. Add more text to get more."
    ]


def _too_small(vocab_size: int, needed: int) -> AdaptError:
    return AdaptError(
        f"A vocabulary of {vocab_size:,} is too small: special tokens, bytes and characters alone take "
        f"{needed:,} entries. Increase the vocabulary size."
    )
