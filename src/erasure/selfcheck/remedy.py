"""--purge: run the remedy on a scratch store, and judge it again."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ..clean.plan import PLANNED, UNCHANGED, units_in
from ..clean.remedies import NotWritten, Remedies
from ..model.errors import StepFailed
from ..model.results import CONTROL_FAILED, ERROR, TrialResult
from ..stores.base import CannotClean, Cleaning, UserId
from ..stores.server import Server
from ..stores.sqlite.store import SQLiteStore
from ..stores.table import CAUSES, STORES
from .trial import Calibration, Trial

CLEAN_CALL = "clean(source, dest)\n"


def purge_store(trial: Trial, setup: Calibration, result: TrialResult) -> None:
    backend = trial.session.backend
    if trial.session.app:
        result.notes.append("--purge knows no remedy for an --app")
        return
    kind = next(kind for kind in STORES if backend in kind.backends)
    code = CLEAN_CALL
    try:
        if issubclass(backend, Server):
            code = purge_server(trial)
        else:
            if any(CAUSES[f.cause].fix.needs_user for f in result.findings if f.cause):
                code = "clean(source, dest, users=[...])\n"
            if "query" in result.api_returns:  # it is live, and clean keeps all that is
                code = f"# First restart, and delete again until the API no longer returns it.\n{code}"
                trial.reopen()
                trial.delete(setup.records)
                trial.close()
            clean_in_place(trial, [*setup.records.subjects, *(t.id for t in setup.records.targets)])
        after = judge_remedy(trial, setup)
    except NotWritten as error:
        after = TrialResult(verdict=CONTROL_FAILED, problems=[trial.failure(error)])
    except (StepFailed, CannotClean) as error:
        after = TrialResult(verdict=ERROR, problems=[trial.failure(error)])
    result.after_purge, result.remedy = after.verdict, {"code": code, "cost": kind.cost or SQLiteStore.cost}
    left = [f"{finding.kind} left in {finding.file}" for finding in after.findings]
    result.notes += [f"after the remedy: {line}" for line in after.problems + left]


def purge_server(trial: Trial) -> str:
    trial.session.stop()
    trial.open()
    statements = trial.service.purge()
    trial.close()
    return statements


def clean_in_place(trial: Trial, users: Sequence[str]) -> None:
    """What `clean` does to its copy. No step runs in a process that ever held a target."""
    session = trial.session
    session.stop()
    named = [UserId(id, names_store=True) for id in users]
    job = Cleaning(Path(f"{trial.folder}-remedy", "work"), named, trial.folder)
    with closing(Remedies(job, session.runner.stopping, session.plan.timeout)) as remedies:
        for unit in units_in(filter(Path.is_file, trial.folder.rglob("*")), trial.folder):
            unit.check()
            if unit.state == PLANNED:
                remedies.clean(unit)
            if unit.state == UNCHANGED:
                raise CannotClean(unit.notes[0])


def judge_remedy(trial: Trial, setup: Calibration) -> TrialResult:
    files = trial.look(setup.needles, {})  # before asking, which hands the targets to the store again
    trial.open()
    api, kept = trial.ask(setup.records.watched), trial.ask(setup.records.survivors)["query"]
    trial.close()
    after = setup.judge.verdict(files._replace(api=api))
    if len(kept) < len(setup.records.survivors):
        after.verdict, after.problems = CONTROL_FAILED, ["the remedy lost other records"]
    return after
