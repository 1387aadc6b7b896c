"""What the tests of records and of --remove share."""

import itertools
import sqlite3
import uuid
from contextlib import closing

from support import snapshot

import erasure_selfcheck as es

HER = {"name": "Marit Oksendal", "email": "marit.oksendal@example.org"}
HIM = {"name": "Tobias Wrenfield", "email": "t.wrenfield@example.org"}
HER_NAME, HER_MAIL = HER.values()
COPIES = itertools.count()


def uid(number):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(number)))


def write(folder, name, data):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def build(folder, script, name="app.db"):
    folder.mkdir(exist_ok=True)
    with closing(sqlite3.connect(folder / name)) as db:
        db.executescript(f"PRAGMA synchronous = OFF; {script}")
    return folder / name


def column(path, query):
    with closing(sqlite3.connect(path)) as db:
        return [row[0] for row in db.execute(query)]


def named(findings):
    """PLACE -> its records."""
    places = {}
    for finding in (finding for finding in findings if finding.records):
        places.setdefault(es.pasteable_place(finding.file, finding.table), set()).update(finding.records)
    return places


def scanned(folder, person=HER, **how):
    """The person's result, and the findings of the census."""
    before = snapshot(folder)
    report = es.scan(folder, requests=[person], **how)
    assert snapshot(folder) == before
    assert not report.uncounted, report.render()
    return report.results[0], report.census.findings


def removed(folder, *places, people=(HER,), **how):
    """The copy and its report. SOURCE itself must not change."""
    before, copy = snapshot(folder), folder.with_name(f"copy{next(COPIES)}")
    report = es.clean(folder, copy, remove=places, requests=list(people) or None, **how)
    assert snapshot(folder) == before
    assert report.written or how.get("dry_run"), report.render()
    return copy, report


def kept(report):
    """PLACE -> why records of it stayed."""
    return {entry["place"]: entry["kept"] for entry in report.removed if entry.get("kept")}
