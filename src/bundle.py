"""Join the modules of src/erasure into erasure_selfcheck.py, the one file that is shipped.

python3 src/bundle.py            write the script
python3 src/bundle.py --check    fail if it is stale
"""

from __future__ import annotations

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).resolve().with_name("erasure")
SCRIPT = PACKAGE.parents[1] / "erasure_selfcheck.py"
NOTICE = "# Generated from src/erasure by src/bundle.py. Edit the modules there, never this file."
BANNER_WIDTH = 100
# The folders, in the order of the script. A module imports only from its own and those before it.
ROOMS = "model match formats read stores process report scan clean selfcheck cli".split()


class Refused(Exception):
    """The modules would not mean the same once they are joined."""


class Module:
    """One source file, split into its imports and the rest."""

    def __init__(self, package: Path, name: str) -> None:
        source = (package / f"{name}.py").read_text("utf-8")
        tree = ast.parse(source)
        self.name, self.purpose = name, ast.get_docstring(tree) or ""
        if not self.purpose:
            raise Refused(f"{name} needs a docstring, which becomes its banner")
        self.body = tree.body[1:]
        self.imports: list[tuple[ast.stmt, bool]] = []  # (statement, is for annotations only)
        end = tree.body[0].end_lineno
        while self.body and (found := imports_in(self.body[0])):
            self.imports += found
            end = self.body.pop(0).end_lineno
        self.text = "\n".join(source.split("\n")[end:]).strip("\n")
        if any(is_relative(inner) for node in self.body for inner in ast.walk(node)):
            raise Refused(f"{name} imports a module below its top")

    def names(self) -> Iterator[str]:
        for node in self.body:
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                yield node.name
            elif isinstance(node, (ast.Assign, ast.AnnAssign)):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                yield from (n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name))

    @property
    def room(self) -> int:
        folder = self.name.partition("/")[0]
        if folder not in ROOMS:
            raise Refused(f"{self.name} is in none of the folders {', '.join(ROOMS)}")
        return ROOMS.index(folder)

    def sources(self) -> Iterator[tuple[str, bool]]:
        """(module of ours that it imports, whether for annotations only)."""
        parent = ".".join(["erasure", *self.name.split("/")[:-1]])
        for node, guarded in self.imports:
            assert isinstance(node, (ast.Import, ast.ImportFrom))
            if any(alias.asname for alias in node.names):
                raise Refused(f"{self.name} imports with `as`")
            if isinstance(node, ast.ImportFrom) and node.level:
                source = resolve_name("." * node.level + (node.module or ""), parent)
                yield "/".join(source.split(".")[1:]), guarded

    def section(self) -> str:
        purpose = [f"# {line}".rstrip() for line in self.purpose.splitlines()]
        return "\n".join([f"# ==== {self.name} ".ljust(BANNER_WIDTH, "="), *purpose, "", self.text])


def is_relative(node: ast.AST) -> bool:
    return isinstance(node, ast.ImportFrom) and node.level > 0


def imports_in(node: ast.stmt) -> list[tuple[ast.stmt, bool]]:
    guarded = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    nodes = node.body if isinstance(node, ast.If) and guarded else [node]
    return (
        [(n, guarded) for n in nodes]
        if all(isinstance(n, (ast.Import, ast.ImportFrom)) for n in nodes)
        else []
    )


def check_names(modules: Sequence[Module]) -> None:
    owners: dict[str, str] = {}
    for module in modules:
        for name in module.names():
            if name in owners:
                raise Refused(f"{name} is defined in both {owners[name]} and {module.name}")
            owners[name] = module.name


def in_order(modules: dict[str, Module]) -> list[Module]:
    """Folder by folder, and within one each module after those that it needs."""
    placed: dict[str, Module] = {}

    def place(module: Module, waiting: tuple[str, ...]) -> None:
        if module.name in waiting:
            raise Refused(f"{' and '.join(waiting[waiting.index(module.name) :])} import each other")
        for source, guarded in module.sources():
            if source not in modules or modules[source].room > module.room:
                raise Refused(f"{module.name} imports {source}, which is not in its folder or an earlier one")
            if not guarded and source not in placed:
                place(modules[source], (*waiting, module.name))
        placed[module.name] = module

    for module in sorted(modules.values(), key=lambda module: (module.room, module.name)):
        place(module, ())
    return list(placed.values())


def import_lines(modules: Sequence[Module], guarded: bool) -> list[str]:
    """The imports of the standard library, each once."""
    plain, named = set[str](), defaultdict[str, set[str]](set)
    for node in (node for module in modules for node, only in module.imports if only == guarded):
        if isinstance(node, ast.Import):
            plain.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level and node.module != "__future__":
            named[node.module or ""].update(alias.name for alias in node.names)
    lines = [f"import {name}" for name in sorted(plain)]
    return lines + [f"from {name} import {', '.join(sorted(named[name]))}" for name in sorted(named)]


def build(package: Path = PACKAGE) -> str:
    names = (path.relative_to(package).with_suffix("").as_posix() for path in package.rglob("[!_]*.py"))
    modules = in_order({name: Module(package, name) for name in names})
    check_names(modules)
    docstring = (package / "__init__.py").read_text("utf-8")
    lines = ["#!/usr/bin/env python3", NOTICE, docstring, "from __future__ import annotations", ""]
    lines += import_lines(modules, guarded=False)
    if for_annotations := import_lines(modules, guarded=True):
        lines += ["", "if TYPE_CHECKING:", *(f"    {line}" for line in for_annotations)]
    return "\n\n\n".join(["\n".join(lines), *(module.section() for module in modules)]) + "\n"


def main(arguments: Sequence[str]) -> str | None:
    """Returns what went wrong."""
    try:
        script = build().encode()
    except Refused as error:
        return f"bundle: {error}"
    if list(arguments) == ["--check"]:
        fresh = SCRIPT.exists() and SCRIPT.read_bytes() == script
        return None if fresh else f"{SCRIPT.name} is stale; run python3 src/bundle.py"
    if arguments:
        return __doc__
    SCRIPT.write_bytes(script)
    SCRIPT.chmod(0o755)
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
