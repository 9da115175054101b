"""Continue a prompt, to see what a model writes."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from adapt.errors import AdaptError

MODEL_HELP = "a Hub id, a model's folder or a run folder"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("prompt", metavar="PROMPT")
    parser.add_argument("--max-new-tokens", type=int, default=64, metavar="N", help="default: %(default)s")
    parser.add_argument(
        "--temperature", type=float, default=0.8, help="0 takes the likeliest tokens (default: %(default)s)"
    )
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")


def execute(options: Namespace) -> None:
    if options.max_new_tokens < 1 or not options.temperature >= 0:
        raise AdaptError("--max-new-tokens must be positive, and --temperature cannot be negative.")
    if not 0 <= options.seed < 2**32:
        raise AdaptError(f"--seed is out of range. Give one from 0 to {2**32 - 1}.")
    require_utf8(options.prompt, "The prompt")
    folder = locate_model(options.model)

    from adapt.evaluation.writing import generate

    sampling = {"tokens": options.max_new_tokens, "temperature": options.temperature, "seed": options.seed}
    print(generate(folder, options.prompt, **sampling))


def require_utf8(argument: str, name: str) -> None:
    try:
        argument.encode()
    except UnicodeEncodeError:
        raise AdaptError(f"{name} is not UTF-8. Convert it, or set the terminal to UTF-8.") from None


def locate_model(name: str) -> Path:
    from adapt.hub import fetch_model
    from adapt.pipeline.folder import RunFolder

    run = RunFolder(Path(name).absolute())
    if not run.manifest.exists():
        return fetch_model(name, weights=True)
    if not run.model.exists():
        raise AdaptError(f"The run in {name} has no model yet. Finish it, or `adapt export` a checkpoint.")
    return run.model
