"""What became of a source's text. Workers tally a shard each, and their tallies are added up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from adapt.corpus.characters import count_characters, count_words
from adapt.files import Json
from adapt.scripts import count_scripts

_EXAMPLES = 3
_EXAMPLE_BYTES = 400


@dataclass
class Census:
    """The size and make-up of some text."""

    amounts: Counter[str] = field(default_factory=Counter)
    characters: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, documents: Sequence[bytes], decoded: str | None = None) -> "Census":
        """`decoded` is the documents as one text, if the caller has that already."""
        joined = b"\n".join(documents)
        amounts = Counter(documents=len(documents), bytes=sum(map(len, documents)), words=count_words(joined))
        return cls(amounts, count_characters(decoded or joined.decode()))

    def add(self, other: "Census") -> None:
        self.amounts.update(other.amounts)
        self.characters.update(other.characters)

    def to_json(self) -> Json:
        scripts = count_scripts(self.characters)
        shares = {script: round(count / scripts.total(), 4) for script, count in scripts.most_common()}
        amounts = {unit: self.amounts[unit] for unit in ("documents", "bytes", "words")}
        return {**amounts, "scripts": {script: share for script, share in shares.items() if share}}


@dataclass
class Loss:
    """What one step of cleaning took."""

    documents: int = 0
    """Dropped whole."""
    trimmed_documents: int = 0
    bytes: int = 0
    examples: list[str] = field(default_factory=list)

    def show(self, example: str) -> None:
        if len(self.examples) < _EXAMPLES and example not in self.examples:
            self.examples.append(example)

    def add(self, other: "Loss") -> None:
        self.documents += other.documents
        self.trimmed_documents += other.trimmed_documents
        self.bytes += other.bytes
        for example in other.examples:
            self.show(example)


@dataclass
class Tally:
    read: Census = field(default_factory=Census)
    train: Census = field(default_factory=Census)
    held_out: Census = field(default_factory=Census)
    normalized_documents: int = 0
    split_letters: Counter[str] = field(default_factory=Counter)
    suspect_bytes: Counter[str] = field(default_factory=Counter)
    losses: dict[str, Loss] = field(default_factory=dict)

    def lose(self, reason: str, document: bytes, rest: bytes = b"", example: bytes | None = None) -> None:
        """Record that only `rest` is left of `document`."""
        loss = self.losses.get(reason) or self.losses.setdefault(reason, Loss())
        loss.documents += not rest
        loss.trimmed_documents += bool(rest)
        loss.bytes += len(document) - len(rest)
        if len(loss.examples) < _EXAMPLES:
            loss.show((example or document)[:_EXAMPLE_BYTES].decode(errors="ignore"))

    def add(self, other: "Tally") -> None:
        self.read.add(other.read)
        self.train.add(other.train)
        self.held_out.add(other.held_out)
        self.normalized_documents += other.normalized_documents
        self.split_letters.update(other.split_letters)
        self.suspect_bytes.update(other.suspect_bytes)
        for reason, loss in other.losses.items():
            self.losses.setdefault(reason, Loss()).add(loss)
