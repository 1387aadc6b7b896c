"""The command line of `clean`."""

from __future__ import annotations

from collections.abc import Sequence

from ..clean.run import CleanOptions, run_clean
from ..model.errors import UsageError
from ..process.mounts import old_folder
from ..read.paths import real_path
from .common import check_outputs, deliver, new_parser, parse_arguments
from .scan import add_search_options, search_files, search_from

USER_HELP = "a mem0 user, LlamaIndex document or Agents session whose leftovers go too; repeatable"
REMOVE_HELP = "also take out its live records of these people, and those without an owner; repeatable"
CLEAN_HELP = """\
Stop your application first. No file of SOURCE is changed. A PLACE is FILE, FILE:TABLE
or FILE:TABLE:RECORD, relative to SOURCE. Each part is a glob, and scan prints them.

examples:
  %(prog)s ./data --swap --requests erased.csv
  %(prog)s ./data --swap --requests erased.csv --remove 'logs/*' --dry-run
  %(prog)s ./data ./data.clean

exit: 0 nothing is left, 1 something is left for you to decide, 2 wrong use,
      3 no verdict: there is no copy, or a store in it was copied unchanged"""


def clean_command(argv: Sequence[str]) -> int:
    parser = new_parser("clean", "Copy a folder without its deleted data, and prove the rest.", CLEAN_HELP)
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a folder with stores at any depth")
    add("dest", metavar="DEST", nargs="?", help="the new folder, without --swap")
    add("--swap", action="store_true", help="put the copy in the place of SOURCE, which becomes SOURCE.old")
    add("--user", action="append", default=[], metavar="[PATH:]ID", help=USER_HELP)
    add("--remove", action="append", default=[], metavar="PLACE", help=REMOVE_HELP)
    add(
        "--dry-run", action="store_true", help="list the stores, and the records that would go; write nothing"
    )
    add_search_options(parser)
    given = parse_arguments(parser, argv)
    for path in filter(None, [given.output, given.receipt]):
        if real_path(path).is_relative_to(real_path(given.source)):
            raise UsageError("--output and --receipt have to lie outside SOURCE, which is never changed")
    check_outputs(given, [given.dest or str(old_folder(real_path(given.source))), *search_files(given)])
    options = CleanOptions(given.source, given.dest, given.swap, given.user, given.dry_run, given.remove)
    report = run_clean(options, search_from(given), progress=True)
    report.allow_present = given.allow_present
    return deliver(report, given)
