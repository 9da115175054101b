"""The work of `adapt tokenizers`: a BPE for each language of a folder of `<lang>_*.txt` files."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from adapt.console import log, print_table
from adapt.corpus import read_documents
from adapt.errors import AdaptError
from adapt.files import write_text
from adapt.recipe import Source, TokenizerSettings
from adapt.tokenizer.from_scratch import train_bpe
from adapt.tokenizer.sample import take_sample

MULTI = "multi"  # The name for all the languages together.
# A text file that is not hidden, compressed or not. The first group is its language.
_TEXT_FILE = re.compile(r"(?!\.)(?:([^_]+)_)?.*\.txt(\.(?:gz|zst|bz2|xz))?", re.IGNORECASE)


def train_languages(
    corpus: Path,
    out_dir: Path,
    *,
    only: str | None,
    vocab_size: int,
    multi_vocab_size: int,
    min_frequency: int,
) -> None:
    """Write `bpe_<lang>.json` for every language of the corpus, or `only` for one, and print their sizes."""
    languages = files_by_language(corpus)
    if only and only not in languages:
        raise AdaptError(f"{corpus} holds no {only}_*.txt. Choose from {', '.join(languages)}.")
    try:
        out_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise AdaptError(f"Cannot create {out_dir}: {error.strerror}. Change --out-dir.") from error
    rows = []
    for language in [only] if only else languages:
        documents = (text for file in languages[language] for text in read_documents(Source(path=file)))
        path = out_dir / f"bpe_{language}.json"
        size = multi_vocab_size if language == MULTI else vocab_size
        try:
            entries, bytes_used = train_language(documents, path, size, min_frequency)
        except AdaptError as error:
            raise AdaptError(f"{language}: {error}") from error
        rows.append([str(path), f"{entries:,}", f"{bytes_used:,}"])
    print_table(["Tokenizer", "Entries", "Bytes of text"], rows)


def files_by_language(corpus: Path) -> dict[str, list[Path]]:
    """Group the folder's files by language. The last group, `multi`, has them all."""
    if not corpus.is_dir():
        raise AdaptError(f"There is no folder at {corpus}. Give --corpus a folder of <lang>_*.txt files.")
    languages: dict[str, list[Path]] = {}
    for path in sorted(corpus.iterdir()):
        match = _TEXT_FILE.fullmatch(path.name)
        if not (match and path.is_file()):
            continue
        if language := match[1]:
            languages.setdefault(language.lower(), []).append(path)
        else:
            log.warning("%s is left out, since its name is not <lang>_*.txt.", path.name)
    if not languages:
        raise AdaptError(f"{corpus} holds no <lang>_*.txt file. Name each for its language: kan_news.txt.")
    everything = sorted(path for paths in languages.values() for path in paths)
    # Files named `multi_*.txt` belong to no single language, so they are only in the last group.
    languages.pop(MULTI, None)
    return languages | {MULTI: everything}


def train_language(
    documents: Iterable[str], path: Path, vocab_size: int, min_frequency: int
) -> tuple[int, int]:
    """Train a BPE and save it at `path`. Return its size, and how many bytes it was learned from."""
    settings = TokenizerSettings(
        method="bpe",
        pre_tokenizer="script",
        template="none",
        vocab_size=vocab_size,
        min_frequency=min_frequency,
    )
    sample = take_sample(documents, settings.sample_size, seed=0)
    if sample.bytes_skipped:
        log.warning(
            "%s: learning from a random sample of %s bytes, which skips the other %s.",
            path.name,
            f"{sample.bytes_used:,}",
            f"{sample.bytes_skipped:,}",
        )
    trained = train_bpe(settings, sample)
    for warning in trained.warnings:
        log.warning("%s: %s", path.name, warning)
    write_text(path, json.dumps(trained.spec, ensure_ascii=False))
    return len(trained.spec["model"]["vocab"]), sample.bytes_used
