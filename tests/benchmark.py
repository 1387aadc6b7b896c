"""Print the tables of docs/performance.md.

    python tests/benchmark.py [selfcheck] [scan] [people] [lists] [growth] [postgres]      default: all

It needs the pinned backends, Faker, ripgrep, and PostgreSQL with pgvector on PATH.
Run it on an idle machine.
"""

import csv
import functools
import json
import os
import random
import subprocess
import sys
import tempfile
import venv
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import postgres_server  # noqa: E402
import workloads  # noqa: E402

SCRIPT, SIZE, ROUNDS = ROOT / "erasure_selfcheck.py", 100_000_000, 3
FIVE = ["chroma", "qdrant-local", "mem0", "lancedb", "inspeximus"]
WITH_ATTACHMENTS = set()  # of the workloads' folders
# Peak memory is inherited across fork, so a small process has to do the measuring.
METER = """import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(code, used.ru_utime + used.ru_stime, time.perf_counter() - start, used.ru_maxrss * 1024 / 1e6)"""


class Cost(NamedTuple):
    cpu: float  # seconds, with all children
    wall: float
    memory: float  # MB, of the largest process


def measure(exit_code, *command):
    code, *numbers = subprocess.check_output([sys.executable, "-c", METER, *map(str, command)]).split()
    assert int(code) == exit_code, f"{command} exited with {int(code)}"
    return Cost(*map(float, numbers))


def best_of(rounds, *runs):
    """The runs take turns, so that a busy spell hits all alike."""
    costs = zip(*([measure(*run) for run in runs] for _ in range(rounds)))
    return [Cost(*map(min, zip(*repeats))) for repeats in costs]


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def scan_of(data, *options, python=sys.executable, exit_code=None):
    if exit_code is None:  # nothing is found, but an attachment of random bytes leaves no verdict
        exit_code = 3 if data in WITH_ATTACHMENTS else 0
    return exit_code, python, SCRIPT, "scan", data, *options


def values_file(kind, count=100):
    Path(name := f"{kind} {count}.txt").write_text("\n".join(workloads.sought(kind, count)), "utf-8")
    return name


@functools.cache
def workload(name, size=SIZE):
    (folder := Path(tempfile.mkdtemp(dir="."))).chmod(0o755)
    with ProcessPoolExecutor(1) as pool:  # a library's threads end with its process
        pool.submit(workloads.WORKLOADS[name], folder, size, random.Random(name)).result()
    os.sync()
    if name not in ("vectors and prose", "a Chroma store"):
        WITH_ATTACHMENTS.add(folder)
    measure(*scan_of(folder, "--value", workloads.PLANTED, exit_code=1))
    return folder


def selfcheck():
    imports = 0, sys.executable, "-c", "import chromadb, qdrant_client, mem0, lancedb, inspeximus"
    default = 1, sys.executable, SCRIPT, *FIVE
    rival, *ours = best_of(5, imports, (*default, "--scenario", "quiet"), default)
    heading("five core backends", "wall time", "times importing them")
    for name, cost in zip(["`--scenario quiet`", "default"], ours):
        row(name, f"{cost.wall:.1f} s", f"{cost.wall / rival.wall:.2f}")


def scan():
    venv.create("bare", symlinks=True)
    Path("vectors.json").write_text(json.dumps(workloads.embeddings(random.Random(0), 10, 1536).tolist()))
    values, columns = ("--values", values_file("plain")), ["100 values", "without numpy", "10 vectors"]
    heading("data", "`rg`", *columns, "wall time", "memory")
    for name in workloads.WORKLOADS:
        data, unzip = workload(name), ["-z"] * name.endswith(".gz")
        rival, *ours = best_of(
            ROUNDS,
            (1, "rg", "-uuu", "-a", "-F", "-i", "-l", *unzip, "-f", values[1], data),
            scan_of(data, *values),
            scan_of(data, *values, python="bare/bin/python"),
            scan_of(data, "--vectors", "vectors.json"),
        )
        times = (f"{cost.cpu:.1f} s ({cost.cpu / rival.cpu:.1f}x)" for cost in ours)
        row(name, f"{rival.cpu:.2f} s", *times, f"{ours[0].wall:.1f} s", f"{ours[0].memory:.0f} MB")


def invented_person(rng, _):
    return [make(rng, workloads.SOUGHT) for make in (workloads.name, workloads.mail, workloads.phone)]


def usual_person(rng, fakers):
    """Many real surnames are also words, such as Page and Read, and each of those is a lead."""
    fake = rng.choice(fakers)
    return [f"{fake.first_name()} {fake.last_name()}", fake.email(), fake.phone_number()]


def people():
    from faker import Faker

    Faker.seed(0)
    fakers = [Faker(locale) for locale in ("en_GB", "en_US", "de_DE", "fr_FR", "es_MX", "pl_PL")]
    data, rng = workload("chat logs, JSON Lines", SIZE // 10), random.Random(0)
    heading("10,000 people, on 10 MB of chat logs", "CPU time", "wall time", "memory")
    for name, person in ("made of random syllables", invented_person), ("from Faker", usual_person):
        with open("people.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(
                [["name", "email", "phone"], *(person(rng, fakers) for _ in range(10_000))]
            )
        (cost,) = best_of(2, scan_of(data, "--requests", "people.csv"))
        row(name, f"{cost.cpu:.0f} s", f"{cost.wall:.0f} s", f"{cost.memory:.0f} MB")


def lists():
    heading("data", *list(workloads.LISTS)[1:])
    for name in workloads.WORKLOADS:
        runs = (scan_of(workload(name), "--values", values_file(kind)) for kind in workloads.LISTS)
        plain, *others = best_of(2, *runs)
        row(name, *(f"{cost.cpu / plain.cpu:.1f}x" for cost in others))


def growth():
    heading("data", "size", "values", "CPU time", "wall time", "memory")
    chat, files = "chat logs, JSON Lines", "20,000 small files"
    cases = [(chat, 1, 1), (chat, 1, 100), (chat, 1, 1000), (chat, 10, 100), (files, 5, 100)]
    for name, times, count in cases:
        data = workload(name, times * SIZE)
        cost = measure(*scan_of(data, "--values", values_file("plain", count)))
        cells = f"{cost.cpu:.1f} s", f"{cost.wall:.1f} s", f"{cost.memory:.0f} MB"
        row(name.replace("20,", f"{20 * times},"), f"{times * SIZE / 1e6:,.0f} MB", f"{count:,}", *cells)


def filled_cluster(size):
    """Memories with a vector and a text of up to 8 KB, a tenth of them deleted, and the WAL of that."""
    cluster, rng = postgres_server.Cluster("newest"), random.Random(0)
    with cluster.running("max_wal_size=256MB"):
        cluster.sql("CREATE TABLE memories (id serial PRIMARY KEY, vector vector(1536), payload jsonb)")
        while workloads.size_of(cluster.data) < size:
            texts = (workloads.text(rng, rng.choice([100, 300, 1000, 3000, 8000])) for _ in range(1000))
            payloads = (json.dumps({"data": text, "user_id": workloads.new_id(rng)}) for text in texts)
            rows = zip(workloads.embeddings(rng, 1000, 1536).tolist(), payloads)
            lines = "".join(f"{vector}\t{payload}\n" for vector, payload in rows).replace("\\", "\\\\")
            cluster.sql(f"COPY memories (vector, payload) FROM STDIN;\n{lines}\\.\nCHECKPOINT")
        cluster.sql(f"""INSERT INTO memories (id, payload) VALUES (0, '"{workloads.PLANTED}"');
            DELETE FROM memories WHERE id % 10 = 0""")
    return cluster.data


def postgres():
    data = filled_cluster(10 * SIZE)
    size, values = workloads.size_of(data) / 1e6, ("--values", values_file("plain"))
    venv.create("bare", symlinks=True)
    heading("a PostgreSQL cluster", "size", "CPU time", "MB a CPU second", "wall time", "memory")
    for name, python in ("with numpy", sys.executable), ("without", "bare/bin/python"):
        cost = measure(*scan_of(data, *values, "--value", workloads.PLANTED, python=python, exit_code=1))
        cells = f"{cost.cpu:.0f} s", f"{size / cost.cpu:.0f}", f"{cost.wall:.0f} s", f"{cost.memory:.0f} MB"
        row(name, f"{size:,.0f} MB", *cells)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (selfcheck, scan, people, lists, growth, postgres)}
    print(f"{len(os.sched_getaffinity(0))} cores, Python {sys.version.split()[0]}")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ.update(HOME=scratch, MEM0_TELEMETRY="False", ANONYMIZED_TELEMETRY="False")
        for part in sys.argv[1:] or parts:
            parts[part]()
