"""The source files that determine a run's result: dcsnet's own, and those of plug-ins."""

import ast
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

PACKAGES = ("topology", "protocol", "node", "launch")
# Runs stored before keys included a code digest. Their keys have no version suffix.
FORMAT_1_VERSION = "0.1.0"


def list_package_files() -> dict[str, Path]:
    """Return dcsnet's source and weight files, keyed by their path within the distribution."""
    return {
        name: file
        for package in PACKAGES
        for name, file in _list_module_files(package, (".py", ".npz")).items()
    }


def list_plugin_files(location: str) -> dict[str, Path]:
    """Return the source files that the plug-in at `location`, a module or a file, depends on.

    Imports are followed recursively, except into the standard library and installed libraries.
    A plug-in file is not listed itself, because it is hashed with the run's other input files.
    """
    is_file = location.endswith(".py")
    files = {} if is_file else _list_module_files(location.partition(".")[0])
    sources = [Path(location)] if is_file else files.values()
    return files | list_imported_files(name for file in sources for name in _find_imports(file))


def list_imported_files(modules: Iterable[str]) -> dict[str, Path]:
    """Return the source files of `modules` and of their imports, except dcsnet's and libraries'."""
    files: dict[str, Path] = {}
    pending, visited = list(modules), {*sys.stdlib_module_names, *PACKAGES, "__main__", ""}
    library_directories = {sysconfig.get_path(kind) for kind in ("purelib", "platlib")}
    while pending:
        if (module := pending.pop().partition(".")[0]) not in visited:
            visited.add(module)
            imported = _list_module_files(module, excluded=library_directories)
            files |= imported
            pending += (name for file in imported.values() for name in _find_imports(file))
    return files


def _list_module_files(
    module: str, suffixes: tuple[str, ...] = (".py",), excluded: Collection[str] = ()
) -> dict[str, Path]:
    """List a top-level module's files without importing it, unless it is in `excluded`."""
    spec = sys.modules[module].__spec__ if module in sys.modules else find_spec(module)
    if not spec:
        return {}
    roots = map(Path, spec.submodule_search_locations or [spec.origin or module])
    return {
        file.relative_to(root.parent).as_posix(): file
        for root in roots
        if not any(map(root.is_relative_to, excluded))
        for file in (root, *root.rglob("[!.]*"))
        if file.suffix in suffixes
    }


def _find_imports(file: Path) -> Iterator[str]:
    """Yield the module of each absolute import statement in `file`."""
    with suppress(SyntaxError):  # Python cannot import such a file either.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module
