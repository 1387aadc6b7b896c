"""Write the same records in many containers. Each writer takes a folder and a list of dicts."""

import base64
import csv
import gzip
import io
import json
import pickle
import zipfile
from xml.sax.saxutils import escape

import pytest
from support import database


def as_lines(records, **how):
    return "".join(json.dumps(record, **how) + "\n" for record in records)


def as_table(records, **how):
    writer = csv.DictWriter(text := io.StringIO(), records[0], **how)
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def as_msgpack(item):
    if isinstance(item, (list, dict)):
        parts = item if isinstance(item, list) else [part for pair in item.items() for part in pair]
        return bytes([(0x90 if isinstance(item, list) else 0x80) + len(item)]) + b"".join(
            map(as_msgpack, parts)
        )
    if isinstance(item, int):
        return b"\xce" + item.to_bytes(4, "big")
    size = len(item.encode())
    return (bytes([0xA0 + size]) if size < 32 else bytes([0xD9, size])) + item.encode()


def as_workbook(records):
    rows = [list(records[0]), *(list(map(str, record.values())) for record in records)]
    texts = sorted({text for row in rows for text in row})
    cells = ("".join(f'<c t="s"><v>{texts.index(text)}</v></c>' for text in row) for row in rows)
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/worksheets/sheet1.xml", "".join(f"<row>{row}</row>" for row in cells))
        book.writestr("xl/sharedStrings.xml", "".join(f"<si><t>{escape(text)}</t></si>" for text in texts))
    return data.getvalue()


def file_of(encode):
    def write(folder, records):
        data = encode(records)
        (folder / "data").write_bytes(data if isinstance(data, bytes) else data.encode())

    return write


def table_of(create, pragma="page_size=4096"):
    def write(folder, records):
        with database(folder / "app.db", pragma) as db:
            db.execute(create.format(", ".join(records[0])))
            marks = ", ".join("?" * len(records[0]))
            db.executemany(f"INSERT INTO t VALUES ({marks})", [list(record.values()) for record in records])

    return write


def blobs_of(encode):
    return lambda folder, records: table_of("CREATE TABLE t({})")(folder, [{"b": encode(r)} for r in records])


def keys_and_values(folder, records):
    rows = [{"owner": n, "key": k, "value": v} for n, record in enumerate(records) for k, v in record.items()]
    table_of("CREATE TABLE t({})")(folder, rows)


def columnar(name):
    def write(folder, records):
        table = pytest.importorskip("pyarrow").Table.from_pylist(records)
        if name == "lance":
            pytest.importorskip("lance").write_dataset(table, folder / "t.lance", data_storage_version="2.0")
        elif name == "parquet":
            pytest.importorskip("pyarrow.parquet").write_table(table, folder / "t.parquet")
        else:
            pytest.importorskip("pyarrow.feather").write_feather(table, folder / "t.arrow", "uncompressed")

    return write


CONTAINERS = {
    "JSON Lines": file_of(as_lines),
    "one line of JSON": file_of(lambda records: json.dumps(records, ensure_ascii=False)),
    "indented JSON": file_of(lambda records: json.dumps({"items": records}, indent=2)),
    "JSON in JSON": file_of(lambda records: as_lines({"body": json.dumps(record)} for record in records)),
    "gzip": file_of(lambda records: gzip.compress(as_lines(records).encode())),
    "base64": file_of(lambda records: json.dumps(base64.b64encode(as_lines(records).encode()).decode())),
    "CSV": file_of(as_table),
    "CSV for Excel": file_of(
        lambda rows: as_table(rows, delimiter=";", quoting=csv.QUOTE_ALL).encode("utf-16")
    ),
    "YAML": file_of(
        lambda rows: "".join("- " + "  ".join(f"{k}: {v}\n" for k, v in r.items()) for r in rows)
    ),
    "pickle": file_of(pickle.dumps),
    "workbook": file_of(as_workbook),
    "rows": table_of("CREATE TABLE t({})"),
    "rows in UTF-16": table_of("CREATE TABLE t({})", "encoding='UTF-16le'"),
    "word index": table_of("CREATE VIRTUAL TABLE t USING fts5({})"),
    "trigram index": table_of("CREATE VIRTUAL TABLE t USING fts5({}, tokenize=trigram)"),
    "keys and values": keys_and_values,
    "pickled rows": blobs_of(pickle.dumps),
    "msgpack rows": blobs_of(as_msgpack),
}
