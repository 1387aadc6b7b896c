"""Rewrite a Lance table without its deleted rows, and list all that has to survive that."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...formats.lance.manifest import Manifest, lance_descriptor, read_manifest
from ..backend import finished
from ..base import CannotClean, store_files
from .history import LanceHistory, lance_manifests

STABLE_ROW_IDS = 2
KNOWN_LANCE_FEATURES = 63 | 1 << 18  # the last comes with an index on a table with stable row ids
LANCE_FOLDERS = ("data", "_versions", "_transactions", "_deletions", "_indices")
LANCE_BATCH = 256
VERSION_HINT = "latest_version_hint.json"  # the one file that Lance overwrites
REMAP_INDEX = "__lance_frag_reuse"  # Lance's own, for indexes that have yet to hear of a compaction
# A setting as an index file has it -> as the library takes it.
INDEX_SETTINGS = {
    "nbits": "num_bits",
    "min_ngram_length": "ngram_min_length",
    "max_ngram_length": "ngram_max_length",
    "batch_size": "zone_size",
    "bloomfilter_item": "number_of_items",
    "bloomfilter_probability": "probability",
    "rows_per_zone": "rows_per_zone",
    "page_size": "page_size",
}


def linked_table(root: Path, work: Path) -> tuple[Path, Any]:
    """A twin of hard links, and the library's table on it.

    LanceDB opens only a folder named *.lance, and may expire old versions at any commit. A branch is
    left out, as it names its parent by the path in SOURCE.
    """
    import shutil
    import tempfile

    import lancedb

    twin = Path(tempfile.mkdtemp(dir=work)) / "twin.lance"
    without_hint = shutil.ignore_patterns(VERSION_HINT)
    for name in (name for name in LANCE_FOLDERS if (root / name).exists()):
        shutil.copytree(root / name, twin / name, copy_function=os.link, ignore=without_hint)
    return twin, lancedb.connect(twin.parent).open_table(twin.stem)


def index_config(index: Any, folder: Path) -> Any:
    """The library lists few of an index's settings, so they are read from its files."""
    import lancedb.index

    files = store_files(folder, "*")
    stored = {key: value for path in files for key, value in lance_descriptor(path)[1].items()}
    kind, details = index.index_type, getattr(index, "index_details", None) or {}
    settings = {key: json.loads(stored[key]) for key in INDEX_SETTINGS if key in stored}
    if kind == "FTS":
        settings = {**details, **json.loads(stored["params"])}
    elif kind.startswith("Ivf"):
        partitions = json.loads(stored.get("lance:hnsw") or stored["lance:flat"])
        graph = json.loads(next(filter(None, partitions), "{}")).get("params", {})
        codes = json.loads(json.loads(stored["storage_metadata"])[0])
        settings = {**json.loads(stored["lance:index"]), **graph, **codes, "num_partitions": len(partitions)}
    elif kind == "Json" and (folder / "page_lookup.lance").exists():
        settings = {"path": details["path"], "target_index_type": "btree"}
    settings = {INDEX_SETTINGS.get(key, key): value for key, value in settings.items()}
    if kind != "FTS" and not kind.startswith("Ivf") and hasattr(lancedb.index, "ScalarPlugin"):
        return lancedb.index.ScalarPlugin(kind.lower(), settings or None)
    config = getattr(lancedb.index, kind.replace("IvfHnsw", "Hnsw"))
    return config(**{f.name: settings[f.name] for f in dataclasses.fields(config) if f.name in settings})


def index_plans(table: Any, root: Path, manifest: Manifest) -> dict[str, tuple[str, Any]]:
    """Name -> the column, and how to build it. The later segments of an index follow its first."""
    listed = {index.name: index for index in table.list_indices()}
    folders = {i.name: root / i.folder for i in reversed(manifest.indexes) if i.name != REMAP_INDEX}
    try:
        return {name: (*listed[name].columns, index_config(listed[name], at)) for name, at in folders.items()}
    except (LookupError, AttributeError, ValueError, OSError):
        raise CannotClean(
            "this LanceDB cannot build one of its indexes anew; use a newer one, or drop it"
        ) from None


def is_blob(field: Any) -> bool:
    return b"lance-encoding:blob" in (field.metadata or {}) or "lance.blob" in f"{field.type}{field.metadata}"


def has_inner_blob(field: Any) -> bool:
    inner = map(field.type.field, range(field.type.num_fields))
    return any(is_blob(child) or has_inner_blob(child) for child in inner)


def exact_values(table: Any, field: Any, batch: Any) -> Any:
    """Python's own types would round nanoseconds and be slow for vectors, and a blob is only a position."""
    import hashlib

    import pyarrow as pa

    column, kind = batch[field.name], field.type
    if is_blob(field) and hasattr(table, "fetch_blob_files") and not has_inner_blob(field):
        if any(place and place["blob_uri"] for place in column.to_pylist()):
            raise CannotClean("it has blobs that lie outside the table")
        files = table.fetch_blob_files(field.name, batch["_rowid"].to_pylist())
        return [None if file is None else hashlib.sha256(file.read()).digest() for file in files]
    if pa.types.is_fixed_size_list(kind) and pa.types.is_floating(kind.value_type):
        return [row.is_valid and row.values.to_numpy(zero_copy_only=False).tobytes() for row in column]
    is_fine_time = pa.types.is_temporal(kind) and kind.bit_width == 64
    return (column.view(pa.int64()) if is_fine_time else column).to_pylist()


def table_rows(table: Any, with_ids: bool) -> Iterator[Any]:
    schema = table.schema
    for batch in table.search().with_row_id(True).limit(None).to_batches(LANCE_BATCH):
        ids = [batch["_rowid"].to_pylist()] if with_ids else []
        yield from zip(*ids, *(exact_values(table, field, batch) for field in schema))


def lance_survivors(root: Path, work: Path) -> Iterator[tuple[str, Any]]:
    history, (_, table) = LanceHistory(root), linked_table(root, work)
    stable = bool(history.current.features & STABLE_ROW_IDS)
    yield "schema and settings", (history.current.settings, stable)
    for name, (column, config) in index_plans(table, root, history.current).items():
        # Training may choose fewer partitions, and a newer library spells out the options that are off.
        settings = {key: value for key, value in vars(config).items() if value and key != "num_partitions"}
        yield "indexes", (name, column, type(config).__name__, sorted(settings.items()))
    yield from (("rows", row) for row in table_rows(table, stable))
    for version in history.tagged:
        table.checkout(version)
        yield from (("tagged versions", (version, row)) for row in table_rows(table, with_ids=True))
    for path, part in history.parts().items():
        if part in history.held or not (part or path.parent == root / "_versions"):
            yield "tags, branches and other files", (path, path.stat().st_size, path.stat().st_mtime_ns)


def rewrite_table(twin: Path, table: Any, manifest: Manifest) -> None:
    """Compaction skips a fragment with few deletions or a dropped column. An update skips none."""
    import lancedb

    plans, fields = index_plans(table, twin, manifest), list(table.schema)
    for name in plans:  # its centroids, bounds and terms came from deleted rows too
        table.drop_index(name)
    if any(fragment.deleted or fragment.has_dropped_column for fragment in manifest.fragments):
        if any(has_inner_blob(f) or (is_blob(f) and not hasattr(table, "fetch_blob_files")) for f in fields):
            raise CannotClean("this LanceDB cannot rewrite its blobs and read them back")
        functions = json.loads((table.schema.metadata or {}).get(b"embedding_functions", "[]"))
        embedded = {function["source_column"] for function in functions}  # these may not be set alone
        column = min(fields, key=lambda f: (f.name in embedded, is_blob(f), f.type.num_fields)).name
        table.update(values_sql={column: f"`{column}`"})
    table.delete("false")  # the last commit's condition stays on disk, so this has to follow the user's
    rows = table.count_rows()
    builder = finished(finished(lancedb.connect_async(twin.parent)).open_table(twin.stem))
    for name, (column, config) in plans.items():
        if hasattr(config, "num_partitions"):
            config.num_partitions = max(1, min(config.num_partitions, rows))
        try:
            finished(builder.create_index(column, config=config, name=name))
        except (RuntimeError, ValueError):
            raise CannotClean(
                f"one of its indexes cannot be built from the {rows} rows left; drop it"
            ) from None


def check_no_clone(root: Path, top: Path) -> None:
    """A shallow clone reads another table's files, and that table keeps no record of it."""
    for other in (folder.parent for folder in top.rglob("_versions") if not folder.is_relative_to(root)):
        for manifest in map(read_manifest, lance_manifests(other).values()):
            if not manifest.has_base_paths:
                break
            if any((root / file).exists() for fragment in manifest.fragments for file in fragment.data):
                raise CannotClean("a shallow clone of it uses its files")


def clean_lance(root: Path, work: Path) -> Iterator[str]:
    old, (twin, table) = LanceHistory(root), linked_table(root, work)
    rewrite_table(twin, table, old.current)
    new = LanceHistory(twin)
    is_newer = new.current.formats - old.current.formats or new.current.features & ~old.current.features
    if is_newer and new.current.writer != old.current.writer:
        raise CannotClean(
            "another LanceDB wrote it, which may not read this one's formats; run clean with that"
        )
    # Not the library's cleanup, which refuses a tagged table, or spares files by their age.
    for path, part in old.parts().items():
        if part and part not in new.current.parts and part not in old.held:
            path.unlink()
    for path, part in new.parts().items():
        target = root / path.relative_to(twin)
        if (part in new.current.parts and not target.exists()) or path.name == VERSION_HINT:
            os.renames(path, target)
    for folder in (*root.glob("data/*"), *root.glob("_indices/*")):
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
    if old.refs:
        yield f"tags and branches kept, with all that they hold: {len(old.refs):,}"
