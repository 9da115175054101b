"""Where UTF-8 text may be cut: after a line if possible, else between words, else between graphemes."""

import regex

_GRAPHEME = regex.compile(r"\X")
_GRAPHEME_CONTEXT = 200
_LONG_WORD = 100


def boundary(text: bytes, position: int, reach: int) -> int:
    """The best place to cut at `position` or up to `reach` bytes before it."""
    if position >= len(text):
        return len(text)
    for separator in (b"\n", b" "):
        if (found := text.rfind(separator, max(position - reach, 0), position + 1)) >= 0:
            return found
    start = max(position - _GRAPHEME_CONTEXT, 0)
    while _continues_character(text[start]):
        start -= 1
    cut = start
    # The window runs past `position`, to show whether the grapheme there goes on.
    for grapheme in _GRAPHEME.findall(text[start : position + 4].decode(errors="ignore")):
        if cut + len(grapheme.encode()) > position:
            break
        cut += len(grapheme.encode())
    return cut


def clip(text: bytes, size: int) -> bytes:
    """The start of `text`, in at most `size` bytes."""
    return text[: boundary(text, size, reach=max(size // 4, _LONG_WORD))].rstrip()


def _continues_character(byte: int) -> bool:
    return byte & 0xC0 == 0x80
