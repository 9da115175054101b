"""The `adapt` command: for each subcommand, its arguments and then its work.

Each imports its libraries only when it runs, so that `--help` and a mistyped flag answer at once.
"""

import errno
import json
import reprlib
import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from adapt.errors import AdaptError, Stopped
from adapt.registry import STEPS

_MODEL_HELP = "a Hub id, a model's folder or a run folder"
_QUANTIZATIONS = ("q8_0", "q6_k", "q5_k_m", "q5_k_s", "q4_k_m", "q4_k_s", "q4_0", "q3_k_m", "q2_k")
# Faults of the file system that are the user's to mend, and so get no traceback.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BAD_PATH = (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.EISDIR, errno.ENAMETOOLONG)
# The range of each numeric flag. The limits are well above any real use, and catch a slip of the finger.
_RANGES = {
    "--control": (1, 50_000),  # With the largest batch, this is the limit of a training budget.
    "--vocab-size": (1, 2_000_000),
    "--multi-vocab-size": (1, 2_000_000),
    "--min-frequency": (1, 1_000_000_000),
    "--max-new-tokens": (1, 1_000_000),
    "--temperature": (0, 100),
    "--seed": (0, 2**32 - 1),
}
# Sampling below this temperature is greedy in effect, and far below it the logits overflow.
_GREEDY_TEMPERATURE = 1e-10


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 for a fault in the user's input, and 128 plus the number of a signal."""
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = ArgumentParser(prog="adapt", description="Teach a pretrained LLM a new language.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (declare, execute) in COMMANDS.items():
        declare(subparsers.add_parser(name, help=execute.__doc__, description=execute.__doc__))
    if not arguments or arguments[0] not in COMMANDS:
        parser.parse_args(arguments)  # Prints the help or the fault, and exits.
    _, execute = COMMANDS[arguments[0]]
    try:
        # Intermixed, so that overrides may stand after flags.
        options = subparsers.choices[arguments[0]].parse_intermixed_args(arguments[1:])

        from adapt.console import show_log

        show_log()
        execute(options)
    except AdaptError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        if error.errno not in (*_NO_ROOM, *_BAD_PATH):
            raise
        print(f"error: {error}. Mend that, and the same command goes on.", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        return 128 + interrupt.signal if isinstance(interrupt, Stopped) else 130
    return 0


def _recipe_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", type=Path, metavar="RECIPE", help="a YAML file")
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="key=value", help="as in tokenizer.new_tokens=8000"
    )


def _run_arguments(parser: ArgumentParser) -> None:
    _recipe_arguments(parser)
    parser.add_argument(
        "--until", choices=STEPS, default=STEPS[-1], metavar="STEP", help="the last step to run: %(choices)s"
    )
    parser.add_argument("--restart", action="store_true", help="move earlier training aside and train anew")


def _run(options: Namespace) -> None:
    """Run a recipe, skipping the steps that are up to date."""
    from adapt.pipeline import run_recipe
    from adapt.runs.relocation import open_recipe

    recipe = open_recipe(options.recipe, options.overrides, restart=options.restart)
    run_recipe(recipe, until=options.until, restart=options.restart)


def _check_arguments(parser: ArgumentParser) -> None:
    _recipe_arguments(parser)
    parser.add_argument(
        "--pilot", action="store_true", help="time a few real steps, and keep nothing of them"
    )
    _add_number(
        parser,
        "--control",
        metavar="STEPS",
        help="train so many steps with the new tokens and without, and compare the two",
    )


def _check(options: Namespace) -> None:
    """Check access, prepare the text, and print the plan: tokens, steps, memory and disk."""
    from adapt.pipeline import check_recipe
    from adapt.runs.relocation import open_recipe

    recipe = open_recipe(options.recipe, options.overrides)
    check_recipe(recipe, pilot=options.pilot, control_steps=options.control)


def _new_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the run's name; its language is a good one")
    parser.add_argument("--chat", action="store_true", help="for an assistant that people can chat with")


def _new(options: Namespace) -> None:
    """Write a recipe to start from, as NAME.yaml, and the schema with which editors complete it."""
    from adapt.recipe.starter import write_starter

    _require_utf8(options.name, "The name")
    path = write_starter(Path(options.name), chat=options.chat)
    print(f"Wrote {path}. Fill in its `target` line, then: adapt run {shlex.quote(str(path))}")


def _tokenizers_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--corpus", type=Path, required=True, metavar="DIR", help="holds <lang>_*.txt files, gzipped or not"
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--all", action="store_true", help="every language and `multi` (the default)")
    which.add_argument("--lang", type=str.lower, metavar="CODE|multi", help="only this one")
    for flag, default, meaning in (
        ("--vocab-size", 16_000, "entries for one language"),
        ("--multi-vocab-size", 32_000, "entries for all together"),
        ("--min-frequency", 2, "the fewest occurrences for a merge"),
    ):
        _add_number(parser, flag, default=default, metavar="N", help=f"{meaning} ({default})")
    parser.add_argument(
        "--out-dir", type=Path, default=Path(), metavar="DIR", help="where bpe_<lang>.json goes (here)"
    )


def _tokenizers(options: Namespace) -> None:
    """Train a BPE for each <lang>_*.txt of a folder, and one for all."""
    from adapt.console import print_table
    from adapt.tokenizer import MULTI, files_by_language, train_language

    languages = files_by_language(options.corpus)
    if options.lang and options.lang not in languages:
        raise AdaptError(
            f"{options.corpus} holds no {options.lang}_*.txt. Choose from {', '.join(languages)}."
        )
    try:
        options.out_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise AdaptError(f"Cannot make {options.out_dir}: {error.strerror}. Change --out-dir.") from error
    rows = []
    for language in [options.lang] if options.lang else languages:
        documents = (text for file in languages[language] for text in _documents(file))
        path = options.out_dir / f"bpe_{language}.json"
        vocab_size = options.multi_vocab_size if language == MULTI else options.vocab_size
        try:
            entries, size = train_language(documents, path, vocab_size, options.min_frequency)
        except AdaptError as error:
            raise AdaptError(f"{language}: {error}") from error
        rows.append([str(path), f"{entries:,}", f"{size:,}"])
    print_table(["Tokenizer", "Entries", "Bytes of text"], rows)


def _compare_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "tokenizers",
        nargs="+",
        metavar="TOKENIZER",
        help="a Hub id, a folder, a tokenizer.json or a .model file",
    )
    parser.add_argument("--text", type=Path, metavar="FILE", help="the text to measure them on")
    parser.add_argument(
        "--english", type=Path, metavar="FILE", help="the same text in English, line for line"
    )
    parser.add_argument(
        "--show", action="append", default=[], metavar="TEXT", help="a word or sentence to show in pieces"
    )
    parser.add_argument("--json", action="store_true", help="print a list with an object for each tokenizer")


def _compare(options: Namespace) -> None:
    """Show tokenizers side by side."""
    from adapt.tokenizer import describe, open_tokenizer, print_comparison

    def read(path: Path | None) -> list[str]:
        texts = list(_documents(path)) if path else []
        if path and not texts:
            raise AdaptError(f"{path} holds no text. Give a file with a sentence or document on each line.")
        return texts

    for text in options.show:
        _require_utf8(text, "A --show text")
    if not options.text and (options.english or not options.show):
        raise AdaptError("There is nothing to measure. Give --text FILE, or only --show TEXT.")
    texts, english = read(options.text), read(options.english)
    if english and len(english) != len(texts):
        raise AdaptError(
            f"{options.text} has {len(texts):,} lines and {options.english} has {len(english):,}. "
            "Give --english a translation of the text, line for line."
        )
    paths = [_locate_tokenizer(name) for name in options.tokenizers]
    results = [
        {"tokenizer": name, **describe(open_tokenizer(path), texts, english, options.show)}
        for name, path in zip(options.tokenizers, paths, strict=True)
    ]
    if options.json:
        print(json.dumps(results, indent=2, ensure_ascii=False))
    else:
        print_comparison(results)


def _evaluate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="+", metavar="MODEL", help=f"{_MODEL_HELP}; the others are compared with the first"
    )
    parser.add_argument(
        "--text",
        action="append",
        default=[],
        metavar="FILE",
        help="documents to score, one on each line; may be repeated, and samples start from the first",
    )
    parser.add_argument(
        "--recipe", type=Path, help="run its `evaluation.tasks`, with its seed, samples and precision"
    )
    parser.add_argument("--json", action="store_true", help="print the metrics as in a run's report.json")
    parser.add_argument(
        "--html",
        nargs="?",
        type=Path,
        const=Path("comparison.html"),
        metavar="FILE",
        help="also write a page that compares them (%(const)s)",
    )


def _evaluate(options: Namespace) -> None:
    """Show models side by side: bits per byte, tasks and generation."""
    from adapt.evaluation.compare import compare
    from adapt.evaluation.summary import print_comparison
    from adapt.recipe import load_recipe
    from adapt.release.comparison_page import check_page, write_page

    recipe = load_recipe(options.recipe) if options.recipe else None
    if twice := next((name for name in options.models if options.models.count(name) > 1), None):
        raise AdaptError(f"{twice} is named twice. Give each model once.")
    texts = {name: list(_documents(Path(name))) for name in options.text}
    if options.html:
        check_page(options.html)
    comparison = compare(options.models, texts, recipe)
    if options.html:
        write_page(options.html, comparison, options.models)
    if options.json:
        print(json.dumps(comparison, indent=2, ensure_ascii=False))
    else:
        print_comparison(comparison)


def _generate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    parser.add_argument("prompt", metavar="PROMPT")
    parser.add_argument("--chat", action="store_true", help="answer the prompt, through the chat template")
    _sampling_arguments(parser, max_new_tokens=64)


def _sampling_arguments(parser: ArgumentParser, max_new_tokens: int) -> None:
    _add_number(parser, "--max-new-tokens", default=max_new_tokens, metavar="N", help="default: %(default)s")
    _add_number(
        parser,
        "--temperature",
        float,
        default=0.8,
        help="0 takes the likeliest tokens (default: %(default)s)",
    )
    _add_number(parser, "--seed", default=0, help="default: %(default)s")


def _sampling(options: Namespace) -> dict[str, Any]:
    temperature = options.temperature if options.temperature >= _GREEDY_TEMPERATURE else 0.0
    return {"tokens": options.max_new_tokens, "temperature": temperature, "seed": options.seed}


def _generate(options: Namespace) -> None:
    """Continue a prompt, to see what a model writes."""
    from adapt.runs.relocation import locate_model

    sampling = _sampling(options)
    _require_utf8(options.prompt, "The prompt")
    folder = locate_model(options.model)

    from adapt.evaluation.talk import generate

    prompt = [{"role": "user", "content": options.prompt}] if options.chat else options.prompt
    print(generate(folder, prompt, **sampling))


def _chat_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    parser.add_argument("--system", default="", metavar="TEXT", help="a system prompt")
    _sampling_arguments(parser, max_new_tokens=512)


def _chat(options: Namespace) -> None:
    """Talk with an assistant in the terminal. Each line is a turn, and Ctrl-D ends."""
    from adapt.runs.relocation import locate_model

    sampling = _sampling(options)
    _require_utf8(options.system, "The system prompt")
    folder = locate_model(options.model)

    from adapt.evaluation.talk import chat

    chat(folder, _typed_lines(), partial(print, end="", flush=True), system=options.system, **sampling)


def _typed_lines() -> Iterator[str]:
    if is_terminal := sys.stdin.isatty():
        with suppress(ImportError):  # Windows has none.
            import readline  # noqa: F401 - it gives `input` editing and a history
    try:
        while True:
            line = input("> " if is_terminal else "").removeprefix("\ufeff").strip()
            line.encode()
            if line:
                yield line
    except EOFError:
        print(end="\n" if is_terminal else "")
    except UnicodeError:
        raise AdaptError("The input is not UTF-8. Convert it, or set the terminal to UTF-8.") from None


def _export_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("--to", type=Path, metavar="DIR", help="a new folder (default for GGUF: ./RUN-gguf)")
    parser.add_argument(
        "--checkpoint",
        metavar="STEP",
        help="a step, or `best` (default: the finished model, or else the latest)",
    )
    parser.add_argument("--adapter", action="store_true", help="a peft adapter, with the new rows")
    parser.add_argument("--gguf", action="store_true", help="with a Modelfile for Ollama; needs llama.cpp")
    parser.add_argument(
        "--quantize",
        type=str.lower,
        choices=_QUANTIZATIONS,
        metavar="TYPE",
        help="a smaller GGUF file: %(choices)s",
    )


def _export(options: Namespace) -> None:
    """Write a run's model, or a checkpoint of it, as a plain model, a peft adapter or GGUF."""
    from adapt.release.export import export

    gguf = options.gguf or bool(options.quantize)
    if gguf and options.adapter:
        raise AdaptError("Give --adapter or --gguf, not both: a GGUF file holds the whole model.")
    if not (gguf or options.to):
        raise AdaptError("Give --to DIR, a new folder for the model.")
    folder = options.to or Path(f"{options.run.resolve().name}-gguf")
    step = export(
        options.run, options.checkpoint, folder, gguf=gguf, quantize=options.quantize, adapter=options.adapter
    )
    print(f"The {'adapter' if options.adapter else 'model'} of step {step} is in {folder}")
    if gguf:
        modelfile = shlex.quote(str(folder / "Modelfile"))
        print(f"To run it: ollama create my-model -f {modelfile} && ollama run my-model")


def _push_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="hub.key=value", help="as in hub.repo=me/my-model"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="write the card, list the files, and send nothing"
    )


def _push(options: Namespace) -> None:
    """Publish a finished run on the Hugging Face Hub."""
    from adapt.release.step import push

    push(options.run, options.overrides, dry_run=options.dry_run)


# A command's docstring is its line in the help.
COMMANDS = {
    "run": (_run_arguments, _run),
    "check": (_check_arguments, _check),
    "new": (_new_arguments, _new),
    "tokenizers": (_tokenizers_arguments, _tokenizers),
    "compare": (_compare_arguments, _compare),
    "evaluate": (_evaluate_arguments, _evaluate),
    "generate": (_generate_arguments, _generate),
    "chat": (_chat_arguments, _chat),
    "export": (_export_arguments, _export),
    "push": (_push_arguments, _push),
}


def _add_number(parser: ArgumentParser, flag: str, kind: type[float] = int, **options: Any) -> None:
    """Add a numeric flag that refuses a value outside its range while the command line is parsed."""
    least, most = _RANGES[flag]

    def parse(text: str) -> float:
        with suppress(ValueError):
            if least <= kind(text) <= most:
                return kind(text)
        number = "a whole number" if kind is int else "a number"
        raise AdaptError(f"{flag} cannot be {reprlib.repr(text)}. Give {number} from {least} to {most}.")

    parser.add_argument(flag, type=parse, **options)


def _require_utf8(argument: str, name: str) -> None:
    try:
        argument.encode()
    except UnicodeEncodeError:
        raise AdaptError(f"{name} is not UTF-8. Convert it, or set the terminal to UTF-8.") from None


def _documents(path: Path) -> Iterator[str]:
    from adapt.corpus import read_documents
    from adapt.recipe import Source

    return read_documents(Source(path=path))


def _locate_tokenizer(name: str) -> Path:
    from adapt.hub import PinnedHub

    path = Path(name)
    if path.is_file():
        return path
    if path.suffix in (".json", ".model"):
        raise AdaptError(f"There is no file at {name}. Check the path.")
    return PinnedHub().fetch_model(name, weights=False)
