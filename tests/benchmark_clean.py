"""Time `clean` on Chroma stores against writing them, and measure its memory.

python3 tests/benchmark_clean.py [RECORDS ...]        default: 10000 100000
python3 tests/benchmark_clean.py tables               one small Lance table against seven

Each record has 384 dimensions, about 300 characters of text and three metadata fields. They are
written in batches of 1,000, and one in a hundred is then deleted. Only Chroma's own calls count
as writing. Memory is each process's peak, read from /proc, so this needs Linux.
"""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[1] / "erasure_selfcheck.py"
DIMENSIONS, BATCH, ERASED = 384, 1000, "customer0.velikan@example.org"


def cpu_seconds(who):
    usage = resource.getrusage(who)
    return usage.ru_utime + usage.ru_stime


def write(folder, count):
    """In a process of its own. Prints the wall and processor seconds that Chroma took."""
    import chromadb
    import numpy

    rng, vectors = random.Random(1), numpy.random.default_rng(1)
    words = ["".join(rng.choices("eeeettaaooiinnsshhrdlcumwfgypb", k=rng.randint(2, 9))) for _ in range(5000)]
    topics = vectors.normal(size=(200, DIMENSIONS))  # embeddings cluster, and noise alone would not
    client = chromadb.PersistentClient(folder, chromadb.Settings(anonymized_telemetry=False))
    collection, wall, cpu = client.create_collection("tickets", embedding_function=None), 0, 0
    for start in range(0, count, BATCH):
        numbers = range(start, min(count, start + BATCH))
        mails = [f"customer{n}.velikan@example.org" for n in numbers]
        texts = [f"{mail} wrote: {' '.join(rng.choices(words, k=40))}" for mail in mails]
        fields = [{"mail": mail, "group": n % 100, "open": n % 3 == 0} for n, mail in zip(numbers, mails)]
        points = vectors.choice(topics, len(numbers)) + vectors.normal(size=(len(numbers), DIMENSIONS))
        points = (points / numpy.linalg.norm(points, axis=1, keepdims=True)).astype("float32")
        wall, cpu = wall - time.monotonic(), cpu - cpu_seconds(resource.RUSAGE_SELF)
        collection.add([str(n) for n in numbers], points, fields, texts)
        wall, cpu = wall + time.monotonic(), cpu + cpu_seconds(resource.RUSAGE_SELF)
    collection.delete(where={"group": 0})
    print(json.dumps([wall, cpu]))


def peaks(pid):
    """(role, peak bytes) of a process and its children. The role is a child's service."""
    with suppress(OSError, IndexError):  # it has just ended
        folder = Path("/proc", str(pid))
        last = (folder / "cmdline").read_text().split("\0")[-2]
        peak = int((folder / "status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        yield last if last.endswith("Service") else "command", peak
        for children in folder.glob("task/*/children"):
            for child in children.read_text().split():
                yield from peaks(child)


def measure(folder, count):
    old, report = folder / "old", folder / "report.json"
    written = subprocess.run(
        [sys.executable, __file__, "write", old, str(count)], stdout=subprocess.PIPE, check=True
    )
    write_wall, write_cpu = json.loads(written.stdout)
    size = sum(path.stat().st_size for path in old.rglob("*"))
    words = ["clean", old, folder / "new", "--value", ERASED, "--format", "json", "--output", report]
    started, cpu, memory = time.monotonic(), cpu_seconds(resource.RUSAGE_CHILDREN), Counter()
    with subprocess.Popen([sys.executable, SCRIPT, *words]) as process:
        while process.poll() is None:
            for role, peak in peaks(process.pid):
                memory[role] = max(memory[role], peak)
            time.sleep(0.05)
    wall, cpu = time.monotonic() - started, cpu_seconds(resource.RUSAGE_CHILDREN) - cpu
    if process.returncode:
        sys.exit(f"clean exited with {process.returncode}:\n{report.read_text()}")
    library = memory.pop("RemedyService")
    cells = [
        f"{count:,}",
        f"{size / 1e6:,.0f} MB",
        f"{write_wall:.0f} s",
        f"{wall:.0f} s",
        f"{wall / write_wall:.2f}",
    ]
    cells += [f"{cpu / write_cpu:.2f}", f"{max(memory.values()) / 1e6:.0f} MB", f"{library / 1e6:,.0f} MB"]
    print(f"| {' | '.join(cells)} |", flush=True)


def small_tables(folder, count):
    """The processor seconds of `clean` for so many Lance tables of 50 rows, each with a deleted row."""
    import lancedb

    rows = [{"id": n, "text": f"customer{n}.velikan@example.org", "vector": [n, 1.0]} for n in range(50)]
    for number in range(count):
        lancedb.connect(folder / "old").create_table(f"t{number}", rows).delete("id = 0")
    cpu, words = cpu_seconds(resource.RUSAGE_CHILDREN), ["clean", folder / "old", "--swap", "--value", ERASED]
    subprocess.run([sys.executable, SCRIPT, *words], stdout=subprocess.DEVNULL, check=True)
    return cpu_seconds(resource.RUSAGE_CHILDREN) - cpu


def many_stores():
    seconds = {}
    for count in (1, 7):
        with tempfile.TemporaryDirectory() as folder:
            seconds[count] = small_tables(Path(folder), count)
    print(f"CPU time for one small Lance table: {seconds[1]:.1f} s; for seven: {seconds[7]:.1f} s")


def main(counts):
    print(f"{len(os.sched_getaffinity(0))} cores, Python {sys.version.split()[0]}\n")
    print(
        "| records | size | writing | `clean` | ratio | ratio of CPU time | own memory | remedies' memory |"
    )
    print("|---" * 8 + "|")
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), count)


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        write(sys.argv[2], int(sys.argv[3]))
    elif sys.argv[1:] == ["tables"]:
        many_stores()
    else:
        main([int(word) for word in sys.argv[1:]] or [10_000, 100_000])
