"""Dataclass fields as options: one definition serves the command line, TOML and Python.

A field is `Annotated[type, help]`, or `Annotated[type, help, path_kind]` if it can name a file.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args, get_origin

from launch.errors import InputError

if TYPE_CHECKING:
    import argparse

TYPE_NAMES = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}
ACCEPTED_TYPES: dict[type, type | tuple[type, ...]] = {
    int: Integral,
    float: Real,
    str: (str, os.PathLike, Real),
}

# "path": always a path. "name-or-path": a path if that file exists. "plugin": `file.py:name`.
type PathKind = Literal["path", "name-or-path", "plugin"]


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Option(NamedTuple):
    name: str
    help: str
    default: Any
    kind: type
    choices: tuple[Any, ...] = ()
    repeats: bool = False
    path_kind: PathKind | None = None

    @property
    def flag(self) -> str:
        return format_flag(self.name)

    def convert(self, value: object) -> Any:
        """Validate a value from TOML or Python, and convert it to the field's type."""
        if value is None:
            return self.default
        if self.repeats:
            items = value if isinstance(value, list | tuple | range) else [value]
            return tuple(map(self._convert_item, items))
        return self._convert_item(value)

    def _convert_item(self, value: object) -> object:
        if isinstance(value, bool) != (self.kind is bool) or not isinstance(
            value, ACCEPTED_TYPES.get(self.kind, self.kind)
        ):
            raise InputError(f"{self.flag} takes {TYPE_NAMES[self.kind]}, not {value!r}")
        if self.choices and value not in self.choices:
            hint = suggest_name(value, self.choices)
            raise InputError(f"{self.flag} has no choice {value!r}; {hint}")
        return self.kind(value)


@cache
def get_options(section: type) -> dict[str, Option]:
    """Return the options of the dataclass `section`, by field name."""
    options = {}
    for field in fields(section):
        kind, help_text, *path_kind = get_args(field.type)
        repeats = get_origin(kind) is tuple
        if repeats or type(None) in get_args(kind):
            kind = get_args(kind)[0]
        choices = get_args(kind) if get_origin(kind) is Literal else ()
        kind = type(choices[0]) if choices else kind
        options[field.name] = Option(
            field.name, help_text, field.default, kind, choices, repeats, *path_kind
        )
    return options


def build_section[T](section: type[T], values: Mapping[str, object]) -> T:
    """Instantiate `section` from those of `values` that are its fields."""
    options = get_options(section)  # type: ignore[arg-type]
    return section(**{k: options[k].convert(v) for k, v in values.items() if k in options})


def add_options(group: argparse._ArgumentGroup, section: type, skip: Collection[str] = ()) -> None:
    """Add the flags of `section`. A flag that the user omits is absent from the namespace."""
    import argparse  # Only rank 0 parses arguments.

    group.argument_default = argparse.SUPPRESS
    for option in get_options(section).values():
        if option.name in skip:
            continue
        text = option.help.replace("%", "%%")
        if option.kind is bool:
            action: Any = argparse.BooleanOptionalAction if option.default else "store_true"
            group.add_argument(option.flag, action=action, help=text)
            continue
        if option.choices:
            text += f"; one of {', '.join(map(str, option.choices))}"
        if option.default not in (None, ()):
            text += f" (default: {option.default})"
        repetition: Any = {"action": "extend", "nargs": "+"} if option.repeats else {}
        metavar = {int: "N", float: "X"}.get(option.kind, option.name.split("_")[-1].upper())
        group.add_argument(option.flag, type=option.kind, metavar=metavar, help=text, **repetition)


def suggest_name(name: object, valid_names: Iterable[object]) -> str:
    """Return a hint with the valid name closest to `name`, or else with all of them."""
    import difflib  # Imported here, like tomllib below, because few runs need it.

    names = sorted(map(str, valid_names))
    if matches := difflib.get_close_matches(str(name), names, n=1):
        return f"did you mean {matches[0]}?"
    return f"choose from {', '.join(names)}" if names else "there are none"


def read_toml(path: str | Path) -> dict[str, Any]:
    """Read a TOML file, with `max-iterations` and `max_iterations` as the same key."""
    import tomllib

    from launch.text_encoding import detect_encoding

    try:
        table = tomllib.loads(Path(path).read_text(detect_encoding(Path(path).read_bytes())))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a TOML file: {error}") from error
    return normalise_keys(table)


def normalise_keys[T](table: Mapping[str, T]) -> dict[str, T]:
    return {key.replace("-", "_"): value for key, value in table.items()}
