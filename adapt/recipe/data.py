"""The recipe's `data` section."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from adapt.recipe.values import Count, LocalPath, Positive, Scripts, Section, Size, Text, as_list, locate
from adapt.scripts import script_name, script_of

Format = Literal["text", "jsonl", "json", "csv", "tsv", "parquet", "arrow", "sqlite"]
Role = Literal["target", "replay"]
Share = Annotated[float, Field(ge=0, le=1)]

_HUB_KEYS = {"config", "revision"}
_FILE_KEYS = {"format", "encoding", "document", "table", "quoting", "batch_size"}
_UNSPACED_SCRIPTS = {
    "Thai",
    "Khmr",
    "Laoo",
    "Mymr",
    "Lana",
    "Talu",
    "Tavt",
    "Java",
    "Bali",
    "Hani",
    "Hira",
    "Kana",
    "Yiii",
}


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
    """What counts as one document in a text file."""
    column: Text | None = None
    """The column or field that holds the text, unless it is named `text` or is the only one."""
    table: Text | None = None
    """The SQLite table, or the list within a JSON object, unless it is the only one."""
    quoting: bool | None = None
    """Whether double quotes enclose the cells of a CSV or TSV file, or belong to the text."""
    batch_size: Count = 1000
    """SQLite rows fetched at a time."""
    weight: Positive = 1.0
    """How often training draws this source's text, relative to the others."""
    limit: Size | None = None
    """Stop after this much text."""

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _keys_suit_the_origin(self) -> Self:
        if (self.path is None) == (self.dataset is None):
            raise ValueError("give either `path` or `dataset`")
        origin, foreign = ("dataset", _FILE_KEYS) if self.dataset else ("path", _HUB_KEYS)
        if misplaced := sorted(foreign & self.model_fields_set):
            raise ValueError(f"`{misplaced[0]}` does not apply to a source with a `{origin}`: remove it")
        return self

    @model_serializer(mode="wrap")
    def _only_given_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """No source takes every key, so one written out with all its defaults would not load again."""
        return {key: value for key, value in serialize(self).items() if key in self.model_fields_set}


def _listed_words(value: Any) -> Any:
    """Take the words as they are, or read them from the file that is named."""
    if not isinstance(value, str):
        return value
    path = locate(value)
    try:
        words = path.read_text(encoding="utf-8-sig").split()
    except OSError as error:
        raise ValueError(f"cannot read {path} ({error.strerror}): give a file or [a, list]") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 (byte {error.start}): save it as UTF-8") from error
    if not words:
        raise ValueError(f"{path} is empty: list the words in it, one on each line")
    return words


def _spaced(words: tuple[str, ...]) -> tuple[str, ...]:
    for word in words:
        if (script := script_of(word[0])) and script in _UNSPACED_SCRIPTS:
            raise ValueError(
                f"{word!r} cannot be counted, since {script_name(script)} puts no spaces between words: "
                "remove the list, and filter by `min_script_share`"
            )
    return words


Sources = Annotated[tuple[Source, ...], BeforeValidator(as_list)]
Words = Annotated[tuple[Text, ...], BeforeValidator(_listed_words), AfterValidator(_spaced)]


class Data(Section):
    target: Annotated[Sources, Field(min_length=1)]
    replay: Sources = ()
    """Text that the model should not forget. The filters below leave it alone."""
    replay_share: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """Of the training tokens."""
    chat: Sources = ()
    """Conversations, for a stage with `data: chat`."""
    eval: dict[str, Source] = Field(default_factory=dict)
    """Named sets to score, whose sentences are taken out of all other text."""
    normalize: Literal["none", "nfc"] = "none"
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
                raise ValueError(f"`eval.{name}` is not trained on: remove its `weight`")
        return self

    def sources(self, role: Role) -> tuple[Source, ...]:
        return self.target if role == "target" else self.replay
