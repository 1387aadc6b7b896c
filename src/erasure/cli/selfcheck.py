"""The command line of the self-check."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..model.results import NOT_INSTALLED
from ..report.lines import SCENARIO_WORDS
from ..selfcheck.run import selfcheck
from ..stores.backend import WAYS, Missing, is_installed
from ..stores.markers import SCENARIOS
from ..stores.table import BACKENDS
from .common import EXIT_CODES, check_outputs, deliver, emit, new_parser, parse_arguments

if TYPE_CHECKING:
    import argparse


SELFCHECK_HELP = f"""\
other commands (each has its own --help):
  scan PATH ...        search a real folder for erased people, read-only
  clean SOURCE --swap  replace a real folder by a copy without its deleted data
  verify FILE          check a receipt log

examples:
  %(prog)s                                  every installed backend
  %(prog)s chroma mem0 --purge              and what makes it go
  %(prog)s chroma --until-gone              and when it goes by itself
  %(prog)s --app my_store.py                your own stack
  %(prog)s chroma --baseline known.json     in CI: fail on new residue

{EXIT_CODES}"""


def list_backends() -> int:
    for backend in BACKENDS.values():
        try:
            state = f"installed {backend.version() or ''}" if is_installed(backend) else ""
        except Missing as error:
            state = f"{NOT_INSTALLED}: {error}"
        emit(f"{backend.name:21} {state or f'{NOT_INSTALLED}: {backend.install_hint()}'}\n")
        emit("".join(f"  --set {backend.name}.{option}=...\n" for option in backend.settings))
    return 0


def selfcheck_parser() -> argparse.ArgumentParser:
    purpose = "Find out, on scratch stores, whether a backend's delete() removes the bytes."
    parser = new_parser("", purpose, SELFCHECK_HELP)
    add, repeatable = parser.add_argument, functools.partial(parser.add_argument, action="append", default=[])
    add("backends", nargs="*", metavar="BACKEND", help="default: all that are installed")
    repeatable("--app", metavar="FILE.py", help="check your own Store class")
    sizes = "; ".join(f"{name}: {words}" for name, words in SCENARIO_WORDS.items())
    add("--scenario", choices=[*SCENARIOS, "all"], help=f"{sizes}; default: quiet and busy")
    add("--delete", choices=[*WAYS, "all"], default="id", help="how to delete; default: id")
    add("--purge", action="store_true", help="try the remedy, on the scratch store only")
    counting = "count writes until the residue leaves; default: at most 1200"
    add("--until-gone", nargs="?", type=int, const=1200, metavar="MAX", help=counting)
    repeatable("--set", metavar="NAME.OPTION=VALUE", help="see --list")
    add("--baseline", metavar="FILE", help="an earlier JSON report: only new residue fails")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for each step; default: 120")
    add("--keep", metavar="DIR", help="keep copies of the scratch stores there")
    add("--list", action="store_true", help="list the backends and their options")
    return parser


def selfcheck_command(argv: Sequence[str]) -> int:
    given = parse_arguments(selfcheck_parser(), argv)
    if given.list:
        return list_backends()
    check_outputs(given, given.app)
    passed_on = ("scenario", "delete", "purge", "until_gone", "baseline", "allow_present", "timeout", "keep")
    arguments = {name: getattr(given, name) for name in passed_on}
    options = dict(text.partition("=")[::2] for text in given.set)
    report = selfcheck(*given.backends, apps=given.app, options=options, progress=True, **arguments)
    return deliver(report, given)
