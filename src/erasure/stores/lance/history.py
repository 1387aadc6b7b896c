"""Which version of a Lance table needs which file, and what of it was deleted."""

from __future__ import annotations

import functools
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ...formats.lance.files import Message
from ...formats.lance.manifest import Fragment, LanceIndex, lance_descriptor, lance_message, read_manifest
from ...model.places import LIVE_FRAGMENT
from ..base import Count, read_json, store_files

OLD_VERSION, HELD_VERSION, STRANDED = "old version", "tagged or branched version", "file of no version"
MARKED_FRAGMENT, DROPPED_COLUMN = "fragment with deleted rows", "fragment with a dropped column"
# A data file goes with its folder of blobs, and an index with all its files.
LANCE_PART = re.compile(
    r"data/(?P<blobs>[^/]+)(?=/.*\.blob$)|data/[^/]+\.lance$|data/\.tmp\w+$|_indices/[0-9a-f-]{36}(?=/)"
    r"|_deletions/[^/]+\.(?:arrow|bin)$|_transactions/[^/]+\.txn$|_versions/\d+\.manifest$"
)
LANCE_APPEND, LANCE_REWRITE = 100, 104  # operations of a transaction
# Those that take nothing away, unless the census shows it: also create, index, add a column, reserve, merge.
LANCE_ADDITIONS = {LANCE_APPEND, LANCE_REWRITE, 102, 103, 105, 107, 108}
TRANSACTION_NAME = re.compile(rb"\d{1,20}-[0-9a-f-]{36}\.txn")  # the version that it read, and a UUID
TRANSACTION_NAME_WITHIN = 4096  # bytes of a manifest's end, past its long list of fragments
# Index files with at most one entry for each row.
ROW_FOR_ROW = ("page_data.lance", "bitmap_page_lookup.lance", "auxiliary.idx", "*docs.lance")


def lance_manifests(table: Path) -> dict[int, Path]:
    """By version, newest first. Names of twenty digits count down."""
    found = [path for path in (table / "_versions").glob("*.manifest") if path.stem.isdigit()]
    versions = {
        2**64 - 1 - int(path.stem) if len(path.stem) == 20 else int(path.stem): path for path in found
    }
    return dict(sorted(versions.items(), reverse=True))


def lance_part(table: Path, path: Path) -> str:
    """The name by which a manifest would need this file. Empty for one that is not Lance's to remove."""
    match = LANCE_PART.match(path.relative_to(table).as_posix())
    return match[0] + (".lance" if match["blobs"] else "") if match else ""


class LanceHistory:
    """All versions of one table."""

    def __init__(self, root: Path) -> None:
        self.root, self.manifests = root, lance_manifests(root)
        self.current = read_manifest(self.manifests[max(self.manifests)])
        self.refs = {path.stem: read_json(path) for path in store_files(root, "_refs/*/*.json")}
        on_main = (ref for ref in self.refs.values() if not (ref.get("branch") or ref.get("parentBranch")))
        self.tagged = {ref.get("version") or ref["parentVersion"] for ref in on_main} & {*self.manifests}
        # Besides tags: branches, and versions that were committed outside the sequence.
        aside = [*store_files(root, "tree/**/_versions/*.manifest"), *root.glob("_versions/d*.manifest")]
        self.held, self.old = set[str](), set[str]()  # parts
        self.fragments, self.indexes = set[Fragment](), set[LanceIndex]()
        self.moved: set[str] = set()  # data files whose live rows compaction took elsewhere
        for manifest in map(read_manifest, [*aside, *map(self.manifests.__getitem__, self.tagged)]):
            self.held |= manifest.parts
            self.fragments.update(manifest.fragments)
        self.read_versions()

    def read_versions(self) -> None:
        """A version that was only appended to adds nothing. To read each would take quadratic time."""
        later, next_step = self.current, set[int]()
        for version, path in self.manifests.items():
            next_step = next_step if version + 1 in self.manifests else set()
            if LANCE_APPEND not in next_step:
                manifest = read_manifest(path)
                self.old |= manifest.parts
                self.fragments.update(manifest.fragments)
                self.indexes.update(manifest.indexes)
                self.moved |= manifest.parts - later.parts if LANCE_REWRITE in next_step else set()
                later = manifest
            names = TRANSACTION_NAME.findall(lance_message(path)[-TRANSACTION_NAME_WITHIN:])
            transaction = self.root / "_transactions" / b"".join(names[-1:]).decode()
            next_step = set(Message(lance_message(transaction)).fields if transaction.is_file() else ())

    @functools.cached_property
    def roles(self) -> dict[str, str]:
        """Each part that some version names."""
        roles = dict.fromkeys(self.old, OLD_VERSION) | dict.fromkeys(self.held, HELD_VERSION)
        roles |= dict.fromkeys(self.current.parts, "")
        for f in self.current.fragments:
            role = MARKED_FRAGMENT if f.deleted else DROPPED_COLUMN if f.has_dropped_column else LIVE_FRAGMENT
            roles |= dict.fromkeys(f.data, role)
        return roles

    def parts(self) -> dict[Path, str]:
        """The files on disk, each with its part."""
        return {
            path: lance_part(self.root, path) for path in store_files(self.root, "**/*") if path.is_file()
        }

    def is_stale(self, index: LanceIndex) -> bool:
        """Whether it covers rows that are gone, or has more entries than there are rows."""
        covered = [fragment for fragment in self.current.fragments if fragment.id in index.fragments]
        gone = index.fragments - {fragment.id for fragment in covered}
        if any(f.deleted and f.id in index.fragments for f in self.fragments):
            return True
        if gone or index.is_of_lists:
            return bool(gone - {f.id for f in self.fragments if f.data[0] in self.moved})
        files = (path for name in ROW_FOR_ROW for path in store_files(self.root / index.folder, name))
        return sum(lance_descriptor(path)[0] for path in files) > sum(f.rows for f in covered)

    def rows_left_behind(self, role: str, on_disk: set[str]) -> int:
        """The rows that were deleted or replaced, in files that the table no longer uses."""
        by_file = Counter[str]()
        for f in self.fragments:
            if files := [file for file in f.data if file in on_disk and self.roles[file] == role]:
                only_moved = self.moved.issuperset(files) and not f.has_dropped_column
                by_file[files[0]] = max(by_file[files[0]], f.deleted if only_moved else f.rows)
        return sum(by_file.values())

    def only_grew(self) -> bool:
        """Whether its whole history is there, and has no delete. Even one of no row leaves its text."""
        transactions = store_files(self.root, "_transactions/*.txn")
        if not max(self.manifests) == len(self.manifests) <= len(transactions):
            return False
        operations = (Message(lance_message(path)).fields for path in transactions)
        has_residue = any(count.cause and count.number for count in self.counts())
        return not has_residue and all(LANCE_ADDITIONS.intersection(fields) for fields in operations)

    def may_have_lost_a_version(self) -> bool:
        """Data of no version is shown to be dead only by a later commit that did without it."""
        version = max(self.manifests)
        unnamed = ((path, part) for path, part in self.parts().items() if part not in self.roles)
        stranded = [path for path, part in unnamed if part.startswith("data/")]
        committed = self.manifests[version].stat().st_mtime_ns
        starts = (path.name.partition("-")[0] for path in store_files(self.root, "_transactions/*.txn"))
        went_on = any(start.isdigit() and int(start) >= version for start in starts)
        return any(went_on or path.stat().st_mtime_ns > committed for path in stranded)

    def counts(self) -> Iterator[Count]:
        now, on_disk = self.current.fragments, {*self.parts().values()}
        rows = "Lance rows" if all(f.is_counted for f in self.fragments) else "Lance rows (at least)"
        stranded = {part for part in on_disk - {*self.roles} if part.startswith(("data/", "_indices/"))}
        own = (i for i in self.indexes if i.folder in on_disk and self.roles[i.folder] != HELD_VERSION)
        stale = {index.name for index in own if self.is_stale(index)}
        on_disk.update(f"data/{path.name}" for path in self.root.glob("tree/**/data/*.lance"))
        for cause, number, what in (
            ("fragment", sum(f.deleted for f in now), f"{rows} marked deleted"),
            ("old-version", self.rows_left_behind(OLD_VERSION, on_disk), f"{rows} left in old versions"),
            ("tag", self.rows_left_behind(HELD_VERSION, on_disk), f"{rows} held by a tag or branch"),
            ("column", sum(f.rows for f in now if f.has_dropped_column), f"{rows} with a dropped column"),
            ("stranded", len(stranded), "Lance files that no version names"),
        ):
            yield Count("", what, number, f"lance.{cause}", with_vectors=True)
        if stale:  # 0 is not reported: an index can keep the terms of a deleted row without showing it
            yield Count(
                "", "Lance indexes that cover deleted rows", len(stale), "lance.index", with_vectors=True
            )
        yield Count("", "old Lance versions", len(self.manifests) - 1)


def lance_history(root: Path) -> LanceHistory:
    """A scan asks once for each file with a hit, so it is kept until a version or tag comes or goes."""
    refs = frozenset((path, path.stat().st_mtime_ns) for path in store_files(root, "_refs/*/*.json"))
    return kept_history(root, frozenset(os.listdir(root / "_versions")), refs, os.stat(root).st_ctime_ns)


@functools.lru_cache(maxsize=1)
def kept_history(root: Path, *state: object) -> LanceHistory:
    return LanceHistory(root)
