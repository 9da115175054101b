"""Training and reading SentencePiece models."""

import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from adapt.errors import AdaptError
from adapt.files import Json
from adapt.tokenizer.spelling import METASPACE, Spelling

NORMAL = ModelProto.SentencePiece.NORMAL


def train_sentencepiece(passages: Iterable[str], **options: Any) -> ModelProto:
    """Train with defaults that change no text, and that let a small corpus stop short of `vocab_size`."""
    defaults: Json = {
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "hard_vocab_limit": False,
        # A normaliser can lengthen a passage.
        "max_sentence_length": 1 << 17,
        "minloglevel": 2,
    }
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(sentence_iterator=iter(passages), model_writer=model, **defaults | options)
    except RuntimeError as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise too_small(options["vocab_size"], int(needed[1])) from error
        if "insert_id(" in str(error):
            raise AdaptError(
                f"A vocabulary of {options['vocab_size']:,} is too small even for the special tokens. "
                "Ask for a larger one."
            ) from error
        raise
    return ModelProto.FromString(model.getvalue())


def too_small(vocab_size: int, needed: int) -> AdaptError:
    return AdaptError(
        f"A vocabulary of {vocab_size:,} is too small: special tokens, bytes and characters alone take "
        f"{needed:,} entries. Ask for a larger one."
    )


@dataclass(frozen=True)
class SentencePieceTokenizer:
    """A `.model` file, measured through its own library."""

    processor: SentencePieceProcessor

    @classmethod
    def read(cls, path: Path) -> "SentencePieceTokenizer":
        try:
            return cls(SentencePieceProcessor(model_file=str(path)))
        except (OSError, RuntimeError) as error:
            raise AdaptError(
                f"{path} is not a SentencePiece model. Llama 3's file of that name is in tiktoken's format: "
                "give the tokenizer.json beside it."
            ) from error

    @property
    def size(self) -> int:
        return len(self.processor)

    @property
    def unknown_id(self) -> int:
        return self.processor.unk_id()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self.processor.encode(list(texts))

    def decode(self, rows: Sequence[Sequence[int]]) -> list[str]:
        return [self.processor.decode(list(row)) for row in rows]

    def normalize(self, text: str) -> str:
        return self.processor.decode_pieces([self.processor.normalize(text)]).replace(METASPACE, " ")

    def bytes_of(self, token_id: int) -> bytes:
        return Spelling(byte_level=False, space=METASPACE).bytes_of(self.processor.id_to_piece(token_id))
