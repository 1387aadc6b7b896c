"""--app stores, most of them broken on purpose. `support.app` picks one as `Store`."""

import base64
import gzip
import json
import logging.handlers
import os
import pickle
import random
import sqlite3
import struct
import subprocess
import sys
import threading
import time


class Clean:
    def __init__(self, directory):
        self.directory, self.rows = directory, {}

    def encode(self):
        return json.dumps(self.rows).encode()

    def save(self):
        (self.directory / "rows").write_bytes(self.encode())

    def write(self, records):
        self.rows.update({r.id: [r.text, r.vector] for r in records})
        self.save()

    def delete(self, records):
        for record in records:
            del self.rows[record.id]
        self.save()

    def read(self, record):
        return record.id in self.rows


class DeletesNothing(Clean):
    def delete(self, records):
        pass


class DeletesAllButOne(Clean):
    def delete(self, records):
        super().delete(records[:-1])


class DeletesEverything(Clean):
    def delete(self, records):
        self.rows.clear()
        self.save()


class KeepsLog(Clean):
    def write(self, records):
        super().write(records)
        with open(self.directory / "log", "a") as log:
            log.writelines(record.text + "\n" for record in records)


class DeletesEverythingButLogs(DeletesEverything, KeepsLog):
    pass


class LosesControlOnDisk(Clean):
    def compact(self):
        (self.directory / "rows").unlink()


class KeepsVector(Clean):
    def write(self, records):
        super().write(records)
        (self.directory / "vectors").write_bytes(pickle.dumps([r.vector for r in records]))


class KeepsBackup(Clean):
    def delete(self, records):
        (self.directory / "backup").write_bytes(base64.b64encode(gzip.compress(self.encode())))
        super().delete(records)


class KeepsOpaqueBackup(Clean):
    def delete(self, records):
        (self.directory / "backup").write_bytes(b"7z\xbc\xaf'\x1c" + os.urandom(100))
        super().delete(records)


class KeepsNames(Clean):
    def write(self, records):
        super().write(records)
        for record in records[:2]:
            (self.directory / record.text).touch()


class Encrypts(Clean):
    def encode(self):
        return bytes(byte ^ 0xA5 for byte in super().encode())


class EncryptsText(Clean):
    def encode(self):
        return json.dumps([[text[::-1], vector] for text, vector in self.rows.values()]).encode()


class EncryptsOneTarget(Clean):
    def write(self, records):
        super().write(records)
        self.rows[records[-1].id] = None
        self.save()


class EncryptsTextOnCompact(Clean):
    def compact(self):
        (self.directory / "rows").write_bytes(EncryptsText.encode(self))


class TextOnly(Clean):
    def encode(self):
        return json.dumps([text for text, _ in self.rows.values()]).encode()


class HidesVector(TextOnly):
    def write(self, records):
        super().write(records)
        return {record.id: record.vector for record in records}


class HidesOneVector(Clean):
    def write(self, records):
        super().write(records)
        self.rows[records[-1].id].pop()
        self.save()


class EmbedsAndKeeps(TextOnly):
    dimensions = 100

    def embed(self, record):
        assert len(record.vector) == 100
        rng = random.Random(record.text)
        return [rng.gauss(0, 1) for _ in range(48)]

    def write(self, records):
        super().write(records)
        vectors = {record.id: self.embed(record) for record in records}
        (self.directory / "index").write_bytes(b"".join(struct.pack(">48f", *v) for v in vectors.values()))
        return vectors


class EmbedsAllAlike(EmbedsAndKeeps):
    def embed(self, record):
        return [n / 7 for n in range(48)]


class EmbedsTooPlainly(EmbedsAndKeeps):
    def embed(self, record):
        return [random.Random(record.text).random()] + [0] * 47


class OpaqueButSeen(Clean):
    def encode(self):
        return b"12345678DUCK" + super().encode()


class OpaqueAndUnseen(Clean):
    def save(self):
        super().save()
        (self.directory / "copy").write_bytes(b"12345678DUCK")


class OpaqueAfterCompact(OpaqueButSeen):
    def compact(self):
        (self.directory / "rows").write_bytes(b"12345678DUCK")
        (self.directory / "plain").write_bytes(Clean.encode(self))


class Hosted(Clean):
    def save(self):
        pass


class HostedDeletesNothing(Hosted, DeletesNothing):
    pass


class ApiKeepsCache(Clean):
    def read(self, record):
        return True


class ApiNeverHadTargets(Clean):
    def write(self, records):
        super().write(records)
        self.hidden = records[-1].id

    def read(self, record):
        return super().read(record) and record.id != self.hidden


class NoApi:
    def __init__(self, directory):
        store = Clean(directory)
        self.write, self.delete = store.write, store.delete

    write = delete = None


class CleanAfterCompact(KeepsLog):
    def compact(self):
        (self.directory / "log").unlink()


class LeaksOnClose(Clean):
    def delete(self, records):
        self.before = self.encode()
        super().delete(records)

    def close(self):
        (self.directory / "cache").write_bytes(self.before)


class NeverFlushes(Clean):
    def write(self, records):
        super().write(records)
        self.log = open(self.directory / "log", "w")  # noqa: SIM115
        self.log.write(records[-1].text)


class LogsAtExit(Clean):
    def delete(self, records):
        super().delete(records)
        self.handler = logging.handlers.MemoryHandler(99, target=logging.FileHandler(self.directory / "log"))
        self.handler.handle(logging.makeLogRecord({"msg": records[0].text, "levelno": logging.INFO}))


class LogsFromThread(Clean):
    def delete(self, records):
        super().delete(records)
        self.later = threading.Timer(0.3, (self.directory / "log").write_text, [records[0].text])

    def close(self):
        self.later.start()


class KeepsIdleThread(Clean):
    def close(self):
        threading.Thread(target=threading.Event().wait).start()


class Async(CleanAfterCompact):
    async def delete(self, records):
        super().delete(records)

    async def compact(self):
        super().compact()


class CompactionRaises(KeepsLog):
    def compact(self):
        raise OSError("disk full")


class CompactionRefuses(Clean):
    def compact(self):
        return False


class CompactionCrashes(Clean):
    def compact(self):
        os._exit(0)


class CloseRaises(Clean):
    def close(self):
        raise RuntimeError(f"<b>|`\x1b[31m cannot flush {self.directory}/rows")


class Exits(Clean):
    def delete(self, records):
        sys.exit(0)


class Hangs(Clean):
    def delete(self, records):
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        if "PID_FILE" in os.environ:
            with open(os.environ["PID_FILE"], "w") as file:
                file.write(f"{os.getpid()} {helper.pid}\n")
        time.sleep(600)


class Killed(Clean):
    def delete(self, records):
        os.kill(os.getpid(), 9)


class KilledWhenQuiet(Killed):
    def delete(self, records):
        (Killed if len(records) == 1 else Clean).delete(self, records)


class PrintsJunk(Clean):
    def save(self):
        print("JUNK [true, null]" * 20_000)
        os.write(1, b"JUNK \xff\0\n\x1ereply [true, null]\n")
        os.write(2, b"JUNK\n" * 20_000)
        assert not sys.stdin.read()
        super().save()


class RotatesLog(KeepsLog):
    """The log keeps its last five lines."""

    def write(self, records):
        super().write(records)
        log = self.directory / "log"
        log.write_text("".join(log.read_text().splitlines(keepends=True)[-5:]))


class RandomNames(Clean):
    def write(self, records):
        super().write(records)
        folder = self.directory / os.urandom(16).hex()
        folder.mkdir()
        (folder / f"{random.randrange(500)}.log").write_text(" ".join(r.text for r in records))


class Switched(KeepsLog):
    """Its faults are those named in FAULTS."""

    def delete(self, records):
        faults = os.environ.get("FAULTS", "")
        if "log" not in faults:
            (self.directory / "log").unlink()
        if "vector" in faults:
            with open(self.directory / "log", "a") as log:
                log.write(json.dumps([record.vector for record in records]))
        super().delete(records)

    def read(self, record):
        return "api" in os.environ.get("FAULTS", "") or super().read(record)


class Reopens(Clean):
    def __init__(self, directory):
        super().__init__(directory)
        if (directory / "rows").exists():
            self.rows = json.loads((directory / "rows").read_bytes())


class KeepsMetadata(Reopens):
    def write(self, records):
        super().write(records)
        (self.directory / "tags").write_text(json.dumps([r.metadata.get("tags") for r in records]))


class KeepsIndex(Reopens):
    def mature(self):
        (self.directory / "index").write_bytes(self.encode())


class ForgetsOnlyItsOwnWrites(Reopens):
    """Like a cleanup that is skipped unless this process has opened the side store."""

    wrote = False

    def write(self, records):
        super().write(records)
        self.wrote = (self.directory / "side").write_bytes(self.encode())

    def delete(self, records):
        super().delete(records)
        if self.wrote:
            (self.directory / "side").unlink()


class ReturnsAfterRestart(Reopens):
    """Its journal has only ids, so nothing but the API shows that a record is back."""

    def __init__(self, directory):
        super().__init__(directory)
        self.replayed = (directory / "ids").read_text() if (directory / "ids").exists() else ""

    def delete(self, records):
        super().delete(records)
        (self.directory / "ids").write_text(" ".join(r.id for r in records))

    def read(self, record):
        return super().read(record) or record.id in self.replayed


class ReturnsUntilRestart(Reopens):
    def delete(self, records):
        super().delete(records)
        self.read = lambda record: True


class LogsElsewhere(Clean):
    def write(self, records):
        super().write(records)
        with open("debug.log", "a") as log:
            log.writelines(record.text + "\n" for record in records)


class RotatesElsewhere(LogsElsewhere):
    def close(self):
        os.rename("debug.log", "../debug.log.1")


class LogsElsewhereOnClose(Clean):
    def write(self, records):
        super().write(records)
        self.seen = " ".join(record.text for record in records)

    def close(self):
        with open("debug.log", "w") as log:
            log.write(self.seen)


class CachesElsewhere(Clean):
    def close(self):
        with sqlite3.connect("file:my%20cache.db?mode=rwc", uri=True) as db:
            db.execute("CREATE TABLE IF NOT EXISTS t(x)")
            db.execute("INSERT INTO t VALUES (?)", [self.last])

    def delete(self, records):
        super().delete(records)
        self.last = records[0].text


class LogsIdsElsewhere(Clean):
    def delete(self, records):
        super().delete(records)
        with open("audit.log", "a") as log, open(os.devnull, "w") as nowhere:
            print(records[0].id, file=log)
            print(records[0].text, file=nowhere)


class WritesLate(Clean):
    delay, daemon = 1, True

    def delete(self, records):
        super().delete(records)
        later = threading.Timer(self.delay, (self.directory / "log").write_text, [records[0].text])
        later.daemon = self.daemon
        later.start()


class WritesTooLate(WritesLate):
    delay, settle = 60, 0.1


class FlushesNowAndThen(Clean):
    def write(self, records):
        super().write(records)
        threading.Thread(target=lambda: time.sleep(60), daemon=True).start()


class FlushesAndSaysSo(FlushesNowAndThen):
    settle = 0.1


class FlushesInALibrarysThread(Clean):
    """Its timer is older than the delete and runs no code of its own, so only `settle` has it awaited."""

    settle = 20

    def write(self, records):
        super().write(records)
        flush = threading.Timer(4, (self.directory / "log").write_text, [" ".join(r.text for r in records)])
        flush.daemon = True
        flush.start()


class WritesLateAndSaysSo(WritesLate):
    delay, settle = 4.5, 10


class DeletesOnePage(Clean):
    """Like an API that lists a person's first hundred records, and deletes those."""

    def write(self, records):
        super().write(records)
        self.subjects = {record.id: record.subject for record in records}

    def delete_subject(self, subjects):
        for subject in subjects:
            for id in [id for id in self.rows if self.subjects[id] == subject][:100]:
                del self.rows[id]
        self.save()


class ForgetsOnlyInItsOwnProcess(Reopens):
    """What it knows of its side file outlasts close(), but not the process."""

    written = set()

    def write(self, records):
        super().write(records)
        (self.directory / "side").write_bytes(self.encode())
        self.written.add(self.directory)

    def delete(self, records):
        super().delete(records)
        if self.directory in self.written:
            (self.directory / "side").unlink()
