"""The base's tokenizer, and a vocabulary that grows from it."""

import json
from dataclasses import dataclass
from pathlib import Path

from tokenizers import models

from adapt.errors import AdaptError
from adapt.files import Json
from adapt.tokenizer.autoload import Autoload, imposed_spec
from adapt.tokenizer.folder import read_config, read_object
from adapt.tokenizer.text import TextTokenizer, load

Merge = tuple[str, str]


@dataclass(frozen=True)
class Base:
    folder: Path
    tokenizer: TextTokenizer
    spec: Json
    config: Json
    rebuilt_for: str | None
    """The model type, if transformers imposes that type's own splitting whatever the files say."""


def read_base(folder: Path, autoload: Autoload) -> Base:
    tokenizer = load(folder)
    spec, config = json.loads(tokenizer.backend.to_str()), read_config(folder)
    if "merges" in spec["model"]:
        # Tuples of text are hashable, and the garbage collector skips them.
        spec["model"]["merges"] = list(map(tuple, spec["model"]["merges"]))
    config |= {
        f"{role}_token": tokenizer.backend.id_to_token(index) for role, index in tokenizer.roles.items()
    }
    imposed = imposed_spec(folder, config, autoload)
    if imposed is None:
        return Base(folder, tokenizer, spec, config, rebuilt_for=None)
    # That splitting is what every user of such a model gets, so it is the one to build on.
    spec |= {part: imposed[part] for part in ("normalizer", "pre_tokenizer", "decoder")}
    if "ignore_merges" in imposed["model"]:
        spec["model"]["ignore_merges"] = imposed["model"]["ignore_merges"]
    model_type = read_object(folder / "config.json").get("model_type", "custom")
    return Base(folder, TextTokenizer.from_spec(spec), spec, config, rebuilt_for=model_type)


def require_extensible(tokenizer: TextTokenizer) -> None:
    model = tokenizer.backend.model
    if not isinstance(model, models.BPE):
        kind = f"a {type(model).__name__} tokenizer"
    elif model.continuing_subword_prefix or model.end_of_word_suffix:
        kind = "a BPE tokenizer that marks the ends of words"
    elif not (tokenizer.spelling.byte_level or model.byte_fallback):
        kind = "a BPE tokenizer without byte fallback"
    else:
        return
    raise AdaptError(
        f"The base has {kind}, and only byte-level BPE and BPE with byte fallback can be extended. Set "
        "`tokenizer.method` to bpe or unigram to train a new tokenizer, or to keep to leave it as it is."
    )


class Vocabulary:
    """The base's entries and merges, which keep their ids as others are added."""

    def __init__(self, base: Base) -> None:
        self._spec = base.spec
        self.spelling = base.tokenizer.spelling
        # Added tokens that are missing from the model's entries would be renumbered on loading.
        self.ids: dict[str, int] = base.spec["model"]["vocab"] | {
            token["content"]: token["id"] for token in base.spec["added_tokens"]
        }
        self.base_size = max(self.ids.values()) + 1
        self.new: list[str] = []
        self._first: dict[Merge, None] = {}
        self._last: dict[Merge, None] = {}

    def __contains__(self, token: str) -> bool:
        return token in self.ids

    def add(self, token: str) -> None:
        if token not in self.ids:
            self.ids[token] = self.base_size + len(self.new)
            self.new.append(token)

    def merge_first(self, left: str, right: str) -> None:
        """Add a merge that applies before any of the base's."""
        self.add(left + right)
        self._first[left, right] = None

    def merge_last(self, left: str, right: str) -> None:
        self.add(left + right)
        self._last[left, right] = None

    def halves(self, token: str) -> list[Merge]:
        """Every pair of entries that spells `token`."""
        pairs = ((token[:cut], token[cut:]) for cut in range(1, len(token)))
        return [(left, right) for left, right in pairs if left in self.ids and right in self.ids]

    def tokens(self) -> list[str]:
        """The entries by id."""
        by_id = {index: token for token, index in self.ids.items()}
        return [by_id.get(index, "") for index in range(self.base_size + len(self.new))]

    def spec(self) -> Json:
        # Of a merge that stands twice, the earlier place counts.
        merges = list(dict.fromkeys([*self._first, *self._spec["model"]["merges"], *self._last]))
        return self._spec | {"model": self._spec["model"] | {"vocab": dict(self.ids), "merges": merges}}
