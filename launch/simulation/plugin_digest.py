"""Hash users' plug-ins, so that `--resume` does not join epochs that different code computed.

Code that is imported is hashed by its source files. Code in the calling script or notebook is
hashed by its bytecode and the global variables that it reads, so that the rest of the script may
be edited. Closure variables, defaults and attributes are hashed in both cases.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType

from launch.code_version import PACKAGES, list_imported_files, list_plugin_files
from launch.simulation.plan import Plan

# These identify a ufunc, and the function within `functools.cache`, `classmethod` and `property`.
IDENTIFYING_ATTRIBUTES = ("__name__", "__wrapped__", "fget")
type Scalar = bool | int | float | complex | str | bytes | None


def compute_plugin_digest(plan: Plan) -> bytes:
    """Return the SHA-256 digest of the plug-ins that are not built in; empty if there are none."""
    options, digests = plan.settings.flat(), b""
    plugins = {
        "method": plan.method,
        "sensing": plan.sensing_family,
        "prior": plan.params.get("prior"),
        "consensus": plan.consensus,
        "link_model": plan.link_model,
    }
    for option, plugin in plugins.items():
        location, separator, _ = (options[option] or "").rpartition(":")
        if not separator:
            continue
        digest, modules = hashlib.sha256(), set[str]()
        for scalar in _flatten_object(plugin, modules):
            digest.update(scalar if isinstance(scalar, bytes) else repr(scalar).encode())
        files = list_imported_files(modules)
        if location.endswith(".py"):
            files |= {Path(location).name: Path(location)} | list_plugin_files(location)
        elif not _is_script(location) and location.partition(".")[0] not in PACKAGES:
            files |= list_plugin_files(location)
        for _, file in sorted(files.items()):
            digest.update(file.read_bytes())
        digests += digest.digest()
    return digests


def _flatten_object(root: object, modules: set[str]) -> Iterator[Scalar]:
    """Yield the scalars that `root` consists of, and add the modules that it uses to `modules`."""
    pending, visited = [root], dict[int, tuple[int, object]]()
    while pending:
        value = pending.pop()
        if isinstance(value, bool | int | float | complex | str | bytes | None):
            yield from (type(value).__name__, value)
        elif type(value) is tuple:
            yield len(value)
            pending += value
        elif id(value) in visited:
            yield visited[id(value)][0]
        else:
            visited[id(value)] = len(visited), value  # The reference keeps the id unique.
            pending.append(_get_parts(value, modules))


def _get_parts(value: object, modules: set[str]) -> tuple[object, ...]:
    """Return the objects that determine the behaviour of `value`."""
    match value:
        case ModuleType():
            modules.add(value.__name__)
            return (value.__name__,)
        case FunctionType():
            captured = value.__closure__, value.__defaults__, value.__kwdefaults__
            if not _is_script(value.__module__):
                modules.add(value.__module__)
                return value.__module__, value.__qualname__, *captured
            names = _find_arguments(value.__code__, "LOAD_GLOBAL", "LOAD_NAME")
            modules.update(_find_arguments(value.__code__, "IMPORT_NAME"))
            return value.__code__, *map(value.__globals__.get, names), *captured
        case type() if not _is_script(value.__module__):
            modules.add(value.__module__)
            return value.__module__, value.__qualname__
        case type():
            # Special attributes other than methods hold line numbers and caches.
            members = vars(value).items()
            return value.__bases__, *((k, v) for k, v in members if k[:2] != "__" or callable(v))
        case CodeType():
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        case CellType():
            with suppress(ValueError):  # The variable is unbound.
                return (value.cell_contents,)
        case set() | frozenset():
            return tuple(sorted(value, key=repr))
    # Any other object has the parts that `pickle` would store; a file or a lock has only its type.
    with suppress(Exception):
        if isinstance(reduced := value.__reduce_ex__(4), tuple):
            return *reduced[:3], *(tuple(items or ()) for items in reduced[3:5])
    return type(value), *(getattr(value, name, None) for name in IDENTIFYING_ATTRIBUTES)


def _is_script(module: str) -> bool:
    """Return whether `module` names code that was not imported, but run as a script or string."""
    return sys.modules.get(module) in (None, sys.modules["__main__"])


def _find_arguments(code: CodeType, *operations: str) -> Iterator[str]:
    """Yield the argument of each of `operations` in `code`, including its nested functions."""
    yield from (item.argval for item in dis.get_instructions(code) if item.opname in operations)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _find_arguments(constant, *operations)
