"""Continue a prompt, to see what a model writes."""

from argparse import ArgumentParser, Namespace

from adapt.errors import AdaptError


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a Hub id, a model's folder or a run folder")
    parser.add_argument("prompt", metavar="PROMPT")
    parser.add_argument("--max-new-tokens", type=int, default=64, metavar="N", help="default: %(default)s")
    parser.add_argument(
        "--temperature", type=float, default=0.8, help="0 takes the likeliest tokens (default: %(default)s)"
    )
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")


def execute(options: Namespace) -> None:
    from pathlib import Path

    from adapt.hub import fetch_model
    from adapt.pipeline.folder import RunFolder

    if options.max_new_tokens < 1 or not options.temperature >= 0:
        raise AdaptError("--max-new-tokens must be positive, and --temperature cannot be negative.")
    run = RunFolder(Path(options.model))
    folder = fetch_model(str(run.model.absolute()) if run.manifest.exists() else options.model, weights=True)

    from adapt.evaluation.models import generate

    print(
        generate(
            folder,
            options.prompt,
            tokens=options.max_new_tokens,
            temperature=options.temperature,
            seed=options.seed,
        )
    )
