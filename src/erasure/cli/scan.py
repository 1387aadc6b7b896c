"""The command line of `scan`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..model.errors import UsageError
from ..scan.run import run_scan
from ..scan.search import Search, checked_search
from ..scan.values import read_values, read_vectors
from .common import EXIT_CODES, check_outputs, deliver, new_parser, parse_arguments

if TYPE_CHECKING:
    import argparse


SCAN_HELP = f"""\
examples:
  %(prog)s ./data --requests erased.csv  one verdict for each person
  %(prog)s ./data --values erased.txt    one value a line
  %(prog)s ./data --values -             from standard input
  %(prog)s ./data                        count deleted records

{EXIT_CODES}"""


def add_search_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to search for").add_argument
    repeatable = functools.partial(add, action="append", default=[])
    repeatable("--requests", metavar="FILE", help="CSV or .xlsx, one person a row; - for standard input")
    repeatable("--columns", metavar="A,B", help="to search for; default: name, e-mail, phone, address, id")
    repeatable("--label", metavar="COLUMN", help="printed in place of a name; default: the ticket")
    # Both go to one list, so that values are numbered in the order given.
    repeatable("--value", dest="values", metavar="TEXT", help="repeatable")
    repeatable("--values", type=Path, metavar="FILE", help="one a line; - for standard input")
    repeatable("--vectors", metavar="FILE", help="JSON arrays of numbers")
    repeatable(
        "--control", metavar="TEXT", help="a value known to be there; unless it is found, nothing is absent"
    )
    repeatable("--exclude", metavar="GLOB", help="a relative path to leave out; repeatable")
    repeatable("--accept", metavar="PLACE=REASON", help="what is found there may stay; repeatable")
    add("--literal", action="store_true", help="plain byte search: no other cases or encodings")


def search_files(given: argparse.Namespace) -> list[str]:
    """The files that those options name."""
    return [*given.requests, *given.vectors, *(str(v) for v in given.values if isinstance(v, Path))]


def search_from(given: argparse.Namespace) -> Search:
    """Read and check what those options name."""
    single = {name: getattr(given, name) for name in ("requests", "label", "control")}
    for name in (name for name, items in single.items() if len(items) > 1):
        raise UsageError(f"--{name} takes one value")
    values, sources = list[str](), list[tuple[str, str]]()
    for item in given.values:
        values += read_values(str(item)) if isinstance(item, Path) else [item]
        sources.append(("--values", str(item) if isinstance(item, Path) else "-"))
    return checked_search(
        values=values,
        vectors=[vector for source in given.vectors for vector in read_vectors(source)],
        columns=",".join(given.columns) if given.columns else None,
        literal=given.literal,
        exclude=given.exclude,
        accept=given.accept,
        sources=sources + [("--vectors", source) for source in given.vectors],
        **{name: items[0] for name, items in single.items() if items},
    )


def scan_command(argv: Sequence[str]) -> int:
    parser = new_parser(
        "scan", "Search a real store, read-only. With no value, count its deleted records.", SCAN_HELP
    )
    parser.add_argument("paths", nargs="+", metavar="PATH", help="files and folders")
    add_search_options(parser)
    given = parse_arguments(parser, argv)
    check_outputs(given, [*given.paths, *search_files(given)])
    report = run_scan(given.paths, search_from(given), progress=True)
    report.allow_present = given.allow_present
    return deliver(report, given)
