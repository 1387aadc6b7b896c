"""The public names, and the start of the program."""

from __future__ import annotations

import sys

from ..clean.run import clean
from ..model.errors import UsageError
from ..model.results import Finding, Result
from ..report.receipts import verify
from ..report.report import Report
from ..scan.run import scan
from ..selfcheck.run import selfcheck
from .main import main

__all__ = ["Finding", "Report", "Result", "UsageError", "clean", "main", "scan", "selfcheck", "verify"]


if __name__ == "__main__":
    if ord("é"[0]) != 0xE9:  # its rules for names in other alphabets would be wrong
        print(
            "erasure-selfcheck: a PowerShell pipe has spoilt this script; run it as a file", file=sys.stderr
        )
        sys.exit(2)
    # What lies beside the script, or where it was piped, is the user's data and not a package.
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        del sys.path[0]
    sys.exit(main())
