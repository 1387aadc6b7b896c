"""One folder may hold several stores, at any depth, and inside each other."""

import os
import subprocess
import sys

import pytest
from cleaning import KEPT, notes, run_patched, tree
from support import MAIL, need

import erasure_selfcheck as es

OPEN = """
import sys, chromadb, lancedb
folder, gone, kept = sys.argv[1:]
chroma = chromadb.PersistentClient(folder).get_or_create_collection("people", embedding_function=None)
lance = lancedb.connect(folder + "/tables/2026")
"""
WRITE = """
chroma.add(["a", "b"], [[1.0, 2.0], [3.0, 4.0]], documents=[gone, kept])
chroma.delete(["a"])
lance.create_table("people", [{"id": 1, "mail": gone}, {"id": 2, "mail": kept}]).delete("id = 1")
"""
READ = """
found = chroma.query([[3.0, 4.0]], n_results=5)
assert (found["documents"], found["distances"]) == ([[kept]], [[0.0]])
assert lance.open_table("people").to_arrow().to_pylist() == [{"id": 2, "mail": kept}]
"""


def with_libraries(code, folder):
    subprocess.run([sys.executable, "-c", OPEN + code, folder, MAIL, KEPT], check=True)


@pytest.mark.libraries
def test_stores_inside_each_other(tmp_path):
    need("chroma", "lancedb")
    old, new = tmp_path / "old", tmp_path / "new"
    with_libraries(WRITE, old)
    for name in ("store.json", "tables/2026/people.lance/notes"):
        notes(old / name)
    before = tree(old)
    report = es.clean(old, new, values=MAIL)
    assert [(unit.store, unit.path, unit.state) for unit in report.stores] == [
        ("chroma", ".", "cleaned"),
        ("sqlite", "store.json", "cleaned"),
        ("lance", "tables/2026/people.lance", "cleaned"),
        ("sqlite", "tables/2026/people.lance/notes", "cleaned"),
    ]
    assert (report.exit_code, tree(old)) == (0, before)
    with_libraries(READ, new)


FOLDER_STORE = """
class Outer(Store):
    name, landmarks = "outer", ("outer.json",)
    def owns(self, path): return path.name == "outer.json"
    def survivors(self, job): return iter(())
    def clean(self, job): (self.root / "inner/notes.db").unlink()
STORE_KINDS["outer"] = Outer
marked = stores_marked_by
def stores_marked_by(path): return [Outer(Path(path).parent)] if path.endswith(".json") else marked(path)
"""


def test_a_remedy_that_removes_a_store_inside_its_folder_fails_the_proof(tmp_path):
    notes(tmp_path / "old/inner/notes.db")
    (tmp_path / "old/outer.json").touch()
    status, report = run_patched(tmp_path, FOLDER_STORE, tmp_path / "old", tmp_path / "new")
    assert (status, report["written"]) == (3, False)
    assert report["results"][0]["problems"][0].endswith(f"not its store's: inner{os.sep}notes.db")
