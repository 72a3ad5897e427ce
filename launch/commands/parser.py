"""Parse a command's arguments, on rank 0."""

import argparse
from types import ModuleType, SimpleNamespace
from typing import NoReturn

from launch.commands import COMMANDS, HELP_FLAGS
from launch.errors import InputError
from launch.options import suggest_name


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def parse_arguments(name: str, command: ModuleType, argv: list[str]) -> SimpleNamespace | None:
    """Return the arguments of `command`, or None after printing its help."""
    listing = "".join(f"\n  {other:9}{purpose}" for other, purpose in COMMANDS.items())
    parser = Parser(
        f"python -m launch {name}".removesuffix(" run"),
        usage="%(prog)s [command] [options]" if name == "run" else None,
        description=f"{command.__doc__}\n\ncommands:{listing}"
        if name == "run"
        else command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.add_arguments(parser)
    if HELP_FLAGS.intersection(argv):
        parser.print_help()
        return None
    # Unlike `argparse.Namespace`, this does not make the other ranks import `argparse`.
    arguments, unknown = parser.parse_known_args(argv, SimpleNamespace())
    if unknown:
        hint = suggest_name(unknown[0].partition("=")[0], parser._option_string_actions)
        raise InputError(
            f"there is no option {unknown[0]}; {hint if hint.endswith('?') else 'see --help'}"
        )
    return arguments
