"""What a method hands back."""

from dataclasses import dataclass, field

from adapt.files import Json


@dataclass(frozen=True)
class Outcome:
    spec: Json
    facts: Json = field(default_factory=dict)
    """What the method chose, for the report."""
    warnings: list[str] = field(default_factory=list)
    sentencepiece: bytes | None = None
    """The same tokenizer as a `.model` file."""
