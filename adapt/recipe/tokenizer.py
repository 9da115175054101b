"""The recipe's `tokenizer` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from adapt.recipe.values import Count, Scripts, Section, Size, as_list

Method = Literal["extend", "add_tokens", "bpe", "unigram", "keep"]

# Without `new_tokens`, `extend` takes the merges that occur this often, up to this many.
DEFAULT_OCCURRENCES = 20
DEFAULT_MOST_NEW_TOKENS = 32_000
# With a size given, it takes any merge that occurs more than once.
DEFAULT_MIN_FREQUENCY = 2

_FROM_SCRATCH = {
    "vocab_size",
    "character_coverage",
    "normalizer",
    "pre_tokenizer",
    "byte_fallback",
    "max_piece_length",
    "special_tokens",
    "template",
    "sample_size",
}
_KEYS: dict[Method, set[str]] = {
    "extend": {"new_tokens", "min_frequency", "splitter", "scripts", "sample_size"},
    "add_tokens": {"vocab_size", "character_coverage", "scripts", "sample_size"},
    "bpe": _FROM_SCRATCH | {"min_frequency"},
    "unigram": _FROM_SCRATCH,
    "keep": set(),
}
_ROLES = ("pad", "unk", "bos", "eos")


def _special_token(entry: Any) -> Any:
    if isinstance(entry, dict) and len(entry) == 1 and next(iter(entry)) in _ROLES:
        [(role, token)] = entry.items()
    else:
        role, token = None, entry
    if not isinstance(token, str) or len(token) < 2 or token.split() != [token]:
        raise ValueError(
            f'expected a token without spaces, in quotes as in "[SEP]", or with its role as in eos: "[EOS]", '
            f"not {entry!r}. The roles are {', '.join(_ROLES)}"
        )
    return {role: str(token)} if role else str(token)


SpecialToken = Annotated[str | dict[str, str], BeforeValidator(_special_token)]


class TokenizerSettings(Section):
    method: Method = "extend"
    new_tokens: Count | None = None
    """Entries to add. By default, as many as the text shows often enough to be learnt."""
    splitter: Literal["script", "base", "llama.cpp"] = "script"
    """How text is cut into words before merging."""
    scripts: Scripts = ()
    """The scripts that get new tokens. By default they are read from the corpus."""
    vocab_size: Count = 32_000
    min_frequency: Count | None = None
    """The fewest occurrences for which a merge is made."""
    character_coverage: Annotated[float, Field(ge=0.98, le=1)] = 0.9999
    """The share of the text whose characters get entries of their own."""
    normalizer: Literal["none", "nfc", "nmt_nfkc"] = "none"
    pre_tokenizer: Literal["byte_level", "whitespace", "script"] | None = None
    """By default `byte_level` for bpe and `script` for unigram."""
    byte_fallback: bool = True
    max_piece_length: Annotated[Count, Field(ge=2, le=512)] | None = None
    """In characters; under `byte_level`, in bytes."""
    special_tokens: Annotated[tuple[SpecialToken, ...], BeforeValidator(as_list)] = (
        {"pad": "<pad>"},
        {"unk": "<unk>"},
        {"bos": "<s>"},
        {"eos": "</s>"},
    )
    """In the order of their ids, from 0."""
    template: Literal["none", "bos", "eos", "bos_eos"] = "bos"
    """The special tokens that encoding puts around a text."""
    # The ceiling keeps the libraries' 32-bit counts from overflowing.
    sample_size: Annotated[Size, Field(ge=10_000, le=2 * 10**9)] = 100_000_000
    """A larger corpus is sampled down to this."""

    @model_validator(mode="after")
    def _keys_suit_the_method(self) -> Self:
        if self.method == "unigram" and self.pre_tokenizer == "byte_level":
            raise ValueError("`unigram` works on characters: set `pre_tokenizer` to whitespace or script")
        for key in sorted(self.model_fields_set - self._keys):
            methods = ", ".join(method for method, keys in _KEYS.items() if key in keys)
            reason = f"`method: {self.method}` (only to {methods})"
            if key in _KEYS[self.method]:
                reason = "`pre_tokenizer: byte_level`, which spells every character"
            raise ValueError(f"`{key}` does not apply to {reason}. Remove it, or pass tokenizer.{key}=null")
        return self

    @model_validator(mode="after")
    def _special_tokens_suffice(self) -> Self:
        with_role = [entry for entry in self.special_tokens if isinstance(entry, dict)]
        if len(set(self.special_texts)) < len(self.special_tokens) or len(self.roles) < len(with_role):
            raise ValueError("`special_tokens` names a token or a role twice")
        for role in ("bos", "eos"):
            if role in self.template and role not in self.roles:
                raise ValueError(f"`template` needs `{role}` in `special_tokens`. Add it, or set another")
        if "unk" not in self.roles and (self.method == "unigram" or not self.byte_fallback):
            raise ValueError('`special_tokens` needs a token for unknown text here. Add unk: "<unk>"')
        return self

    @model_serializer(mode="wrap")
    def _only_keys_that_apply(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if key in self._keys}

    @property
    def _keys(self) -> set[str]:
        keys = {"method", *_KEYS[self.method]}
        return keys - {"character_coverage", "byte_fallback"} if self.byte_level else keys

    @property
    def needs_base(self) -> bool:
        return self.method not in ("bpe", "unigram")

    @property
    def byte_level(self) -> bool:
        return self.method == "bpe" and self.pre_tokenizer in (None, "byte_level")

    @property
    def special_texts(self) -> list[str]:
        return [
            entry if isinstance(entry, str) else next(iter(entry.values())) for entry in self.special_tokens
        ]

    @property
    def roles(self) -> dict[str, str]:
        """The special tokens that have a role, as in `{"eos": "</s>"}`."""
        entries = (entry for entry in self.special_tokens if isinstance(entry, dict))
        return {role: token for entry in entries for role, token in entry.items()}
