"""The options that several commands have in common."""

from collections.abc import Collection, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from launch.options import add_options, build_section, read_toml
from launch.settings import OPTIONS, SECTIONS
from protocol.radio import Mote, Radio

if TYPE_CHECKING:
    import argparse


def add_run_options(parser: argparse.ArgumentParser, skip: Collection[str] = ()) -> None:
    parser.add_argument("--config", metavar="FILE", help="settings in TOML; options override them")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="(default: a new directory under results/runs/)"
    )
    for name, section in SECTIONS.items():
        add_options(parser.add_argument_group(name), section, skip)


def add_report_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-report", dest="report", action="store_false", help="skip recovery.png and report.html"
    )


def add_cost_options(parser: argparse.ArgumentParser) -> None:
    add_options(parser.add_argument_group("radio"), Radio)
    add_options(parser.add_argument_group("sensor"), Mote)


def create_cost_models(
    arguments: SimpleNamespace, config: Mapping[str, Any] | None = None
) -> tuple[Radio, Mote]:
    """Options that are not in `arguments` keep their values in `config`, that of a finished run."""
    options = {**(config or {}), **vars(arguments)}
    return build_section(Radio, options), build_section(Mote, options)


def get_provided_options(arguments: SimpleNamespace) -> dict[str, Any]:
    """Return the options of `--config`, overridden by those of the command line."""
    from_file = read_toml(arguments.config) if arguments.config else {}
    return from_file | {name: value for name, value in vars(arguments).items() if name in OPTIONS}
