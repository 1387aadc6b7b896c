"""Print the speed ratios of docs/performance.md, side by side in one run.

    python tests/benchmark.py [selfcheck] [scan] [scale]      default: selfcheck scan

It needs the five core backends, numpy and ripgrep. `scale` writes 10 GiB to the temporary folder.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import numpy

SCRIPT = str(Path(__file__).resolve().parents[1] / "erasure_selfcheck.py")
FIVE = ["chroma", "qdrant-local", "mem0", "lancedb", "inspeximus"]
WORDS = "the user said likes lives at street meeting monday coffee invoice account order about".split()
# Peak memory is inherited across fork, so a small process has to do the measuring.
METER = """import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(code, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def word(rng):
    return "".join(rng.choice("bdklmnprstvz") + rng.choice("aeiou") for _ in range(3))


def person(rng):
    """Half are accented names, and half e-mail addresses."""
    if rng.random() < 0.5:
        return f"{word(rng).title()}ňa Ž{word(rng)}šková-{word(rng).title()}čová"
    return f"{word(rng)}.{word(rng)}{rng.randrange(100, 1000)}@example.org"


def prose(rng, size):
    lines = (f"{' '.join(rng.choices(WORDS, k=12))} {person(rng)}\n" for _ in range(size // 80))
    return "".join(lines).encode()[:size]


def make_scan_set(folder, files):
    """Files of 64 MiB, each three quarters float32 vectors and one quarter prose."""
    folder.mkdir()
    text, floats = prose(random.Random(0), 16 << 20), numpy.random.default_rng(0)
    for number in range(files):
        with open(folder / f"part{number}.bin", "wb") as file:
            for at in range(0, len(text), 4 << 20):
                file.write((floats.standard_normal(3 << 20, numpy.float32) / 20).tobytes())
                file.write(text[at : at + (4 << 20)])


def values_file(scratch, count):
    rng, path = random.Random(1), scratch / f"values{count}.txt"
    path.write_text("\n".join(person(rng) for _ in range(count)), encoding="utf-8")
    return path


def measure(command, expected, runs=3):
    """The best wall time in seconds, and the peak MB of the largest process."""
    results = []
    for _ in range(runs):
        meter = [sys.executable, "-c", METER, *map(str, command)]
        code, seconds, peak = subprocess.check_output(meter, text=True).split()
        assert int(code) == expected, f"{command} exited with {code}"
        results.append((float(seconds), int(peak) / 1024))
    return min(results)


def ratio(name, ours, theirs, must, aim):
    times = ours[0] / theirs[0]
    state = "aim met" if times <= aim else "must met" if times <= must else "MISSED"
    print(f"{name:40}{ours[0]:7.2f} s /{theirs[0]:6.2f} s = {times:4.2f}x (must {must}, aim {aim}) {state}")


def selfcheck(scratch):
    imports = measure([sys.executable, "-c", "import chromadb, qdrant_client, mem0, lancedb, inspeximus"], 0)
    command = [sys.executable, SCRIPT, *FIVE]
    ratio("five backends, quiet", measure([*command, "--scenario", "quiet"], 1), imports, 1.2, 0.8)
    ratio("five backends, default", measure(command, 1), imports, 2.0, 1.2)


def scan(scratch):
    data, bare = scratch / "set", scratch / "bare"
    make_scan_set(data, 16)
    venv.create(bare, symlinks=True)
    one, hundred = values_file(scratch, 1), values_file(scratch, 100)
    rg = ["rg", "-uuu", "-a", "-F", "-l"]
    rg_one, rg_hundred = measure([*rg, "-f", one, data], 1, 7), measure([*rg, "-i", "-f", hundred, data], 1)
    plain = [bare / "bin/python", SCRIPT, "scan", data, "--values", one]
    ratio("scan --literal, 1 value", measure([*plain, "--literal"], 0, 7), rg_one, 3, 1.5)
    shutil.copy(SCRIPT, next(bare.glob("lib/*/site-packages")))  # there its bytecode is cached
    installed = [plain[0], "-I", "-m", "erasure_selfcheck", *plain[2:], "--literal"]
    ratio("the same, installed", measure(installed, 0, 7), rg_one, 3, 1.5)
    ratio("scan, 1 value, standard library", measure(plain, 0), rg_hundred, 3, 1)
    ours = measure([sys.executable, SCRIPT, "scan", data, "--values", hundred], 0)
    ratio("scan, 100 values, numpy", ours, rg_hundred, 2, 0.8)


def make_chroma(folder):
    import chromadb

    rng, floats = random.Random(0), numpy.random.default_rng(0)
    collection = chromadb.PersistentClient(folder).create_collection("notes", embedding_function=None)
    for start in range(0, 100_000, 5000):
        texts = [f"{' '.join(rng.choices(WORDS, k=12))} {person(rng)}" for _ in range(5000)]
        ids = [str(start + i) for i in range(5000)]
        collection.add(ids, floats.standard_normal((5000, 384), numpy.float32), documents=texts)


def make_small_files(folder):
    text = prose(random.Random(0), 16 << 20)
    for number in range(100_000):
        path = folder / str(number % 100) / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text[number * 150 : number * 150 + 1000])


def make_one_file(folder):
    make_scan_set(folder, 16)
    with open(folder / "whole", "wb") as whole:
        for part in sorted(folder.glob("part*")):
            whole.write(part.read_bytes())
            part.unlink()


def scale(scratch):
    for name, make, counts in (
        ("1 GiB in 16 files", lambda folder: make_scan_set(folder, 16), (1, 100, 1000)),
        ("1 GiB in one file", make_one_file, (1,)),
        ("10 GiB in 160 files", lambda folder: make_scan_set(folder, 160), (1,)),
        ("100,000 files of 1 KB", make_small_files, (1,)),
        ("Chroma, 100,000 records", make_chroma, (1, 100)),
    ):
        data = scratch / "scale"
        make(data)
        size = sum(path.stat().st_size for path in data.rglob("*") if path.is_file()) / 1e6
        for count in counts:
            command = [sys.executable, SCRIPT, "scan", data, "--values", values_file(scratch, count)]
            seconds, peak = measure(command, 0, 2)
            print(f"{name:26}{size:7,.0f} MB {count:5} values {seconds:6.1f} s {peak:4.0f} MB peak")
        shutil.rmtree(data)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    print(time.strftime("%Y-%m-%d"), f"Python {sys.version.split()[0]}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(HOME=scratch, MEM0_TELEMETRY="False", ANONYMIZED_TELEMETRY="False")
        for part in sys.argv[1:] or ["selfcheck", "scan"]:
            {"selfcheck": selfcheck, "scan": scan, "scale": scale}[part](Path(scratch))
