"""docs/remedies.md says what the code does. `python3 tests/test_remedies_page.py` writes its tables anew."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/remedies.md"
sys.path.insert(0, str(ROOT))

import erasure_selfcheck as es  # noqa: E402


def cure(cause):
    return str(cause.fix).replace("` removes it", "`")


def remedy(kind):
    return kind.cost or "SQLite's"


TABLES = {
    "| store | its remedy |": [[f"`{kind.name}`", remedy(kind)] for kind in es.STORES],
    "| cause | why the data stays |": [
        [f"`{id}`", c.why, cure(c), c.upstream] for id, c in es.CAUSES.items()
    ],
}


def with_tables(page):
    for header, rows in TABLES.items():
        table = re.search(rf"(?m)^{re.escape(header)}.*\n.*\n((?:\|.*\n)*)", page)
        lines = (f"| {' | '.join(row)} |\n".replace("|  |", "| |") for row in rows)
        page = page[: table.start(1)] + "".join(lines) + page[table.end(1) :]
    return page


def test_the_page_has_every_cause_and_store_as_the_code_words_it():
    page = PAGE.read_text("utf-8")
    assert page == with_tables(page), "run python3 tests/test_remedies_page.py"


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text("utf-8")), "utf-8")
