"""Throwaway PostgreSQL clusters on private Unix sockets, and people to put into them."""

import atexit
import functools
import os
import random
import re
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from pydoc_data.topics import topics

import erasure_selfcheck as es

ENGLISH = re.sub("[^A-Za-z .,]+", " ", " ".join(topics[name] for name in sorted(topics))).split()
SYLLABLES = "ba de fi go hu ja ke lo mu na pe qui ro su ta vo wi xa yo zu".split()
ACCOUNT = {}
if os.name == "posix" and os.geteuid() == 0:
    import pwd

    NOBODY = pwd.getpwnam("nobody")
    ACCOUNT = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []}
STRANGER = "never.stored77@example.org"


def programs(version):
    """The newest version is the one on PATH, and OLDEST_POSTGRES names the folder of the oldest."""
    if version == "newest":
        return es.PgVector.installation()[0]
    if not os.environ.get("OLDEST_POSTGRES"):
        raise es.Missing("set OLDEST_POSTGRES to the folder of PostgreSQL 9.5's programs")
    return Path(os.environ["OLDEST_POSTGRES"])


def scratch():
    """Under root the server runs as nobody, who cannot reach pytest's folders."""
    folder = Path(tempfile.mkdtemp(prefix="pg", dir=es.PgVector.scratch_parent()))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if ACCOUNT:
        os.chown(folder, NOBODY.pw_uid, NOBODY.pw_gid)
    return folder


def person(rng):
    first, last = ("".join(rng.choices(SYLLABLES, k=count)) for count in (4, 5))
    return f"{first.title()} {last.title()}", f"{last}.{rng.randrange(10**6)}@example.org"


def people(seed, count):
    rng = random.Random(seed)
    return [person(rng) for _ in range(count)]


def english(rng, size):
    text = ""
    while len(text) < size:
        at = rng.randrange(len(ENGLISH) - 100)
        text += " ".join(ENGLISH[at : at + 100]) + " "
    return text[:size]


def letter(rng, size, who):
    """Real English, which compresses as a user's does."""
    start, middle, end = (english(rng, size // 3) for _ in range(3))
    return f"{start} I am {who[0]} and {middle} write to {who[1]} please {end}"


class Cluster:
    def __init__(self, version, *initdb_flags):
        """With flags it is made anew. Otherwise it is a copy of a small, blank one."""
        self.bin, self.home = programs(version), scratch()
        self.data, self.login = self.home / "data", f"host={self.home} user=probe"
        if initdb_flags:
            usual = ("-U", "probe", "-A", "trust", "-N", "--no-locale", "-E", "UTF8")
            self.run(self.bin / "initdb", "-D", self.data, *usual, *initdb_flags)
        else:
            self.run("cp", "-a", blank(version).data, self.data)

    def run(self, *command, **how):
        return es.program_output(*command, cwd=self.home, **ACCOUNT, **how)

    def sql(self, script):
        flags = ("-XqAt", "-vON_ERROR_STOP=1", "-h", self.home, "-U", "probe", "-d", "postgres")
        return self.run(self.bin / "psql", *flags, input=script)

    @contextmanager
    def running(self, *settings):
        flags = [
            f"--{setting}" for setting in ("listen_addresses=", "autovacuum=off", "fsync=off", *settings)
        ]
        command = [self.bin / "postgres", "-D", self.data, "-k", self.home, "--shared_buffers=16MB", *flags]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=self.home, **ACCOUNT) as server:
            try:
                ready = [self.bin / "pg_isready", "-q", "-h", self.home, "-U", "probe", "-d", "postgres"]
                while subprocess.run(ready, check=False).returncode:
                    assert server.poll() is None, "the server did not start"
                    time.sleep(0.02)
                yield self
            finally:
                server.send_signal(signal.SIGINT)

    def session(self, script, *settings):
        with self.running(*settings):
            return self.sql(script)

    def slim(self, folder):
        """A copy without the catalogs that the reader does not need, which is quick to read."""
        needed = {"1247", "1249", "1259", "2601", "2610", "2615", "2616"}

        def others(_, names):
            numbers = {name: re.match(r"[1-9]\d{2,4}(?=$|_)", name) for name in names}
            return [name for name, n in numbers.items() if n and int(n[0]) < 16384 and name not in needed]

        return shutil.copytree(self.data, folder / "data", ignore=others)


@functools.cache
def blank(version):
    """The templates and initdb's log would be most of what each test reads."""
    cluster = Cluster(version, "--wal-segsize=1" if version == "newest" else "--noclean")
    cluster.session(es.FIRST_START if version == "newest" else es.FIRST_START.partition(";")[2])
    return cluster


def small_cluster(mail):
    """File name -> bytes, for fuzzing. Checksums are off, so that damage reaches the parsers."""
    cluster, rng = Cluster("newest"), random.Random(0)
    texts = [letter(rng, size, ("Dora Velikan", mail)) + " Thanks." * 200 for size in (0, 600, 9000) * 4]
    rows = ", ".join(f"({n}, '{text}', '{text}')" for n, text in enumerate(texts))
    script = f"""CREATE TABLE t (id int PRIMARY KEY, a text, b text COMPRESSION lz4);
        CREATE INDEX ON t USING gin (to_tsvector('simple', a)); INSERT INTO t VALUES {rows}; CHECKPOINT;
        DELETE FROM t WHERE id < 4; VACUUM t; DELETE FROM t WHERE id > 8"""
    cluster.session(script, "wal_compression=pglz")
    cluster.run(cluster.bin / "pg_checksums", "--disable", "--no-sync", cluster.data)
    folder = cluster.slim(cluster.home / "slim")
    read = ["PG_VERSION", "global/pg_control", "pg_xact/*", "pg_wal/0*", "base/5/1259", "base/5/26??"]
    paths = [path for glob in (*read, "base/5/?????", "base/5/*.map") for path in folder.glob(glob)]
    return {path.relative_to(folder).as_posix(): data for path in paths if (data := path.read_bytes())}
