"""How the base spells each token of a result, from which new embedding rows are made."""

import re
from pathlib import Path

from adapt.tokenizer.spelling import BYTE_TOKENS, is_text
from adapt.tokenizer.text import TextTokenizer, load

# Python decodes a stray byte to one of these under `surrogateescape`.
_TEXT_OR_STRAY_BYTE = re.compile("[^\udc80-\udcff]+|.")


def base_pieces(base: Path, result: Path) -> list[list[int]]:
    """For each id of the result, the base's ids that spell it: one if it has the token, none if it cannot."""
    old, new = load(base), load(result)
    same_spelling = old.spelling == new.spelling
    by_role = _ids_by_role(old, new)

    def pieces(index: int) -> list[int]:
        token = new.backend.id_to_token(index)
        special = index in new.added and new.added[index].special
        if token is None:
            return []
        if old.ids.get(token) == index and (special or same_spelling):
            return [index]
        if index in by_role:
            return [by_role[index]]
        if special:
            return [old.ids[token]] if token in old.ids else []
        return _segment(old, new.bytes_of(index))

    return [pieces(index) for index in range(new.size)]


def _ids_by_role(old: TextTokenizer, new: TextTokenizer) -> dict[int, int]:
    """From the new special tokens to the old. A base without BOS starts its documents with EOS."""
    roles = {"bos": old.roles["eos"]} | old.roles if "eos" in old.roles else old.roles
    return {index: roles[role] for role, index in new.roles.items() if role in roles}


def _segment(base: TextTokenizer, data: bytes) -> list[int]:
    ids, spelling, model = base.ids, base.spelling, base.backend.model
    if spelling.byte_level:
        token = spelling.token_of(data)
        if token in ids and ids[token] not in base.added:
            return [ids[token]]
        if is_text(data):
            # Through the base's splitting too: these are the pieces that the model has seen.
            return base.backend.encode(data.decode(), add_special_tokens=False).ids
        return [piece.id for piece in model.tokenize(token)]
    # The model alone, since the whole tokenizer would put a space before a piece from inside a word.
    pieces: list[int | None] = []
    for part in _TEXT_OR_STRAY_BYTE.findall(data.decode(errors="surrogateescape")):
        raw = part.encode(errors="surrogateescape")
        if not is_text(raw):
            pieces.append(ids.get(BYTE_TOKENS[raw[0]]))
        elif (token := spelling.token_of(raw)) in ids and ids[token] not in base.added:
            pieces.append(ids[token])
        else:
            pieces += [piece.id for piece in model.tokenize(token)]
    return [piece for piece in pieces if piece is not None and piece != base.unknown_id]
