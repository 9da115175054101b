"""How a vocabulary writes bytes as tokens."""

import re
from dataclasses import dataclass

from tokenizers import Tokenizer

METASPACE = "▁"
BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]

# GPT-2's alphabet: a printable byte stands for itself, and the others move up to U+0100.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_ALPHABET = {byte: 0x100 + index for index, byte in enumerate(_UNPRINTABLE)}
_FROM_ALPHABET = {letter: byte for byte, letter in _TO_ALPHABET.items()}
BYTE_ALPHABET = frozenset(chr(_TO_ALPHABET.get(byte, byte)) for byte in range(256))


@dataclass(frozen=True)
class Spelling:
    byte_level: bool
    """Each byte is one letter of a token. Otherwise tokens are text, and `<0xE0>` is a lone byte."""
    space: str = " "
    """What stands for a space, where tokens are text."""

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "Spelling":
        parts = (tokenizer.pre_tokenizer, tokenizer.decoder)
        layout = "".join(part.__getstate__().decode() for part in parts if part is not None)
        return cls(byte_level='"ByteLevel"' in layout, space=METASPACE if METASPACE in layout else " ")

    def bytes_of(self, token: str) -> bytes:
        if self.byte_level and BYTE_ALPHABET.issuperset(token):
            return token.translate(_FROM_ALPHABET).encode("latin-1")
        if BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(token[3:5])
        return token.replace(self.space, " ").encode()

    def token_of(self, data: bytes) -> str:
        """Where tokens are text, `data` must be whole characters."""
        if self.byte_level:
            return data.decode("latin-1").translate(_TO_ALPHABET)
        return data.decode().replace(" ", self.space)


def is_text(data: bytes) -> bool:
    """Whether these bytes are whole characters."""
    return data.decode(errors="ignore").encode() == data
