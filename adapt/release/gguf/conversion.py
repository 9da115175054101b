"""Running llama.cpp's programs, and holding what they make against the tokenizer."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenizers import normalizers

from adapt import tokenizer
from adapt.console import log
from adapt.errors import AdaptError
from adapt.files import Json, read_json, write_json
from adapt.release.gguf import converter
from adapt.release.gguf.vocabulary import as_sentencepiece, splitter_name
from adapt.tokenizer.autoload import PROBES
from adapt.tokenizer.folder import CONFIG, SENTENCEPIECE

_PROGRAMS = {
    "convert_hf_to_gguf.py": "It lies at the top of llama.cpp's source: add that folder to PATH",
    "llama-tokenize": "Install llama.cpp, for example from conda-forge or Homebrew",
}


@dataclass(frozen=True)
class LlamaCpp:
    converter: Path
    tokenize: Path

    @classmethod
    def find(cls) -> "LlamaCpp":
        found = {name: shutil.which(name, os.F_OK) for name in _PROGRAMS}
        if missing := [f"\n  {name}. {_PROGRAMS[name]}." for name, path in found.items() if not path]:
            raise AdaptError(f"GGUF needs llama.cpp's own programs. Not on PATH:{''.join(missing)}")
        return cls(*(Path(path).resolve() for path in found.values() if path))


def check_tokenizer(tools: LlamaCpp, model: Path, texts: Sequence[str], summary: Json) -> None:
    """Refuse a tokenizer that llama.cpp cannot follow, before any weights are touched."""
    vocabulary = tokenizer.load(model)
    byte_level = vocabulary.spelling.byte_level
    # A built-in splitter may agree with these on a sample, and would still cut other text wrongly.
    is_foreign = summary.get("splitter") == "script" or summary["method"] == "unigram"
    if is_foreign or (not byte_level and vocabulary.unknown_id is None):
        raise AdaptError(f"llama.cpp cannot cut text as this tokenizer does.\n{_remedy(summary, byte_level)}")
    if _wants_nfc(vocabulary):
        log.warning("The tokenizer brings text to NFC, and llama.cpp does not. Give it text in NFC.")
    with TemporaryDirectory() as folder:
        _convert_and_check(tools, model, texts, summary, Path(folder, "vocabulary.gguf"), "--vocab-only")


def write_gguf(tools: LlamaCpp, model: Path, texts: Sequence[str], summary: Json, file: Path) -> None:
    """`summary` is the tokenizer step's, from which a refusal takes its remedy."""
    count = _convert_and_check(tools, model, texts, summary, file, f"--model-name={file.stem}")
    log.info("llama.cpp gives the same %s ids on text from the corpus.", f"{count:,}")


def _convert_and_check(
    tools: LlamaCpp, model: Path, texts: Sequence[str], summary: Json, file: Path, option: str
) -> int:
    vocabulary = tokenizer.load(model)
    byte_level = vocabulary.spelling.byte_level
    splitter = splitter_name(vocabulary, texts) if byte_level else "default"
    with TemporaryDirectory() as temporary:
        staged = _stage(model, vocabulary, Path(temporary, file.stem))
        _run(sys.executable, converter.__file__, tools.converter, splitter, staged, "--outfile", file, option)

    text = "\n".join([*texts, *PROBES])
    if _wants_nfc(vocabulary):
        text = vocabulary.normalize(text)
    flags = ("--stdin", "--ids", "--no-escape", "--no-parse-special")
    theirs = json.loads(_run(tools.tokenize, "--model", file, *flags, text=text))
    ours = vocabulary.backend.encode(text)
    if theirs != ours.ids:
        pairs = zip(ours.ids, theirs, ours.offsets, strict=False)
        start = next((span[0] for our, their, span in pairs if our != their), 0)
        raise AdaptError(
            f"llama.cpp would cut text from the corpus into {len(theirs):,} tokens where the model learnt "
            f"{len(ours):,}, differing first at {text[start : start + 30]!r}.\n{_remedy(summary, byte_level)}"
        )
    return len(ours)


def _wants_nfc(vocabulary: tokenizer.TextTokenizer) -> bool:
    return isinstance(vocabulary.backend.normalizer, normalizers.NFC)


def _stage(model: Path, vocabulary: tokenizer.TextTokenizer, staged: Path) -> Path:
    """The model's folder, with what the converter would otherwise guess spelt out."""
    staged.mkdir()
    for path in model.iterdir():
        if path.name not in (CONFIG, SENTENCEPIECE):
            (staged / path.name).symlink_to(path.resolve())
    around = vocabulary.backend.encode("a")
    stated = {
        "add_bos_token": bool(around.special_tokens_mask[0]),
        "add_eos_token": bool(around.special_tokens_mask[-1]),
        "add_prefix_space": vocabulary.bytes_of(vocabulary.encode(["a"])[0][0]).startswith(b" "),
    }
    write_json(staged / CONFIG, read_json(model / CONFIG) | stated)
    if not vocabulary.spelling.byte_level:
        (staged / SENTENCEPIECE).write_bytes(as_sentencepiece(vocabulary))
    return staged


def _remedy(summary: Json, byte_level: bool) -> str:
    if summary["method"] in ("bpe", "unigram"):
        return (
            "A new tokenizer rarely suits llama.cpp: export this model without --gguf. For GGUF, "
            "start a run with a `model.base`, no `model.scratch`, and "
            "`tokenizer: {method: extend, splitter: llama.cpp}`."
        )
    if summary["method"] == "keep":
        change = "`tokenizer.method: extend` with `tokenizer.splitter: llama.cpp`"
    elif summary["method"] == "add_tokens":
        change = "`tokenizer.method: extend`" + (
            " with `tokenizer.splitter: llama.cpp`" if byte_level else ""
        )
    elif summary["splitter"] == "script" or summary["as_added_tokens"]:
        change = "`tokenizer.splitter: llama.cpp`"
    elif summary["splitter"] != "base":
        change = "`tokenizer.splitter: base`, or first try a later llama.cpp"
    else:
        change = "another `model.base`, or first try a later llama.cpp"
    return f"For GGUF, run the recipe again with --restart and {change}."


def _run(*command: str | Path, text: str = "") -> bytes:
    done = subprocess.run(command, input=text.encode(), capture_output=True)
    if done.returncode:
        last_lines = "\n  ".join(done.stderr.decode(errors="replace").strip().splitlines()[-4:])
        raise AdaptError(
            f"llama.cpp failed with status {done.returncode}:\n  {last_lines}\nCheck that it supports this "
            "model, and that the converter and the programs are recent."
        )
    return done.stdout
