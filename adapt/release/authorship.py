"""Telling a model card that adapt generated from one that a user wrote or edited, which must be kept.

A generated card ends in a comment with the digest of its text. That travels with the card, so any machine
can tell whether the one on the Hub has been edited.
"""

from pathlib import Path

import xxhash

from adapt.files import file_digest, write_text

CARD = "README.md"
# The digest of the card as it was written into this folder. Not every stored run's card has the comment.
_DIGEST_FILE = ".card"


def save_card(folder: Path, text: str) -> None:
    # Removed first, or a crash between the two writes would make the new card look edited.
    (folder / _DIGEST_FILE).unlink(missing_ok=True)
    text = text.rstrip()
    write_text(folder / CARD, f"{text}\n\n{_signature(text)}\n")
    write_text(folder / _DIGEST_FILE, file_digest(folder / CARD))


def has_own_card(folder: Path) -> bool:
    """Return whether the folder has a card that the user wrote or edited."""
    card, digest = folder / CARD, folder / _DIGEST_FILE
    if not card.exists() or is_generated(card):
        return False
    return not (digest.exists() and digest.read_text() == file_digest(card))


def card_files(folder: Path) -> set[Path]:
    """Return the files that `save_card` wrote, unless the card is the user's own."""
    return set() if has_own_card(folder) else {folder / CARD, folder / _DIGEST_FILE}


def is_generated(card: Path) -> bool:
    text, _, last_line = card.read_text("utf-8", "replace").rstrip().rpartition("\n\n")
    return last_line == _signature(text)


def _signature(text: str) -> str:
    digest = xxhash.xxh3_64_hexdigest(text.encode())
    return f"<!-- Written by adapt, which keeps this card once it is edited. Digest: {digest} -->"
