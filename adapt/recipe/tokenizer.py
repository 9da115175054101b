"""The recipe's `tokenizer` section, and which of its keys each method takes."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from adapt.recipe.values import (
    MAX_VOCAB_SIZE,
    Count,
    Inapplicable,
    Scripts,
    Section,
    Size,
    as_list,
    at_most,
    typed,
)

Method = Literal["auto", "extend", "add_tokens", "bpe", "unigram", "keep"]
Entries = Annotated[Count, at_most(MAX_VOCAB_SIZE)]

_FROM_SCRATCH_KEYS = {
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
_EXTEND_KEYS = {"new_tokens", "min_frequency", "splitter", "scripts", "sample_size", "prune"}
_TOKENIZER_KEYS: dict[Method, set[str]] = {
    "auto": _EXTEND_KEYS,
    "extend": _EXTEND_KEYS,
    "add_tokens": {"vocab_size", "character_coverage", "scripts", "sample_size", "prune"},
    "bpe": _FROM_SCRATCH_KEYS | {"min_frequency"},
    "unigram": _FROM_SCRATCH_KEYS,
    "keep": {"prune"},
}
_SPECIAL_ROLES = ("pad", "unk", "bos", "eos")


def _special_token(entry: Any) -> Any:
    if isinstance(entry, dict) and len(entry) == 1 and next(iter(entry)) in _SPECIAL_ROLES:
        [(role, token)] = entry.items()
    else:
        role, token = None, entry
    if not isinstance(token, str) or len(token) < 2 or token.split() != [token]:
        raise ValueError(
            f'expected a token without spaces, in quotes as in "[SEP]", or with its role as in eos: "[EOS]", '
            f"not {entry!r}. The roles are {', '.join(_SPECIAL_ROLES)}"
        )
    return {role: str(token)} if role else str(token)


SpecialToken = Annotated[str | dict[str, str], BeforeValidator(_special_token)]


def _switch_or_share(value: Any) -> Any:
    value = typed(value)
    if not (isinstance(value, bool) or (isinstance(value, float) and 0 < value < 1)):
        raise ValueError(f"expected true, false, or a share of the base's tokens such as 0.5, not {value!r}")
    return value


class TokenizerSettings(Section):
    method: Method = "auto"
    """`auto` extends the base's tokenizer only as far as the base keeps what it knows of the language."""
    new_tokens: Entries | None = None
    """How many tokens to add. By default, all that occur often enough in the text to be learned."""
    splitter: Literal["script", "base", "llama.cpp"] = "script"
    """The pre-tokenizer: how text is cut into words before merging."""
    scripts: Scripts = ()
    """The scripts that get new tokens. By default they are read from the corpus."""
    vocab_size: Entries = 32_000
    min_frequency: Count | None = None
    """The fewest occurrences for which a merge is made."""
    character_coverage: Annotated[float, Field(ge=0.98, le=1)] = 0.9999
    """The share of the text whose characters get entries of their own."""
    normalizer: Literal["none", "nfc", "nmt_nfkc"] = "none"
    pre_tokenizer: Literal["byte_level", "whitespace", "script"] | None = None
    """By default `byte_level` for bpe and `script` for unigram."""
    byte_fallback: bool = True
    max_piece_length: Annotated[Count, Field(ge=2, le=512)] | None = None
    """The maximum length of a token, in characters. With `byte_level` it is in bytes."""
    special_tokens: Annotated[tuple[SpecialToken, ...], BeforeValidator(as_list)] = (
        {"pad": "<pad>"},
        {"unk": "<unk>"},
        {"bos": "<s>"},
        {"eos": "</s>"},
    )
    """The special tokens in the order of their ids, from 0."""
    template: Literal["none", "bos", "eos", "bos_eos"] = "bos"
    """The special tokens that encoding puts around a text."""
    # The upper limit keeps the libraries' 32-bit counts from overflowing.
    sample_size: Annotated[Size, Field(ge=10_000, le=2 * 10**9)] = 100_000_000
    """A larger corpus is sampled down to this."""
    prune: Annotated[bool | float, BeforeValidator(_switch_or_share)] = False
    """Drop unused tokens of the base from the trained model: as many as is safe, or up to this share."""

    @model_validator(mode="after")
    def _check_keys_for_method(self) -> Self:
        if self.method == "unigram" and self.pre_tokenizer == "byte_level":
            raise ValueError("`unigram` works on characters: set `pre_tokenizer` to whitespace or script")
        for key in sorted(self.model_fields_set - self._keys):
            methods = ", ".join(method for method, keys in _TOKENIZER_KEYS.items() if key in keys)
            reason = f"`method: {self.method}` (only to {methods})"
            if key in _TOKENIZER_KEYS[self.method]:
                reason = "`pre_tokenizer: byte_level`, which can encode every character"
            raise Inapplicable(f"`{key}` does not apply to {reason}. Remove it, or pass tokenizer.{key}=null")
        return self

    @model_validator(mode="after")
    def _special_tokens_suffice(self) -> Self:
        with_role = [entry for entry in self.special_tokens if isinstance(entry, dict)]
        if len(set(self.special_texts)) < len(self.special_tokens) or len(self.roles) < len(with_role):
            raise ValueError("`special_tokens` names a token or a role twice: remove one")
        for role in ("bos", "eos"):
            if role in self.template and role not in self.roles:
                raise ValueError(
                    f"`template` needs `{role}` in `special_tokens`. Add it, or choose another template"
                )
        if "unk" not in self.roles and (self.method == "unigram" or not self.byte_fallback):
            raise ValueError('`special_tokens` needs a token for unknown text here. Add unk: "<unk>"')
        return self

    @model_serializer(mode="wrap")
    def _only_keys_that_apply(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if key in self._keys}

    def fingerprint(self, name: str, **options: Any) -> dict[str, Any]:
        """Leave out `method: extend` like the default, because stored runs' fingerprints do not name it."""
        keys = super().fingerprint(name, **options)
        return {key: value for key, value in keys.items() if (key, value) != (f"{name}.method", "extend")}

    @property
    def _keys(self) -> set[str]:
        keys = {"method", *_TOKENIZER_KEYS[self.method]}
        return keys - {"character_coverage", "byte_fallback"} if self.byte_level else keys

    @property
    def is_open(self) -> bool:
        """Whether the run chooses how many tokens to add."""
        return self.method == "auto" and self.new_tokens is None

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
