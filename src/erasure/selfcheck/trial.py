"""The method: write, calibrate, delete, compact, judge."""

from __future__ import annotations

import itertools
import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..match.matcher import Matcher
from ..match.vectors import vector_fault
from ..model.errors import (
    IN_DOUBT,
    StepFailed,
    StepRaised,
    describe,
    optional_module,
    printable,
    without_paths,
)
from ..model.places import KEY, RETURNED, Gap
from ..model.results import ABSENT, ERROR, INCONCLUSIVE, TrialResult
from ..stores.backend import DROPPED, Record
from ..stores.explain import read_folder
from ..stores.markers import RecordMaker, TrialRecords
from .judge import Judge, Sighting
from .service import Opened
from .session import BackendSession

NO_VECTORS = (
    "vectors were not checked: none was seen. To have them checked, store record.vector, or return "
    "{id: the stored vector} from write()"
)


class Needles:
    """What is sought of the watched records."""

    def __init__(
        self, watched: Sequence[Record], opened: Opened, stored: dict[str, list[float]], keys: dict[str, str]
    ) -> None:
        """`stored` holds the vectors of a store that embeds for itself."""
        self.rows: list[tuple[str, str, Any]] = []  # (record id, part, needle)
        copies = Counter(map(tuple, stored.values()))
        for record in watched:
            self.rows.append((record.id, "text", record.marker))
            if record.id in keys:
                self.rows.append((record.id, "key", keys[record.id]))
            vector = stored.get(record.id, record.vector)
            searchable = copies[tuple(vector)] < 2 and not vector_fault(vector)  # or it stays unseen
            if searchable and opened.has_vectors is not False:
                self.rows.append((record.id, "vector", vector))
        self.matcher = Matcher([needle for _, _, needle in self.rows], optional_module("numpy"), parts=False)
        known = {"text": True, "vector": stored or opened.has_vectors, "key": keys}
        self.known_parts = {part for part in known if known[part]}

    def is_doubt_of_control(self, gap: Gap) -> bool:
        """The control comes first. It stays, so what may be a copy of it is no residue."""
        return gap.code == IN_DOUBT and gap.needle is not None and self.rows[gap.needle][0] == self.rows[0][0]


class Calibration(NamedTuple):
    """A filled store, and what could be seen of it before the delete."""

    opened: Opened
    maker: RecordMaker
    records: TrialRecords
    needles: Needles
    judge: Judge


class Trial:
    """The experiment on one scratch store: write, calibrate, delete, compact, judge."""

    def __init__(self, session: BackendSession, scenario: str, way: str, suffix: str = "") -> None:
        self.session, self.service, self.scenario, self.way = session, session.service, scenario, way
        self.folder = session.scratch / f"{scenario}-{way}{suffix}"
        self.ids: dict[str, str] = {}  # the library's own, for opening the store again
        self.outside: dict[str, str] = {}  # files that an application wrote elsewhere -> their names
        self.unsettled = ""
        self.show: Callable[[str], str] = printable  # until there are markers to hide

    def run(self, result: TrialResult) -> Calibration | None:
        setup = None
        try:
            setup = self.calibrate()
            result.notes, result.compaction = setup.opened.notes, setup.opened.compaction
            result.targets = len(setup.records.targets)
            if self.scenario == "aged":
                self.close()
                self.reopen()
            self.delete(setup.records)
            early = setup.judge.verdict(self.look(setup.needles, self.ask(setup.records.watched)))
            result.after_delete, result.after_delete_findings = early.verdict, early.findings
            final = self.compact(setup)
        except StepFailed as error:
            result.verdict, result.problems = ERROR, [self.failure(error)]
            return setup
        for name in ("verdict", "recovered", "api_returns", "checked", "findings", "problems", "unseen"):
            setattr(result, name, getattr(final, name))
        result.notes += [*final.notes, *remarks_on(setup, final.verdict)]
        return setup

    def open(self) -> Opened:
        return self.service.open(self.folder, self.session.options, self.ids)

    def reopen(self) -> None:
        """In a process that knows nothing of the writes."""
        self.session.stop()
        self.session.at("open again").open(self.folder, self.session.options, self.ids)

    def calibrate(self) -> Calibration:
        """Fill the store, and look at it."""
        self.folder.mkdir()
        opened = self.open()
        maker = RecordMaker(opened.dimensions, aged=self.scenario == "aged")
        filler = 0 if self.scenario == "quiet" else self.session.backend.filler
        records = TrialRecords(maker, self.way, filler)
        self.show = records.show
        stored = self.service.write(records.rows) or {}
        if self.scenario == "aged":
            self.service.mature()
        needles = Needles(records.watched, opened, stored, self.service.keys(records.watched))
        before = self.look(needles, self.ask(records.watched), explain=False)
        return Calibration(opened, maker, records, needles, Judge(records, before, needles.known_parts))

    def delete(self, records: TrialRecords) -> None:
        what = {
            "id": records.targets,
            "subject": records.subjects,
            "drop": DROPPED,
            "overwrite": records.replacements,
        }
        self.service.delete(self.way, what[self.way])

    def compact(self, setup: Calibration) -> TrialResult:
        fault = ""
        try:
            self.service.compact()
        except StepRaised as error:
            fault = self.show(str(error))
        api = self.ask(setup.records.watched)
        self.close()
        now, unsettled = self.look(setup.needles, api), self.unsettled
        if self.scenario == "aged":
            now = self.after_restart(setup.records, now)
        result = setup.judge.verdict(now, fault)
        if unsettled and result.verdict == ABSENT:
            result.verdict, result.problems = INCONCLUSIVE, [unsettled]
        elif unsettled:
            result.notes.append(unsettled)
        return result

    def after_restart(self, records: TrialRecords, now: Sighting) -> Sighting:
        """A target counts if either answer has it, and the control only if the last one has."""
        self.reopen()
        api, places = self.ask(records.watched), dict(now.places)
        self.close()
        for id in set(api.get("query", ())).difference(now.api.get("query", ())) & places.keys():
            places[id] = [place._replace(role=RETURNED) if place.live else place for place in places[id]]
        for surface, ids in now.api.items():
            api.setdefault(surface, []).extend(id for id in ids if id != records.control.id)
        return Sighting(api, places, now.gaps)

    def close(self) -> None:
        self.ids = self.service.close()
        self.note_loose_ends()
        if self.session.app:  # its exit handlers have run
            self.session.stop()

    def note_loose_ends(self) -> None:
        files, self.unsettled = self.service.loose_ends()
        self.outside.update((path, outside_name(path)) for path in files)

    def ask(self, records: Sequence[Record]) -> dict[str, list[str]]:
        answer = self.service.read(records)
        self.note_loose_ends()
        return answer

    def look(self, needles: Needles, api: dict[str, list[str]], explain: bool = True) -> Sighting:
        outside = {path: name for path, name in self.outside.items() if os.path.isfile(path)}
        libraries = self.session.backend.needs_readers
        reading = read_folder(self.folder, needles.matcher, libraries, outside, explain)
        places = defaultdict(list)
        for needle, (id, part, _) in enumerate(needles.rows):
            for place in reading.places(needle):
                places[id].append(place._replace(region=KEY) if part == "key" else place)
        return Sighting(api, places, set(itertools.filterfalse(needles.is_doubt_of_control, reading.gaps)))

    def failure(self, error: Exception) -> str:
        self.session.stop()  # it may hang, or hold a server
        return self.show(str(error))


def outside_name(path: str) -> str:
    """Reports are pasted into issues, so they show no folder but those under the working one."""
    inside = Path.cwd().resolve() in Path(path).parents
    return f"./{Path(os.path.relpath(path)).as_posix()}" if inside else f".../{Path(path).name}"


def remarks_on(setup: Calibration, verdict: str) -> Iterator[str]:
    if "key" in setup.needles.known_parts and verdict == ABSENT:
        yield "key destroyed, ciphertext remains"
    if setup.opened.has_vectors is None and "vector" not in setup.judge.parts:
        yield NO_VECTORS
    sought = sum(part == "vector" for _, part, _ in setup.needles.rows)
    if "vector" in setup.judge.parts and sought < len(setup.records.watched):
        yield "write() returned vectors that do not tell records apart"


def keep_store(trial: Trial, setup: Calibration | None, result: TrialResult, parent: Path) -> None:
    """--keep: copy the store as it was judged, with the markers to look for."""
    import shutil

    name = f"{trial.session.name}-{trial.folder.name}"
    names = itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2)))
    copy = next(parent / name for name in names if not (parent / name).exists())
    targets = setup.records.targets if setup else []
    try:
        shutil.copytree(trial.folder, copy, symlinks=True)
        Path(f"{copy}.targets.json").write_text(json.dumps(targets, default=vars))
    except OSError as error:
        result.notes.append(f"--keep failed: {without_paths(describe(error))}")
