"""The kinds of value that recipe keys take."""

import os
import re
import reprlib
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from adapt.recipe.languages import script_of

UNDETERMINED = "und"
"""The ISO 639-3 code for a language that has not been named."""

MAX_TOKENS = 10**12
"""The largest training budget. Continued pretraining has rarely used half of this."""
MAX_VOCAB_SIZE = 2 * 10**6
"""The largest vocabularies in use have fewer than half as many tokens."""

# The libraries count in 64 bits.
_MAX_AMOUNT = 10**18
_MAX_WORD_LIST_BYTES = 10_000_000  # About a million words.
_AMOUNT = re.compile(r"(\d[\d_]*\.?\d*(?:e\+?\d{1,2})?)\s*([a-z]*)")
_COUNT_UNITS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_BYTE_UNITS = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12, "kib": 2**10, "mib": 2**20, "gib": 2**30}


def _amount(value: Any, units: dict[str, int], example: str) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise ValueError(f"{value!r} is ambiguous: write it without a separator")
    if re.fullmatch(r"[1-9]\d{0,2}([, ]\d{2,3})*[, ]\d{3}", text):
        text = re.sub("[, ]", "", text)
    if (match := _AMOUNT.fullmatch(text)) and match[2] in units:
        amount = Decimal(match[1]) * units[match[2]]
        if amount > _MAX_AMOUNT:
            raise ValueError(f"{reprlib.repr(str(value))} is far too large: give {example}")
        if amount == int(amount):
            return int(amount)
    raise ValueError(f"expected {example}, not {value!r}")


def _count(value: Any) -> Any:
    return _amount(value, _COUNT_UNITS, "a whole number such as 16000, 50k or 20M")


def _size(value: Any) -> Any:
    return _amount(value, {"": 1, **_BYTE_UNITS}, "a size such as 200KB, 500MB or 2GB")


def at_most(limit: int) -> AfterValidator:
    """Refuse values above `limit`, so that a typing mistake does not use up hours or all the memory."""

    def check(value: float) -> float:
        if value > limit:
            raise ValueError(f"the limit is {limit:,}, and this is {value:,}: lower it")
        return value

    return AfterValidator(check)


def _script_code(name: str) -> str:
    from fontTools.unicodedata import Scripts, script_code

    code = name.title() if name.title() in Scripts.NAMES else script_code(name, default=None)
    if code is None or code not in {script_of(chr(start)) for start in Scripts.RANGES}:
        raise ValueError(f"expected a Unicode script, such as Kannada or Knda, not {name!r}")
    return code


def as_list(value: Any) -> Any:
    """Let one entry stand for a list of one."""
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def typed(value: Any) -> Any:
    """Give types to values for which the recipe has no schema, such as a model config's."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if not isinstance(value, str):
        return value
    for number in (int, float):
        try:
            return number(value)
        except ValueError:
            continue
    return yaml.SafeLoader.bool_values.get(value.lower(), str(value))


Count = Annotated[int, Field(gt=0), BeforeValidator(_count)]
Size = Annotated[int, Field(gt=0), BeforeValidator(_size)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Text = Annotated[str, Field(min_length=1)]
Scripts = Annotated[tuple[Annotated[Text, AfterValidator(_script_code)], ...], BeforeValidator(as_list)]


class Origin(str):
    """A string from a recipe, with the folder that it is relative to if it is used as a path."""

    folder: Path

    @classmethod
    def of(cls, text: str, folder: Path) -> "Origin":
        value = cls(text)
        value.folder = folder
        return value


def locate(value: str) -> Path:
    """Return the absolute path of a value, which is relative to its recipe or to the working directory."""
    folder = value.folder if isinstance(value, Origin) else Path.cwd()
    return folder / os.path.expanduser(value)  # noqa: PTH111 (Path's raises for an unknown user)


def read_list(file: str, entries: str) -> str:
    """Return the text of a file that holds a list. `entries` says what it lists, for error messages."""
    path = locate(file)
    try:
        if path.exists() and not path.is_file():  # A device or a pipe has no size, and may never end.
            raise ValueError(f"{path} is not a regular file: save the {entries} in one, or give [a, list]")
        if path.stat().st_size > _MAX_WORD_LIST_BYTES:
            raise ValueError(f"{path} has over {_MAX_WORD_LIST_BYTES // 10**6} MB: list only {entries}")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(f"cannot read {path} ({error.strerror}): give a file or [a, list]") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 (byte {error.start}): save it as UTF-8") from error
    if not text.strip():
        raise ValueError(f"{path} is empty: list the {entries} in it, one on each line")
    return text


def _located(value: Any) -> Any:
    if value == "":
        raise ValueError("expected a path, not empty text")
    return locate(value) if isinstance(value, str) else value


LocalPath = Annotated[Path, BeforeValidator(_located), AfterValidator(Path.absolute)]


class Inapplicable(ValueError):
    """Raised for a key that other keys rule out, whatever its value. Such a key is never suggested."""


class Section(BaseModel):
    """A mapping in the recipe: frozen, and strict about its keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        return {key: value for key, value in keys.items() if value is not None or key not in cls.model_fields}

    def chosen(self, **options: Any) -> dict[str, Any]:
        """Return the keys that differ from their defaults, so that adding a key changes no fingerprint."""
        return self.model_dump(mode="json", exclude_defaults=True, **options)

    def fingerprint(self, name: str, **options: Any) -> dict[str, Any]:
        """Return the chosen keys under their full names. `name` is the name of the section."""
        return {f"{name}.{key}": value for key, value in self.chosen(**options).items()}
