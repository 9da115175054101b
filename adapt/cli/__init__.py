"""The `adapt` command. Each module here declares one subcommand, and imports its work only when run."""

import argparse
import errno
import sys
from collections.abc import Sequence

from adapt.cli import check, compare, evaluate, export, generate, new, push, run, tokenizers
from adapt.errors import AdaptError, Stopped

_COMMANDS = {
    "run": run,
    "check": check,
    "new": new,
    "tokenizers": tokenizers,
    "compare": compare,
    "evaluate": evaluate,
    "generate": generate,
    "export": export,
    "push": push,
}
_MENDABLE = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
    errno.EACCES,
    errno.EROFS,
    errno.ENOTDIR,
    errno.EEXIST,
    errno.EISDIR,
    errno.ENAMETOOLONG,
)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="adapt", description="Teach a pretrained LLM a new language.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        command.declare(subparsers.add_parser(name, help=command.__doc__, description=command.__doc__))
    if not arguments or arguments[0] not in _COMMANDS:
        parser.parse_args(arguments)  # Prints the help or the fault, and exits.
    # Intermixed, so that overrides may stand after flags.
    options = subparsers.choices[arguments[0]].parse_intermixed_args(arguments[1:])

    from adapt.console import show_log

    show_log()
    try:
        _COMMANDS[arguments[0]].execute(options)
    except AdaptError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        if error.errno not in _MENDABLE:
            raise
        print(f"error: {error}. Mend that, and the same command goes on.", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        return 128 + interrupt.signal if isinstance(interrupt, Stopped) else 130
    return 0
