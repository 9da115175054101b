"""Tokenizers side by side."""

from collections.abc import Callable, Sequence
from pathlib import Path

from adapt.console import print_table
from adapt.files import Json
from adapt.tokenizer.measuring import Measurable, measure, ratio
from adapt.tokenizer.sentencepiece_models import SentencePieceTokenizer
from adapt.tokenizer.spelling import METASPACE, is_text
from adapt.tokenizer.text import TextTokenizer, load, read_backend

_ROWS: dict[str, Callable[[Json], str]] = {
    "Vocabulary": lambda each: f"{each['vocab_size']:,}",
    "Tokens": lambda each: f"{each['tokens']:,}",
    "Tokens per word": lambda each: _decimal(each["tokens_per_word"]),
    "Characters per token": lambda each: _decimal(each["characters_per_token"]),
    "Bytes per token": lambda each: _decimal(each["bytes_per_token"]),
    "Exact round trips": lambda each: f"{each['round_trips']['exact']:,} of {each['texts']:,}",
    "Unknown tokens": lambda each: f"{each['unknown_tokens']:,}",
    "Byte fragments": lambda each: f"{each['fragment_tokens']:,}",
    "Encoding, MB/s": lambda each: _decimal(each["bytes_per_second"] / 1e6),
}


def open_tokenizer(path: Path) -> Measurable:
    """From a folder, a `tokenizer.json` under any name, or a SentencePiece `.model` file."""
    if path.is_dir():
        return load(path)
    if ".model" in map(str.lower, path.suffixes) and path.suffix.lower() != ".json":
        return SentencePieceTokenizer.read(path)
    return TextTokenizer(read_backend(path))


def describe(
    tokenizer: Measurable, texts: Sequence[str], english: Sequence[str], shown: Sequence[str]
) -> Json:
    figures: Json = measure(tokenizer, texts) if texts else {"vocab_size": tokenizer.size}
    if english:
        figures["cost_against_english"] = ratio(figures["tokens"], sum(map(len, tokenizer.encode(english))))
    if shown:
        figures["shown"] = [{"text": text, "pieces": readable_pieces(tokenizer, text)} for text in shown]
    return figures


def readable_pieces(tokenizer: Measurable, text: str) -> list[Json]:
    """The tokens as text. Those that hold part of a character are joined until it is whole, and counted."""
    pieces, pending = [], []
    for index in tokenizer.encode([text])[0]:
        pending.append(tokenizer.bytes_of(index))
        if is_text(data := b"".join(pending)):
            pieces.append({"text": data.decode(), "tokens": len(pending)})
            pending = []
    return pieces


def print_comparison(results: list[Json]) -> None:
    if "tokens" in results[0]:
        rows = [[title, *map(cell, results)] for title, cell in _ROWS.items()]
        if "cost_against_english" in results[0]:
            rows.append(
                ["Cost against English", *(_decimal(each["cost_against_english"]) for each in results)]
            )
        print_table(["", *(each["tokenizer"] for each in results)], rows)
    for each in results:
        for shown in each.get("shown", ()):
            pieces = shown["pieces"]
            print(f"\n{each['tokenizer']}: {sum(piece['tokens'] for piece in pieces)} tokens")
            print(" ".join(map(_label, pieces)))


def _label(piece: Json) -> str:
    text = piece["text"].replace(" ", METASPACE).replace("\n", "\\n").replace("\t", "\\t")
    return text if piece["tokens"] == 1 else f"{text}×{piece['tokens']}"


def _decimal(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"
