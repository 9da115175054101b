"""Find the files at a source's `path`, in folders, patterns and archives, and the format of each."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from adapt.corpus.readers import READERS
from adapt.corpus.readers.archives import is_archive, unpack
from adapt.corpus.readers.common import Archive, DiskFull, File, library_errors, plain_suffix
from adapt.corpus.readers.dictionaries import cldf_files
from adapt.corpus.readers.language_formats import is_reference_list, language_format
from adapt.corpus.readers.plain_text import likely_format
from adapt.corpus.readers.signatures import is_named_for_its_language, recognise
from adapt.errors import AdaptError
from adapt.files import read_json
from adapt.recipe import Source

# A file with an unknown suffix is read as text. These would be misread, so they are refused with advice.
_UNREADABLE = {
    (".xls", ".xlsb", ".numbers"): "Save it as XLSX or CSV",
    (".doc", ".docm", ".rtf", ".pages"): "Save it as DOCX",
    (".ppt", ".pptx", ".odp"): "Save its text as DOCX or plain text",
    (".mht", ".mhtml"): "Save it as HTML",
    (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".djvu"): "Run OCR on it first",
    (".7z", ".rar"): "Unpack it, and set `path` to the folder",
    (".warc",): "Use the crawl's WET file, or extract the text with datatrove",
    (".mo",): "Use the PO file that it was made from",
}
_SQLITE_SIDE_FILES = ("wal", "shm", "journal")
_WINDOWS_SIDE_FILES = ("thumbs.db", "ehthumbs.db", "desktop.ini")
_LEIPZIG_SIDE_FILE = re.compile(r"(.*)-(words|sources|co_[ns]|inv_(so|w)|meta|sentences_tagged)\.txt")
_DATA_SUFFIXES = ".txt .text .jsonl .ndjson .json .csv .tsv .tab .parquet .arrow .db .sqlite .sqlite3"
_README_OR_LICENSE = re.compile(r"(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)


@dataclass(frozen=True)
class _Found:
    path: Path
    name: str
    is_named: bool
    """Whether the path or pattern names this file itself, and not only its folder."""
    archive: Archive | None
    is_in_unnamed_archive: bool = False


def find_files(source: Source, *, general_only: bool = False) -> tuple[list[File], list[Path]]:
    """Return the files that a source's `path` names, in a fixed order, and the paths that are skipped.

    With `general_only`, Bibles and dictionaries are not recognised, as in a run folder of format 1.
    """
    files = []
    skipped = []
    for found in _unpacked(_listing(source), source):
        if file_format := (_format_of if general_only else _any_format_of)(found, source):
            is_intended = (
                found.is_named or source.format or plain_suffix(found.path) in _DATA_SUFFIXES.split()
            )
            is_incidental = found.is_in_unnamed_archive or not is_intended
            tables = cldf_files(found.path) if file_format == "cldf" else ()
            files.append(File(found.path, file_format, found.name, (), found.archive, is_incidental, tables))
        else:
            skipped.append(found)
    companions = {path for file in files for path in file.companions}
    files = [file for file in files if file.path not in companions]
    if not files:
        raise _nothing_to_read(source, skipped)
    _refuse_unused_keys(source, files)
    return files, [found.path for found in skipped]


def _listing(source: Source) -> list[_Found]:
    """Return every file at the source's `path`, whatever its format."""
    assert source.path
    try:
        root, matches, archive = _matches(source.path)
        paths = dict.fromkeys(path for match in matches for path in _files_at(match, source))
    except OSError as error:
        raise AdaptError(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from error
    named = set(matches)
    return [_Found(path, os.path.relpath(path, root), path in named, archive) for path in paths]


def _unpacked(listed: list[_Found], source: Source) -> Iterator[_Found]:
    """Replace each archive by its files. Nested archives are not opened, since nesting can be endless."""
    for found in listed:
        if found.archive or not is_archive(found.path):
            yield found
            continue
        try:
            archive = unpack(found.path)
        except AdaptError as error:
            if found.is_named or isinstance(error, DiskFull):
                raise
            yield found  # The caller skips it.
            continue
        for path in _files_at(archive.folder, source):
            name = f"{found.name}/{path.relative_to(archive.folder)}"
            yield _Found(path, name, False, archive, is_in_unnamed_archive=not found.is_named)


def _any_format_of(found: _Found, source: Source) -> str | None:
    path = found.path
    if source.format == "cldf":  # The tables are read through their metadata.
        return source.format if plain_suffix(path) == ".json" else None
    if source.format:
        return _format_of(found, source)
    # eBible.org packs a copyright page and a list of references with its Bibles.
    if not found.is_named and (path.name == "copr.htm" or is_reference_list(path)):
        return None
    # With `column`, the user has asked for one field of a file such as kaikki's.
    special = None if source.column else language_format(path, source.encoding, is_named=found.is_named)
    return special or _format_of(found, source)


def _format_of(found: _Found, source: Source) -> str | None:
    """Return the format, or None to skip the file. A file that the user named is read with any suffix."""
    path, suffix = found.path, plain_suffix(found.path)
    if _README_OR_LICENSE.fullmatch(path.name) and path != source.path:
        return None
    by_suffix = next((name for name, reader in READERS.items() if suffix in reader.suffixes), None)
    if is_archive(path) or (_is_beside_leipzig_sentences(path) and path != source.path):
        return None
    if source.format:
        return source.format
    if by_suffix not in (None, "text"):
        return by_suffix
    if by_suffix or found.is_named:
        if refusal := _unreadable(path):
            raise refusal
        return recognise(path, source.encoding) or "text"
    # A wiki's dump comes in parts such as `.xml-p1p99`, and wikiextractor writes no suffix.
    return recognise(path, source.encoding) if not suffix or suffix.startswith(".xml") else None


def _is_beside_leipzig_sentences(path: Path) -> bool:
    """The Leipzig Corpora Collection packs tables of word counts and addresses with each corpus."""
    side = _LEIPZIG_SIDE_FILE.fullmatch(path.name)
    return bool(side and path.with_name(f"{side[1]}-sentences.txt").is_file())


def _unreadable(path: Path) -> AdaptError | None:
    suffix = plain_suffix(path)
    for suffixes, remedy in _UNREADABLE.items():
        if suffix in suffixes and not is_named_for_its_language(path):
            return AdaptError(f"Cannot read {path.name}: {suffix} files are not supported. {remedy}.")
    return None


def _nothing_to_read(source: Source, skipped: list[_Found]) -> AdaptError:
    """Build the error for a source without readable files. It suggests a `format` only if that helps."""
    others = [found for found in skipped if not _README_OR_LICENSE.fullmatch(found.path.name)]
    if not others:
        return AdaptError(f"{source.path} contains no file with text. Check the path.")
    refusals = list(filter(None, (_unreadable(found.path) for found in others)))
    if len(refusals) == len(others):
        return refusals[0]
    suffixes = sorted({plain_suffix(found.path) for found in others})
    if archives := [found for found in others if is_archive(found.path)]:
        if not archives[0].archive:
            unpack(archives[0].path)  # This raises the error for which the archive was skipped.
        remedy = "Unpack it, and set `path` to the folder"
    elif len(suffixes) == 1:
        remedy = f"Set `format: {likely_format(others[0].path, source.encoding)}` to read them"
    else:
        remedy = "Choose the text files with a pattern in `path`, such as corpus/*.kn"
    names = ", ".join(found.name for found in others[:5])
    return AdaptError(f"{source.path} contains only files in an unknown format ({names}). {remedy}.")


def _matches(path: Path) -> tuple[Path, list[Path], Archive | None]:
    """Return the folder that names are counted from, what the path or pattern matches, and its archive."""
    if path.exists():
        return path.parent, [path], None
    # The part of the path that exists is taken literally, even if it has brackets. The rest is a pattern.
    root = next(parent for parent in path.parents if parent.exists())
    pattern = str(path.relative_to(root))
    archive = unpack(root) if is_archive(root) else None
    if archive:
        root = archive.folder
        if (root / pattern).exists():
            return root, [root / pattern], archive
    if glob.escape(pattern) == pattern:
        raise AdaptError(f"There is no file or folder at {path}. Check the path.")
    pattern = re.sub(r"(\.\w+)+$", lambda suffix: _in_any_case(suffix[0]), pattern)
    names = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207 - Path.glob takes hidden files
    if not names:
        raise AdaptError(f"No file matches {path}. Check the pattern.")
    return root, sorted(root / name for name in names if not _is_side_file(root / name)), archive


def _in_any_case(text: str) -> str:
    return "".join(f"[{letter.lower()}{letter.upper()}]" if letter.isalpha() else letter for letter in text)


def _files_at(path: Path, source: Source) -> list[Path]:
    if not path.is_dir():
        if path.exists() and not path.is_file():
            raise AdaptError(
                f"{path} is not a regular file. A source is read more than once, so save the text to a file "
                "first."
            )
        return [path]
    is_dataset = (path / "dataset_info.json").is_file() and (path / "state.json").is_file()
    if is_dataset or (path / "dataset_dict.json").is_file():
        return _saved_dataset_shards(path, source.split)
    files = []
    for child in sorted(path.iterdir()):
        if not child.name.startswith((".", "__MACOSX")) and not _is_side_file(child):
            files += _files_at(child, source)
    return files


def _saved_dataset_shards(path: Path, split: str) -> list[Path]:
    """Return the Arrow files of a `save_to_disk` folder, without the cache files that may be beside them."""
    from datasets import load_from_disk

    with library_errors(path, "a saved dataset"):
        # Only the chosen split is loaded, because `load_from_disk` fails if any split is empty.
        if (path / "dataset_dict.json").is_file():
            splits = read_json(path / "dataset_dict.json")["splits"]
            if split not in splits:
                raise AdaptError(f"{path} has no split {split!r}. Set `split` to one of {splits}.")
            path /= split
        shards = load_from_disk(path, keep_in_memory=False).cache_files
    return [Path(shard["filename"]) for shard in shards]


def _is_side_file(path: Path) -> bool:
    """Return whether Office, Windows or SQLite left this beside a user's files."""
    database, _, kind = path.name.rpartition("-")
    of_sqlite = kind in _SQLITE_SIDE_FILES and path.is_file() and (path.parent / database).is_file()
    return of_sqlite or path.name.startswith("~$") or path.name.lower() in _WINDOWS_SIDE_FILES


def _refuse_unused_keys(source: Source, files: list[File]) -> None:
    formats = {file.format for file in files}
    for key in Source.model_fields:
        taking = {name for name, reader in READERS.items() if key in reader.keys}
        if key in source.model_fields_set and taking and not taking & formats:
            raise AdaptError(
                f"`{key}` does not apply to {source.path}, which is read as {' and '.join(sorted(formats))}. "
                f"Remove the key, or set `format` to one that takes it: {', '.join(sorted(taking))}."
            )
    in_splits = any((file.path.parent.parent / "dataset_dict.json").is_file() for file in files)
    if "split" in source.model_fields_set and not in_splits:
        raise AdaptError(f"`split` does not apply to {source.path}, which has no splits. Remove the key.")
