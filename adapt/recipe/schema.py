"""Every key of a recipe, section by section, with its type and default. `Recipe` at the end holds them all.

A field's docstring is what editors show for the key. Defaults that depend on the corpus or the model are
None here, and are derived by the step that uses them.
"""

import codecs
import itertools
import math
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from adapt import registry
from adapt.recipe.languages import script_name, script_of
from adapt.recipe.values import (
    MOST_ENTRIES,
    MOST_TOKENS,
    Count,
    Inapplicable,
    LocalPath,
    Positive,
    Scripts,
    Section,
    Size,
    Text,
    as_list,
    at_most,
    locate,
    typed,
)

if TYPE_CHECKING:  # mypy cannot read a `Literal` from a table.
    InitializerName = str
    DataSourceName = str
else:
    InitializerName = Literal["auto", *registry.INITIALIZERS]
    DataSourceName = Literal[*registry.DATA_SOURCES]


# The `model` section.


def _folder_or_hub_id(value: Any) -> Any:
    if isinstance(value, str) and value and (locate(value).exists() or value.startswith((".", "~"))):
        return str(locate(value).resolve())
    return value


ModelName = Annotated[Text, BeforeValidator(_folder_or_hub_id)]
_MOST_LAYERS = 1000


class Model(Section):
    base: ModelName | None = None
    """A Hub id or a folder."""
    instruct: ModelName | None = None
    """The base's instruction-tuned sibling, whose difference from the base is added to the result."""
    scratch: Annotated[dict[str, Any], BeforeValidator(typed)] | None = None
    """In place of `base`: the transformers config of a model with random weights."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.base is None) == (self.scratch is None):
            raise Inapplicable("give either `base` or `scratch`")
        if self.scratch is not None and "model_type" not in self.scratch:
            raise ValueError("`scratch` needs a `model_type`, such as gpt2 or llama")
        for key, value in (self.scratch or {}).items():
            if "layer" in key and isinstance(value, int) and value > _MOST_LAYERS:
                raise ValueError(f"the limit of `scratch.{key}` is {_MOST_LAYERS:,}: lower it")
        return self


# The `data` section.


Format = Literal[
    "text", "leipzig", "conllu", "subtitles", "vtt", "wet", "mediawiki", "wikiextractor",
    "docx", "odt", "epub", "html", "pdf", "tmx", "xliff", "po",
    "jsonl", "json", "csv", "tsv", "xlsx", "ods", "parquet", "arrow", "sqlite",
]  # fmt: skip
Role = Literal["target", "replay"]
Share = Annotated[float, Field(ge=0, le=1)]

_HUB_KEYS = {"config", "revision"}
_MOST_WORD_LIST_BYTES = 10_000_000  # About a million words.
_FILE_KEYS = {"format", "encoding", "document", "table", "header", "quoting", "batch_size"}
# Those that put no spaces between words, so that a word list cannot be counted in them.
_UNSPACED_SCRIPTS = {*"Thai Khmr Laoo Mymr Lana Talu Tavt Java Bali Hani Hira Kana Yiii".split()}  # noqa: SIM905


def _codec(name: str) -> str:
    try:
        "text".encode(name)
    except (LookupError, UnicodeError):
        raise ValueError(f"expected an encoding such as utf-8, utf-16 or cp1252, not {name!r}") from None
    return codecs.lookup(name).name


class Source(Section):
    path: LocalPath | None = None
    """A file, a folder or a glob."""
    dataset: Text | None = None
    """In place of `path`: a dataset on the Hub, which is streamed."""
    config: Text | None = None
    split: Text = "train"
    revision: Text | None = None
    format: Format | None = None
    """Overrules the file's suffix."""
    encoding: Annotated[str, AfterValidator(_codec)] = "utf-8"
    document: Literal["line", "paragraph", "file"] = "line"
    """What counts as one document in a file that is no table."""
    column: Text | None = None
    """The column or field that holds the text, unless it is named `text` or is the only one."""
    table: Text | None = None
    """The SQLite table, the sheet, or the list within a JSON object, unless it is the only one."""
    header: bool | None = None
    """Whether a table has a row of names. Without one, its columns are named 1, 2 and so on."""
    quoting: bool | None = None
    """Whether double quotes enclose the cells of a CSV or TSV file, or belong to the text."""
    batch_size: Annotated[Count, at_most(10**8)] = 1000
    """SQLite rows fetched at a time."""
    weight: Annotated[Positive, at_most(10**12)] = 1.0
    """How often training draws this source's text, relative to the others."""
    limit: Size | None = None
    """Stop after this much text."""
    license: Text | None = None
    """The source's licence and whom to credit, in your words, for the model card."""
    language: Annotated[Text, AfterValidator(str.lower)] | None = None
    """Which of the recipe's languages it is in, where their scripts do not tell them apart."""

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _keys_suit_the_origin(self) -> Self:
        if (self.path is None) == (self.dataset is None):
            raise Inapplicable("give either `path` or `dataset`")
        origin, foreign = ("dataset", _FILE_KEYS) if self.dataset else ("path", _HUB_KEYS)
        if misplaced := sorted(foreign & self.model_fields_set):
            raise Inapplicable(f"`{misplaced[0]}` does not apply to a source with a `{origin}`: remove it")
        return self

    @model_serializer(mode="wrap")
    def _only_given_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """No source takes every key, so one written out with all its defaults would not load again."""
        return {key: value for key, value in serialize(self).items() if key in self.model_fields_set}


def _column_number(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() and int(value) else value


Side = Annotated[Path | Annotated[int, Field(gt=0)] | Text, BeforeValidator(_column_number)]


class PairSource(Source):
    """A table of texts with their translations or, with neither `path` nor `dataset`, two aligned files."""

    source: Side | None = None
    """The `pivot` language's side: a column's name, its number from 1, or a file."""
    target: Side | None = None
    """The new language's side, likewise."""

    @model_validator(mode="before")
    @classmethod
    def _sides_are_files(cls, keys: Any) -> Any:
        if not isinstance(keys, dict) or keys.get("path") or keys.get("dataset"):
            return keys
        sides = {key: keys.get(key) for key in ("source", "target")}
        return keys | {key: locate(side) for key, side in sides.items() if side and isinstance(side, str)}

    @model_validator(mode="after")
    def _keys_suit_the_origin(self) -> Self:
        if self.files:
            origin, foreign = "two files", _HUB_KEYS | _FILE_KEYS - {"encoding"} | {"split"}
        elif (self.path is None) == (self.dataset is None):
            raise Inapplicable("give either `path` or `dataset`, or two files as `source` and `target`")
        else:
            origin, foreign = ("a `dataset`", _FILE_KEYS) if self.dataset else ("a `path`", _HUB_KEYS)
        if "column" in self.model_fields_set:
            raise Inapplicable("pairs have two columns: name them in `source` and `target`, not in `column`")
        if misplaced := sorted((foreign | {"document"}) & self.model_fields_set):
            raise Inapplicable(f"`{misplaced[0]}` does not apply to pairs from {origin}: remove it")
        if self.source and self.source == self.target:
            raise ValueError("`source` and `target` are the same: give each language its own")
        return self

    @property
    def files(self) -> tuple[Source, ...]:
        """Each side as a source of plain text, if the sides are files."""
        if not (isinstance(self.source, Path) and isinstance(self.target, Path)):
            return ()
        return tuple(Source(path=side, encoding=self.encoding) for side in (self.source, self.target))


class ChatSource(Source):
    """Conversations. A table's columns need naming only where they lack the usual names."""

    prompt: Text | None = None
    """The column with what the user says."""
    response: Text | None = None
    """The column with the assistant's answer."""
    context: Text | None = None
    """The column with a passage that follows the prompt."""

    @model_validator(mode="after")
    def _one_layout(self) -> Self:
        if self.column and (self.prompt or self.response or self.context):
            raise Inapplicable(
                "give either `column`, which holds whole conversations, or `prompt` and `response`"
            )
        if self.prompt and self.prompt == self.response:
            raise ValueError("`prompt` and `response` are the same: give each its own column")
        return self


Requests = Annotated[tuple[Text, ...], BeforeValidator(as_list)]


class SyntheticChat(Section):
    tokens: Annotated[Count, at_most(20 * 10**6)] = 200_000
    """About how many tokens of conversations to make, replay included."""
    to_target: Requests = ()
    """Your own ways to ask for a translation into the new language. The text follows each."""
    to_pivot: Requests = ()
    """Likewise, out of it."""


def _switch(value: Any) -> Any:
    """`true` takes a section's defaults, and `false` leaves it out."""
    switched = typed(value)
    return {} if switched is True else None if switched is False else value


def _language_code(code: str) -> str:
    if not (code.isascii() and code.isalpha() and len(code) in (2, 3)):
        raise ValueError(f"expected an ISO 639-3 code such as kan, not {code!r}")
    return code.lower()


def _listed_words(value: Any) -> Any:
    """Take the words as they are, or read them from the file that is named."""
    return _read_list(value, "common words").split() if isinstance(value, str) else value


def _read_list(file: str, entries: str) -> str:
    path = locate(file)
    try:
        if path.exists() and not path.is_file():  # A device or a pipe has no size, and may never end.
            raise ValueError(f"{path} is not a regular file: save the {entries} in one, or give [a, list]")
        if path.stat().st_size > _MOST_WORD_LIST_BYTES:
            raise ValueError(f"{path} has over {_MOST_WORD_LIST_BYTES // 10**6} MB: list only {entries}")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(f"cannot read {path} ({error.strerror}): give a file or [a, list]") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 (byte {error.start}): save it as UTF-8") from error
    if not text.strip():
        raise ValueError(f"{path} is empty: list the {entries} in it, one on each line")
    return text


def _spaced(words: tuple[str, ...]) -> tuple[str, ...]:
    for word in words:
        if (script := script_of(word[0])) and script in _UNSPACED_SCRIPTS:
            raise ValueError(
                f"{word!r} cannot be counted, since {script_name(script)} puts no spaces between words: "
                "remove the list, and filter by `min_script_share`"
            )
    return words


def _final_spellings(unify: dict[str, str]) -> dict[str, str]:
    for old, new in unify.items():
        if "\\u" in (old + new).lower():
            raise ValueError(f'YAML reads an escape only in double quotes: write "{old}": "{new}"')
        if re.search("[\n\ud800-\udfff]", old + new):
            raise ValueError(f"{old!r} and {new!r} must be whole characters, with no line end")
        if replaced := next((each for each in unify if each in new), None):
            raise ValueError(
                f"{old!r} becomes {new!r}, yet {replaced!r} is to be replaced: keep one spelling"
            )
    return unify


Sources = Annotated[tuple[Source, ...], BeforeValidator(as_list)]
PairSources = Annotated[tuple[PairSource, ...], BeforeValidator(as_list)]
ChatSources = Annotated[tuple[ChatSource, ...], BeforeValidator(as_list)]
LanguageCode = Annotated[str, AfterValidator(_language_code)]
Words = Annotated[tuple[Text, ...], BeforeValidator(_listed_words), AfterValidator(_spaced)]


class Data(Section):
    target: Sources = ()
    """Text in the new language."""
    parallel: PairSources = ()
    """Sentences with their translations. Their side in the new language joins `target`."""
    dictionary: PairSources = ()
    """Words or short phrases with their translations."""
    pivot: LanguageCode = "eng"
    """The other language of `parallel` and `dictionary`: one that the base knows."""
    replay: Sources = ()
    """Text that the model should not forget. The filters below leave it alone."""
    replay_share: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """Of the training tokens."""
    chat: ChatSources = ()
    """Conversations, for a stage with `data: chat`."""
    synthetic_chat: Annotated[SyntheticChat | None, BeforeValidator(_switch)] = None
    """Make conversations from the text and the translations, and let the base write some as replay."""
    eval: dict[str, Source] = Field(default_factory=dict)
    """Named sets to score, whose sentences are taken out of all other text."""
    normalize: Literal["none", "nfc"] = "none"
    unify: Annotated[dict[Text, Text], AfterValidator(_final_spellings)] = Field(default_factory=dict)
    """Spellings to replace in the target text, each with the one to keep."""
    reorder_vowels: bool = False
    """Move a vowel sign of the target text that was typed before its consonant to its place in Unicode."""
    boilerplate_repeats: Annotated[int, Field(ge=0)] = 10
    """A line is removed if this many documents hold it. 0 keeps every line."""
    min_characters: Count | None = None
    max_characters: Count | None = None
    scripts: Scripts = ()
    """The target's scripts, where they are not the ones that `language` suggests."""
    min_script_share: Share = 0.0
    """Of a document's letters."""
    stop_words: Words = ()
    """Common words of the target language: a document with too few of them is dropped."""
    min_stop_word_share: Share = 0.05
    foreign_words: Words = ()
    """Common words of other languages: a document with too many of them is dropped."""
    max_foreign_word_share: Share = 0.1

    @model_validator(mode="before")
    @classmethod
    def _translations_need_more_replay(cls, keys: Any) -> Any:
        """A token that starts from a word's embedding competes with that word."""
        if isinstance(keys, dict) and (keys.get("parallel") or keys.get("dictionary")):
            return {"replay_share": 0.25} | keys
        return keys

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.boilerplate_repeats == 1:
            raise ValueError("`boilerplate_repeats: 1` would remove every line: give 2 or more, or 0")
        if self.max_characters and self.max_characters < (self.min_characters or 0):
            raise ValueError("`max_characters` is below `min_characters`")
        for share, words in (
            ("min_stop_word_share", "stop_words"),
            ("max_foreign_word_share", "foreign_words"),
        ):
            if getattr(self, share) != Data.model_fields[share].default and not getattr(self, words):
                raise ValueError(f"`{share}` needs a list of `{words}`")
        for name, source in self.eval.items():
            if "weight" in source.model_fields_set:
                raise Inapplicable(f"`eval.{name}` is not trained on: remove its `weight`")
        return self

    @model_validator(mode="after")
    def _has_text(self) -> Self:
        if not (self.target or self.parallel):
            raise ValueError(
                "`target` is required: list the text's files there, or sentence pairs in `parallel`"
            )
        if self.pivot != Data.model_fields["pivot"].default and not (self.parallel or self.dictionary):
            raise ValueError("`pivot` needs `parallel` or `dictionary`")
        if any(source.weight != 1 for source in self.dictionary):
            raise Inapplicable("a `dictionary` is not trained on as text: remove its `weight`")
        return self

    @property
    def has_chat(self) -> bool:
        return bool(self.chat or self.synthetic_chat)

    def sources(self, role: Role) -> tuple[Source, ...]:
        return (*self.target, *self.parallel) if role == "target" else self.replay

    @property
    def weights(self) -> dict[str, float]:
        """By the source's name, as in `target.0`."""
        roles = {"target": self.sources("target"), "replay": self.replay}
        return {f"{role}.{n}": source.weight for role in roles for n, source in enumerate(roles[role])}


# The `tokenizer` section.


Method = Literal["auto", "extend", "add_tokens", "bpe", "unigram", "keep"]
Entries = Annotated[Count, at_most(MOST_ENTRIES)]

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
    """Entries to add. By default, as many as the text shows often enough to be learnt."""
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
    prune: Annotated[bool | float, BeforeValidator(_switch_or_share)] = False
    """Drop unused tokens of the base from the trained model: as many as is safe, or up to this share."""

    @model_validator(mode="after")
    def _keys_suit_the_method(self) -> Self:
        if self.method == "unigram" and self.pre_tokenizer == "byte_level":
            raise ValueError("`unigram` works on characters: set `pre_tokenizer` to whitespace or script")
        for key in sorted(self.model_fields_set - self._keys):
            methods = ", ".join(method for method, keys in _TOKENIZER_KEYS.items() if key in keys)
            reason = f"`method: {self.method}` (only to {methods})"
            if key in _TOKENIZER_KEYS[self.method]:
                reason = "`pre_tokenizer: byte_level`, which spells every character"
            raise Inapplicable(f"`{key}` does not apply to {reason}. Remove it, or pass tokenizer.{key}=null")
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

    def fingerprint(self, name: str, **options: Any) -> dict[str, Any]:
        """`extend` is left out like `auto`, since the fingerprints of stored runs do not name it."""
        keys = super().fingerprint(name, **options)
        return {key: value for key, value in keys.items() if (key, value) != (f"{name}.method", "extend")}

    @property
    def _keys(self) -> set[str]:
        keys = {"method", *_TOKENIZER_KEYS[self.method]}
        return keys - {"character_coverage", "byte_fallback"} if self.byte_level else keys

    @property
    def is_open(self) -> bool:
        """Whether these settings leave it to the run how many tokens to add."""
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


# The `embeddings` section.


class Embeddings(Section):
    init: InitializerName = "auto"
    """How the new tokens' embeddings start. `auto` chooses by held-out data."""
    untie: bool = True
    """Whether `distilled` may give a base with tied embeddings an LM head of its own."""

    @field_validator("init", mode="before")
    @classmethod
    def _not_removed(cls, init: Any) -> Any:
        if init in ("grafted", "lightly_grafted"):
            raise ValueError(
                f"`{init}` has been removed, because other initialisers end better. Remove this key. A run "
                "that has begun with it then resumes from its own initial model"
            )
        return init


# The `training` section.


def _auto_is_unset(value: Any) -> Any:
    return None if value == "auto" else value


Trained = Literal["new_rows", "embeddings", "lora", "all"]
Budget = Annotated[Count, at_most(MOST_TOKENS)]


class Stage(Section):
    train: Trained
    data: DataSourceName = "text"
    tokens: Budget | None = None
    """The stage's budget, replay included."""
    epochs: Annotated[Positive, at_most(100_000)] | None = None
    """In place of `tokens`: passes over the target text, or over the conversations."""
    lr: Positive | None = None
    embedding_lr: Positive | None = None
    """For `lora` and `all`: the learning rate of the new embeddings or, where none is new, of them all."""
    rank: Annotated[Count, at_most(4096)] | None = None
    quantize: Literal["4bit"] | None = None
    """For `lora` and `new_rows`: the frozen linear layers are held in 4 bits while the stage trains."""
    warmup: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of the stage's steps over which the learning rate rises."""
    weight_decay: Annotated[float, Field(ge=0, le=1)] = 0.01

    @model_validator(mode="after")
    def _keys_suit_the_stage(self) -> Self:
        if self.tokens and self.epochs:
            raise Inapplicable("give `tokens` or `epochs`, not both")
        if not self.train:  # An override, which is checked once its stage is known.
            return self
        if self.rank and self.train != "lora":
            raise Inapplicable("`rank` applies only to `train: lora`")
        if self.quantize and self.train not in ("lora", "new_rows"):
            raise Inapplicable("`quantize` applies only to `train: lora` and `train: new_rows`")
        if self.embedding_lr and self.train not in ("lora", "all"):
            raise Inapplicable(f"`train: {self.train}` has one learning rate: set `lr`, not `embedding_lr`")
        return self


class StageOverride(Stage):
    """Keys for a stage that the recipe does not list. What is left unset stays as the stage has it."""

    train: Trained | None = None  # type: ignore[assignment]
    data: DataSourceName | None = None  # type: ignore[assignment]


class Training(Section):
    """What is left unset is derived from the corpus and the model."""

    sequence_length: Annotated[Count, Field(ge=8), at_most(2 * 10**6)] | None = None
    batch_tokens: Annotated[Count, at_most(20 * 10**6)] | None = None
    """Tokens per optimiser step, over all ranks."""
    tokens: Budget | None = None
    """In place of `stages`: a budget for the default stages."""
    hours: Annotated[Positive, at_most(100_000)] | None = None
    """The time that training may take. The budget is cut to fit, by steps that are timed as it begins."""
    stages: Annotated[tuple[Stage, ...], BeforeValidator(as_list)] | None = None
    stage_overrides: dict[Annotated[int, Field(ge=0)], StageOverride] = Field(default_factory=dict)
    """By position, changes to the default stages. An override like `training.stages.0.lr` sets them."""
    max_grad_norm: Positive = 1.0
    soft_targets: bool = True
    """Learn from the corpus's trigram counts too, for as long as held-out text says that they help."""
    distill_replay: Annotated[bool | None, BeforeValidator(_auto_is_unset)] = None
    """On replay text, learn the predictions that the model began with, in place of the next token."""
    micro_batch: Annotated[Count | None, BeforeValidator(_auto_is_unset)] = None
    """Sequences per forward pass on one device."""
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    activation_checkpointing: Annotated[bool | None, BeforeValidator(_auto_is_unset)] = None
    """Gradient checkpointing: each layer is computed again in the backward pass."""
    low_memory: Annotated[bool | None, BeforeValidator(_auto_is_unset)] = None
    """The optimiser's moments in 16 bits, and gradient checkpointing unless that is set to false."""
    compile: Annotated[bool | None, BeforeValidator(_auto_is_unset)] = None
    fused_kernels: bool = True
    """On a GPU with Liger installed, use those of its kernels that agree with plain torch."""
    checkpoint_every: Count = 200
    keep_checkpoints: Count = 2

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.tokens and self.stages is not None:
            raise Inapplicable("give `tokens` or `stages`, not both")
        return self

    @model_validator(mode="after")
    def _whole_sequences(self) -> Self:
        length, batch = self.sequence_length, self.batch_tokens
        if length and batch and batch % length:
            raise ValueError(
                f"`batch_tokens` ({batch}) must be a multiple of `sequence_length` ({length}): "
                f"try {max(1, round(batch / length)) * length}, or change `sequence_length`"
            )
        return self

    @model_serializer(mode="wrap")
    def _no_empty_overrides(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if key != "stage_overrides" or value}

    def stage_steps(self) -> list[range]:
        """Return the steps of each stage, counted through the run from 0. The settings must be resolved."""
        assert self.stages and self.batch_tokens
        lengths = (math.ceil((stage.tokens or 0) / self.batch_tokens) for stage in self.stages)
        return [range(*ends) for ends in itertools.pairwise(itertools.accumulate(lengths, initial=0))]

    def has_teacher(self, number: int) -> bool:
        """Whether that stage learns replay text from a teacher.

        A `new_rows` stage forgets nothing. After a chat stage, the teacher would undo what that taught.
        """
        assert self.stages
        stage, earlier = self.stages[number], self.stages[:number]
        may_forget = stage.data in registry.TEXT_SOURCES and stage.train != "new_rows"
        return bool(self.distill_replay) and may_forget and not any(each.data == "chat" for each in earlier)

    @property
    def given_stages(self) -> tuple[Stage, ...]:
        """The listed stages, and the overrides of the others."""
        return *(self.stages or ()), *self.stage_overrides.values()


# These change how a run uses the machine, not what it learns, so they may differ on resume.
MACHINE_KEYS = {
    "micro_batch",
    "precision",
    "activation_checkpointing",
    "low_memory",
    "compile",
    "fused_kernels",
    "checkpoint_every",
    "keep_checkpoints",
}


# The `evaluation` section.


_TRAINING_ONLY_KEYS = {"weight", "limit", "license", "language"}
_BENCHMARK_DATASETS = {"sib200": "Davlan/sib200", "belebele": "facebook/belebele"}


class Task(Section):
    name: Text
    """Its name in the report. `sib200` and `belebele` need no other key."""
    type: Literal[
        "multiple_choice", "classification", "translation", "question_answering", "sib200", "belebele"
    ]
    data: Source
    """A table with a row for each example. A Hub dataset's `split` is `test` unless given."""
    prompt: Text | None = None
    """A Jinja template over the row's columns."""
    choices: dict[Text, Text] | tuple[Text, ...] | Text | None = None
    """Templates, by the answer that each stands for or in a list; or the column that holds such a list."""
    answer: Text | None = None
    """The column with the right answer, or with the reference translation."""
    passage: Text | None = None
    """For questions: the column with the passage. By default `context`, `passage` or `paragraph`."""
    references: Source | None = None
    """In place of `answer`, when `data` is plain text: its translation, line for line."""
    shots: Annotated[int, Field(ge=0), at_most(10_000)] = 0
    """Solved examples before each prompt. They are not scored."""
    examples: Count | None = None
    """Score a random sample of this many."""

    @model_validator(mode="before")
    @classmethod
    def _benchmark_by_name(cls, keys: Any) -> Any:
        if isinstance(keys, str):
            if keys.lower() not in _BENCHMARK_DATASETS:
                raise ValueError(f"expected sib200, belebele or the keys of a task of your own, not {keys!r}")
            keys = {"name": keys.lower()}
        kind = str(keys.get("type") or keys.get("name")) if isinstance(keys, dict) else ""
        if kind not in _BENCHMARK_DATASETS:
            return keys
        data = keys.get("data") or {}
        if isinstance(data, dict) and not data.get("path"):
            data = {"dataset": _BENCHMARK_DATASETS[kind], **data}
        return keys | {"name": keys.get("name") or kind, "type": kind, "data": data}

    @field_validator("data", mode="before")
    @classmethod
    def _test_split(cls, value: Any) -> Any:
        return {"split": "test", **value} if isinstance(value, dict) and "dataset" in value else value

    @field_validator("choices", mode="before")
    @classmethod
    def _choices_are_text(cls, value: Any) -> Any:
        """Said here, since pydantic would complain once for each form that `choices` takes."""
        if isinstance(value, dict):
            value = {str(answer): choice for answer, choice in value.items()}
        if isinstance(value, dict | list | tuple):
            choices = value.values() if isinstance(value, dict) else value
            if len(choices) < 2 or not all(choice and isinstance(choice, str) for choice in choices):
                raise ValueError('expected two or more texts, as in ["{{ choice1 }}", "{{ choice2 }}"]')
        return value

    @model_validator(mode="after")
    def _keys_suit_the_type(self) -> Self:
        if self.type in _BENCHMARK_DATASETS:
            if own := [key for key in ("prompt", "choices", "answer", "references") if getattr(self, key)]:
                raise Inapplicable(
                    f"{self.type} has its own `{own[0]}`: remove yours, or give the task another `type`"
                )
        elif self.prompt is None:
            raise ValueError('`prompt` is required, as in "{{ text }} Topic:"')
        elif self.type == "translation":
            if self.choices is not None:
                raise Inapplicable("a translation has no `choices`: remove them")
            if (self.answer is None) == (self.references is None):
                raise Inapplicable("give either `answer`, a column, or `references`, a parallel text file")
        elif self.references is not None:
            raise Inapplicable("only a translation has `references`: name the column in `answer`")
        elif self.answer is None:
            raise ValueError("`answer` is required: name the column with the right answer")
        elif self.type == "multiple_choice" and self.choices is None:
            raise ValueError('`choices` is required, as in ["{{ choice1 }}", "{{ choice2 }}"]')
        elif self.type == "question_answering" and self.choices is not None:
            raise Inapplicable("the model writes its answers, so there are no `choices`: remove them")
        if self.passage and self.type != "question_answering":
            raise Inapplicable("only `type: question_answering` has a `passage`: remove it")
        for source in filter(None, (self.data, self.references)):
            if idle := sorted(source.model_fields_set & _TRAINING_ONLY_KEYS):
                raise Inapplicable(f"`{idle[0]}` does not apply to a task's data: `examples` takes a sample")
        if self.data.column and not self.references:
            raise Inapplicable("`column` does not apply to a task's data: the templates name the columns")
        return self


def _listed_prompts(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [line.strip() for line in _read_list(value, "prompts").splitlines() if line.strip()]


class Evaluation(Section):
    held_out_limit: Size = 100_000
    """How much of each held-out split the models score. `data.eval` sets are scored whole."""
    samples: Annotated[int, Field(ge=0), at_most(100_000)] = 8
    """How many held-out texts each model continues. With 0, generation is not measured."""
    pairs: Annotated[int, Field(ge=0)] | None = None
    """How many held-out sentence pairs measure understanding. By default, up to 64. With 0, none does."""
    replies: Annotated[int, Field(ge=0)] = 32
    """How many questions in the new language an assistant answers. With 0, only `prompts` are asked."""
    prompts: Annotated[tuple[Text, ...], BeforeValidator(_listed_prompts)] = ()
    """Your own questions for an assistant: a list, or a file with one on each line."""
    tasks: Annotated[tuple[Task, ...], BeforeValidator(as_list)] = ()

    @field_validator("pairs")
    @classmethod
    def _enough_to_choose_from(cls, pairs: int | None) -> int | None:
        if pairs and pairs < 4:
            raise ValueError("a translation is chosen among 4: give 4 or more, or 0")
        return pairs

    @field_validator("tasks")
    @classmethod
    def _names_differ(cls, tasks: tuple[Task, ...]) -> tuple[Task, ...]:
        for name, count in Counter(task.name for task in tasks).items():
            if count > 1:
                raise ValueError(f"{count} tasks are named {name!r}: give each its own `name`")
        return tasks


# The `tracking` section.


class Tracking(Section):
    wandb: Text | None = None
    """A W&B project, or entity/project."""
    text: bool = False
    """Whether W&B also gets text: samples of the held-out text, replies, warnings, prompts and word lists."""


# The `hub` section.


def _gate(value: Any) -> Any:
    value = typed(value)
    return "auto" if value is True else value


def _repository(name: str) -> str:
    part = r"\w([\w.-]{0,94}\w)?"
    if not re.fullmatch(f"{part}/{part}", name, re.ASCII) or re.search(r"--|\.\.|\.git$", name):
        raise ValueError(
            f"expected owner/name, as in me/my-model, not {name!r}. Each part takes up to 96 ASCII letters, "
            "digits and `_`, with a single `-` or `.` between them, and the name cannot end in .git"
        )
    return name


class Gate(Section):
    heading: Text | None = None
    description: Text | None = None
    """A line under the heading."""
    prompt: Text | None = None
    """The terms that users accept, in Markdown."""
    fields: dict[str, Literal["text", "checkbox", "country", "date_picker"]] = Field(default_factory=dict)
    """Questions for each user: the label, and the kind of answer."""
    button: Text | None = None


class Hub(Section):
    repo: Annotated[Text, AfterValidator(_repository)] | None = None
    """Where the result is published: owner/name. Without it, nothing is uploaded."""
    private: bool = True
    gated: Annotated[Literal[False, "auto", "manual"], BeforeValidator(_gate)] = False
    """Whether users must accept terms first, and how their requests are approved. `true` means `auto`."""
    gate: Gate | None = None
    """The texts of the form on which users ask for access."""
    license: Annotated[Text, AfterValidator(str.lower)] | None = None
    """The Hub's id for the result's licence, such as apache-2.0. By default, the base's."""
    checkpoints: bool = False
    """Copy the run to the private repository `<repo>-checkpoints`, from which another machine goes on."""
    storage: Size = 80 * 10**9
    """The most that this copy may take up on the Hub. A free account has 100GB, for the model too."""

    @model_validator(mode="after")
    def _checkpoints_have_a_repository(self) -> Self:
        if self.checkpoints and not self.repo:
            raise ValueError("`checkpoints` needs `repo`. Set that, or pass hub.checkpoints=false")
        return self

    @model_validator(mode="after")
    def _gate_is_in_use(self) -> Self:
        if self.gate and not self.gated:
            raise ValueError("`gate` needs `gated: auto` or `gated: manual`. Set that, or pass hub.gate=null")
        return self


# The whole recipe.


Languages = Annotated[tuple[LanguageCode, ...], BeforeValidator(as_list), Field(min_length=1)]


_MOST_DEFAULT_TEXT_STAGES = 2  # As `adapt.training.defaults` makes them.


class Recipe(Section):
    name: Text
    language: Languages
    output: Path | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    model: Model | None = None
    data: Data
    tokenizer: TokenizerSettings = TokenizerSettings()
    embeddings: Embeddings = Embeddings()
    training: Training = Training()
    evaluation: Evaluation = Evaluation()
    tracking: Tracking = Tracking()
    hub: Hub = Hub()

    @field_validator("name")
    @classmethod
    def _names_a_folder(cls, name: str) -> str:
        if name in (".", "..") or "/" in name or "\\" in name:
            raise ValueError("the name cannot be a path: `output` sets the run folder")
        return name

    @model_validator(mode="after")
    def _tokenizer_has_its_base(self) -> Self:
        if self.tokenizer.needs_base and not self.base:
            raise ValueError(
                f"`tokenizer.method: {self.tokenizer.method}` starts from a model's tokenizer: "
                "set `model.base`, or train a new one with `tokenizer.method: bpe`"
            )
        return self

    @model_validator(mode="after")
    def _pruning_has_a_model(self) -> Self:
        if self.tokenizer.prune and not self.trains:
            raise ValueError("`tokenizer.prune` shrinks the trained model, and this recipe trains none")
        return self

    @model_validator(mode="after")
    def _sources_are_in_its_languages(self) -> Self:
        data = self.data
        if any(each.language for each in (*data.replay, *data.dictionary, *data.chat, *data.eval.values())):
            raise Inapplicable("only a source of `data.target` or `data.parallel` takes a `language`")
        for source in data.sources("target"):
            if source.language not in (None, *self.language):
                raise ValueError(
                    f"a source's `language` is {source.language}, and the recipe's is "
                    f"{', '.join(self.language)}: use the same code in both"
                )
        return self

    @model_validator(mode="after")
    def _translations_are_given(self) -> Self:
        if any(stage.data == "parallel" for stage in self.training.given_stages) and not self.data.parallel:
            raise ValueError("a stage with `data: parallel` needs sentence pairs in `data.parallel`")
        if self.embeddings.init == "aligned" and not (self.data.parallel or self.data.dictionary):
            raise ValueError("`embeddings.init: aligned` needs `data.parallel` or `data.dictionary`")
        return self

    @model_validator(mode="after")
    def _assistant_has_its_parts(self) -> Self:
        if any(stage.data == "chat" for stage in self.training.given_stages) and not self.data.has_chat:
            raise ValueError("a stage with `data: chat` needs `data.chat` or `data.synthetic_chat`")
        if any(source.weight != 1 for source in self.data.chat):
            raise Inapplicable("conversations take no `weight`: list a source twice to double it")
        if self.instruct and not (self.base and self.tokenizer.needs_base):
            raise ValueError("`model.instruct` needs `model.base`, and a tokenizer that keeps the base's ids")
        return self

    @model_validator(mode="after")
    def _overrides_have_their_stages(self) -> Self:
        """Refuse what no plan could satisfy. The default stages are known only once the text is counted."""
        listed = self.training.stages
        on_text = _MOST_DEFAULT_TEXT_STAGES + bool(self.data.parallel) if listed is None else 0
        on_chat = self.data.has_chat and not any(stage.data == "chat" for stage in listed or ())
        first = len(listed or ())
        end = first + on_text + on_chat
        for number, override in sorted(self.training.stage_overrides.items()):
            if number == end and override.train:
                end += 1
            if number not in range(first, end):
                raise ValueError(
                    f"training.stages.{number}: there is no default stage at this list position. Name "
                    "another position, or add a stage after the last one by giving its `train`"
                )
        return self

    @property
    def instruct(self) -> str | None:
        return self.model.instruct if self.model else None

    @property
    def base(self) -> str | None:
        return self.model.base if self.model else None

    @property
    def folder(self) -> Path:
        return locate(str(self.output or Path("runs", self.name)))

    @property
    def trains(self) -> bool:
        return self.model is not None and self.training.stages != ()
