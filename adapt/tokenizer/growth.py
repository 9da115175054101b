"""What a text would cost if the vocabulary had stopped growing earlier."""

from collections.abc import Sequence
from pathlib import Path

from adapt.files import Json, read_json
from adapt.tokenizer.folder import spec_path
from adapt.tokenizer.measuring import total_words
from adapt.tokenizer.text import TextTokenizer

# Of the new tokens. Most of the gain comes early, so the points lie closer there.
_SHARES = (0, 1 / 64, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


def growth_curve(folder: Path, summary: Json, texts: Sequence[str]) -> list[tuple[int, float]]:
    """Sizes with their tokens per word. Ids follow the order of learning, so a cut by id undoes it."""
    new, words = summary["new_tokens"], total_words(texts)
    if not (new and words):
        return []
    spec, curve = read_json(spec_path(folder)), {}
    for share in _SHARES:
        smaller = TextTokenizer.from_spec(_cut(spec, summary["vocab_size"] - round(new * (1 - share))))
        curve[smaller.backend.get_vocab_size()] = sum(map(len, smaller.encode(texts))) / words
    return sorted(curve.items())


def _cut(spec: Json, size: int) -> Json:
    def stays(token: str, index: int) -> bool:
        """The alphabet, the bytes and the special tokens always do: without them, text would be dropped."""
        return index < size or len(token) == 1 or token.startswith("<0x") or token in special

    model, special = spec["model"], {token["content"] for token in spec["added_tokens"] if token["special"]}
    kept: Json
    if model["type"] == "Unigram":
        kept = {"vocab": [entry for index, entry in enumerate(model["vocab"]) if stays(entry[0], index)]}
    else:
        vocab = {token: index for token, index in model["vocab"].items() if stays(token, index)}
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
        merges = [[left, right] for left, right in pairs if {left, right, left + right} <= vocab.keys()]
        kept = {"vocab": vocab, "merges": merges}
    added = [token for token in spec["added_tokens"] if token["special"] or token["id"] < size]
    return spec | {"model": model | kept, "added_tokens": added}
