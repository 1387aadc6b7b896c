"""What the tests of the stores in SQLite files share."""

import functools
import random
import shutil
import sqlite3
from contextlib import closing

from support import need, snapshot

import erasure_selfcheck as es


def vector_of(text):
    rng = random.Random(text)
    return [rng.gauss(0, 1) for _ in range(32)]


def cleaned(source, exit_code=0, **how):
    """The clean copy of a folder, which itself must not change."""
    dest, before = source.with_name(f"{source.name}.clean"), snapshot(source)
    report = es.clean(source, dest, **how)
    assert (report.exit_code, report.written) == (exit_code, True), report.render()
    assert snapshot(source) == before
    return dest


def as_if_killed(source):
    """A copy of a folder that this process has open, which `clean` would refuse."""
    return shutil.copytree(source, source.with_name(f"{source.name}.killed"))


def causes(folder, *values, vectors=()):
    """For each value, the causes of the hits that are not mere copies in freed space."""
    results = es.scan(folder, values=values, vectors=vectors).results
    return [{f.cause for f in r.findings} - {"sqlite.free-space"} for r in results]


def sql(path, query, *values):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(query, values).fetchall()


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return sorted(db.iterdump())


@functools.cache
def trials(name, scenario, ways="all"):
    """Way of deleting -> its result, with --purge."""
    need(name)
    return {r.delete: r for r in es.selfcheck(name, scenario=scenario, delete=ways, purge=True).results}


def outcomes(*which):
    return {way: (result.verdict, result.after_purge) for way, result in trials(*which).items()}


def parts_lost(store, work, *losses):
    """For each loss in turn, the parts of the store in which the proof of `clean` would see it."""
    job = es.Cleaning(work)
    seen = [es.digests(store.survivors(job))]
    for loss in losses:
        loss()
        seen.append(es.digests(store.survivors(job)))
    return [{part for part, _ in old.items() ^ new.items()} for old, new in zip(seen, seen[1:])]
