"""--purge runs what `clean` runs, and judges the scratch store again."""

import json
import subprocess
import sys

import pytest
from cleaning import patched_script

HARM = """
@after(SQLiteStore, "clean")
def _(store, job):
    with connect(store.root) as db:
        db.execute("DELETE FROM memories WHERE rowid = 50")  # one filler record
"""
NO_PROOF = "SQLiteStore.survivors = lambda self, job: iter(())"
NEVER_WROTE = """
@after(SQLiteStore, "clean")
def _(store, job):
    assert not [item for item in gc.get_objects() if isinstance(item, Backend)]
"""


@pytest.mark.parametrize(
    "code, after",
    [
        (NEVER_WROTE, "absent"),
        ("SQLiteStore.clean = lambda self, job: None", "PRESENT"),
        ("SQLiteStore.clean = lambda self, job: 1 / 0", "error"),
        (HARM, "control-failed"),
        (HARM + NO_PROOF, "control-failed"),
    ],
    ids=["works", "idle", "raises", "harms", "harms unproven"],
)
def test_a_remedy_counts_only_if_it_works_and_spares_the_rest(tmp_path, code, after):
    words = "sqlite --scenario busy --purge --set sqlite.fts=on --format json".split()
    done = subprocess.run([sys.executable, patched_script(tmp_path, code), *words], capture_output=True)
    (row,) = json.loads(done.stdout)["results"]
    assert (row["after_purge"], done.returncode, row["remedy"]["code"]) == (after, 1, "clean(source, dest)\n")
