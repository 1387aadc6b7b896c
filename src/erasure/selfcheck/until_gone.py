"""--until-gone: count the writes after which residue leaves by itself."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from ..formats.binary import open_file, pieces_of
from ..match.candidates import INDEXED_WORDS
from ..match.judge import DOUBTS
from ..model.errors import Unreadable
from ..model.places import gap_lines
from ..model.results import KINDS
from ..stores.backend import Record, float32
from ..stores.findings import cause_at
from .trial import Calibration, Trial


def writes_until_gone(trial: Trial, most: int) -> dict[str, int | None]:
    """Keep writing single records, and note after which one each kind of residue left for good."""
    setup = trial.calibrate()
    trial.delete(setup.records)
    if blind := setup.judge.unseen.get("text"):
        raise Unreadable(blind)
    trial.note_loose_ends()
    left = files_with_residue(trial, setup)
    gone = {place.kind: 0 for place in setup.judge.before.places[setup.records.targets[0].id]}
    for count in range(1, most + 1):
        if not left:
            break
        trial.session.at(f"write {count} of {most}").write([setup.maker.record(filler=True)])
        gone.update(dict.fromkeys(left, count))
        # Only a reading of the whole store shows an index, so one that lasts is read ever more seldom.
        is_due = count % (1 + count // 50) == 0
        watched = {kind: files for kind, files in left.items() if is_due or kind != "index"}
        if count == most or not plainly_there(setup.records.targets[0], watched):
            left = files_with_residue(trial, setup)
    trial.close()
    return {kind: None if kind in left else gone[kind] for kind in KINDS if kind in {*gone, *left}}


def files_with_residue(trial: Trial, setup: Calibration) -> dict[str, set[Path]]:
    """For each kind. Stray process memory is chance, and is left out."""
    now, files = trial.look(setup.needles, {}), defaultdict(set)
    for gap in setup.judge.gaps_in(now):
        if gap.reason != DOUBTS[INDEXED_WORDS]:
            raise Unreadable(gap_lines([gap], trial.show)[0])
        files["index"].add(trial.folder / gap.file)  # its terms are still there, only without their row
    for place in now.places.get(setup.records.targets[0].id, ()):
        if not ((cause := cause_at(place)) and cause.by_chance):
            files[place.kind].add(trial.folder / place.file.partition("!")[0])
    return files


def plainly_there(target: Record, left: dict[str, set[Path]]) -> bool:
    """A quick look for the plain bytes, which spares most writes a reading of the whole store."""
    plain = {"text": target.marker.encode(), "vector": float32(target.vector)}

    def holds(path: Path, raw: bytes) -> bool:
        with suppress(OSError), open_file(path) as file:
            return any(raw in piece for piece in pieces_of(file, skip_holes=True))
        return False

    return all(kind in plain and any(holds(path, plain[kind]) for path in left[kind]) for kind in left)
