"""Every numeric flag of the command line has a range, which is checked before any work."""

from argparse import ArgumentParser

import pytest

from adapt import cli
from adapt.recipe.values import MAX_VOCAB_SIZE

CHECK, TOKENIZERS = ["check", "absent.yaml"], ["tokenizers", "--corpus", "absent"]
LIMITS = [
    (CHECK, "--control", 50_000),
    (TOKENIZERS, "--vocab-size", MAX_VOCAB_SIZE),
    (TOKENIZERS, "--multi-vocab-size", MAX_VOCAB_SIZE),
    (TOKENIZERS, "--min-frequency", 10**9),
    *(
        (command, flag, most)
        for command in (["generate", "./absent", "rain"], ["chat", "./absent"])
        for flag, most in (("--max-new-tokens", 10**6), ("--temperature", 100), ("--seed", 2**32 - 1))
    ),
]


def parser_of(command):
    declare, _ = cli.COMMANDS[command]
    declare(parser := ArgumentParser())
    return parser


@pytest.mark.parametrize(("command", "flag", "most"), LIMITS)
def test_a_number_out_of_range_is_refused_before_anything_is_read(command, flag, most, capsys):
    options = parser_of(command[0]).parse_args([*command[1:], f"{flag}={most}"])
    assert getattr(options, flag[2:].replace("-", "_")) == most
    for value in (most + 1, -1, "9" * 5000, "inf", "nan", "many"):
        assert cli.main([*command, f"{flag}={value}"]) == 2
        error = capsys.readouterr().err
        assert error.startswith(f"error: {flag} cannot be") and error.endswith(f" to {most}.\n")


def test_no_flag_takes_a_number_without_a_range():
    actions = [action for command in cli.COMMANDS for action in parser_of(command)._actions]
    assert [action.dest for action in actions if action.type in (int, float)] == []


def test_a_temperature_that_would_overflow_is_greedy(tiny_base, capsys):
    written = []
    for temperature in ("0", "1e-45"):
        arguments = ["rain", "--max-new-tokens=3", f"--temperature={temperature}"]
        assert cli.main(["generate", str(tiny_base), *arguments]) == 0
        written.append(capsys.readouterr().out)
    assert written[0] == written[1]
