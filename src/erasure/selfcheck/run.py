"""The self-check."""

from __future__ import annotations

import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..model.errors import StepFailed, Unreadable, UsageError, describe, printable
from ..model.results import ERROR, INCONCLUSIVE, NOT_INSTALLED, PRESENT, TrialResult
from ..model.values import as_list
from ..process.environment import scratch_folder, temporary_folder
from ..process.jobs import JobRunner, cores
from ..report.commands import command_line
from ..report.report import Report
from ..scan.instrument import check_instrument
from ..stores.backend import WAYS, is_installed, switch
from ..stores.markers import DEFAULT_SCENARIOS, SCENARIOS
from ..stores.table import BACKENDS
from .baseline import compare, load_baseline
from .remedy import purge_store
from .service import Loaded
from .session import BackendSession, Plan
from .steps import selfcheck_step
from .trial import Trial, keep_store
from .until_gone import writes_until_gone

LARGEST_APP = 16 << 20
NOTHING_MEASURED = (
    "nothing that this run checks was measured in the baseline, so it knows no residue; save it anew"
)


def run_session(session: BackendSession) -> None:
    if not session.app and not is_installed(session.backend):
        session.give_up(NOT_INSTALLED, session.backend.install_hint())
        return
    with scratch_folder(session.backend.scratch_parent()) as scratch:
        session.scratch = scratch
        try:
            session.start()
            if session.loaded.missing:
                session.give_up(NOT_INSTALLED, session.loaded.missing)
            else:
                run_trials(session)
        except StepFailed as error:
            session.loaded = Loaded(session.backend.version() if session.backend.package else None)
            session.give_up(ERROR, str(error))
        finally:
            session.stop()


def run_trials(session: BackendSession) -> None:
    plan = session.plan
    if lacking := [way for way in plan.ways if way not in session.loaded.ways]:
        session.notes.append(
            f"{session.name}: left out, as it has no such way to delete: {', '.join(lacking)}"
        )
    for way, scenario in itertools.product([w for w in plan.ways if w not in lacking], plan.scenarios):
        trial, result = Trial(session, scenario, way), session.new_result(scenario, way)
        setup = trial.run(result)
        if plan.keep:
            keep_store(trial, setup, result, plan.keep)
        if plan.purge and setup and result.verdict == PRESENT:
            purge_store(trial, setup, result)
        if plan.until_gone and scenario == "quiet" and result.after_delete:
            later = Trial(session, scenario, way, "-later")
            try:
                result.writes_until_gone = writes_until_gone(later, plan.until_gone)
            except (StepFailed, Unreadable) as error:
                result.notes.append(f"--until-gone has no answer: {later.failure(error)}")


def backends_named(name: str) -> list[str]:
    wanted = name.lower().replace("_", "-")
    names = [b.name for b in BACKENDS.values() if wanted in (b.name, b.package or b.name)]
    if not names:
        raise UsageError(
            f"unknown backend {name!r}; the names are {', '.join(BACKENDS)}. For a folder, use scan"
        )
    return names


def parse_options(options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    known = {f"{b.name}.{key}": parse for b in BACKENDS.values() for key, parse in b.settings.items()}
    parsed: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in options.items():
        name, _, option = key.partition(".")
        with suppress(UsageError):
            name = backends_named(name)[0]
        if not (parse := known.get(f"{name}.{option}")):
            raise UsageError(f"--set: unknown option {key!r}; the options are {', '.join(known)}")
        try:
            parsed[name][option] = parse({"True": "on", "False": "off"}.get(str(value), str(value)))
        except ValueError:
            expected = "on or off" if parse is switch else parse.__name__
            raise UsageError(f"--set {key} takes {expected}, not {value!r}") from None
    return dict(parsed)


def choose_sessions(
    names: list[str], apps: list[Path], plan: Plan, runner: JobRunner
) -> list[BackendSession]:
    chosen = dict.fromkeys(backend for name in names for backend in backends_named(name))
    named = bool(names or apps)
    sessions = [BackendSession(name, None, plan, runner, named) for name in (chosen if named else BACKENDS)]
    if unused := plan.options.keys() - {session.name for session in sessions}:
        raise UsageError(f"--set names {min(unused)}, which this run does not check")
    for app in apps:
        if not app.is_file():
            raise UsageError(f"--app {app}: no such file")
        if app.stat().st_size > LARGEST_APP:
            raise UsageError(f"--app {app} is over the limit of {LARGEST_APP >> 20} MiB")
        if app.stem in (session.name for session in sessions):
            raise UsageError(f"two rows would be named {app.stem!r}; rename the --app file")
        sessions.append(BackendSession(printable(app.stem), app.absolute(), plan, runner, named))
    return sessions


def check_plan(plan: Plan) -> None:
    if not set(plan.scenarios) <= set(SCENARIOS) or not set(plan.ways) <= set(WAYS):
        raise UsageError(
            f"the scenarios are {', '.join(SCENARIOS)} and all, and the ways {', '.join(WAYS)} and all"
        )
    if not plan.timeout > 0:
        raise UsageError("--timeout has to be more than 0 seconds")
    if plan.until_gone is not None and (not 0 < plan.until_gone <= 100_000 or "quiet" not in plan.scenarios):
        raise UsageError("--until-gone needs the quiet scenario, and a MAX from 1 to 100000")
    try:
        if plan.keep:
            plan.keep.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"--keep {plan.keep}: {describe(error)}") from None


def nearby(path: str | os.PathLike[str]) -> str:
    """From the working folder if it lies there, else its name alone."""
    inside = os.path.abspath(path).removeprefix(os.path.join(os.getcwd(), ""))
    return printable(os.path.basename(inside) if os.path.isabs(inside) else inside)


def options_for(sessions: Sequence[BackendSession], plan: Plan) -> list[str]:
    """Those that reproduce a run, without the user's paths."""
    words = [word for p in sessions if p.app for word in ("--app", nearby(p.app))]
    if tuple(plan.scenarios) != DEFAULT_SCENARIOS:
        words += ["--scenario", "all" if plan.scenarios[1:] else plan.scenarios[0]]
    if list(plan.ways) != ["id"]:
        words += ["--delete", "all" if plan.ways[1:] else plan.ways[0]]
    if plan.purge:
        words.append("--purge")
    if plan.until_gone:
        words += ["--until-gone", str(plan.until_gone)]
    for name, options in plan.options.items():
        for key, value in options.items():
            words += ["--set", f"{name}.{key}={('off', 'on')[value] if isinstance(value, bool) else value}"]
    return words


def void_verdicts(results: Iterable[TrialResult]) -> None:
    """After a fault of the instrument."""
    for result in (result for result in results if result.verdict != NOT_INSTALLED):
        result.verdict, result.problems = INCONCLUSIVE, ["the instrument is BROKEN"]
        result.after_delete = result.after_purge = result.writes_until_gone = None


def run_sessions(sessions: Sequence[BackendSession], runner: JobRunner) -> list[TrialResult]:
    def status() -> str:
        steps = [f"{p.name}: {p.step}" for p in sessions if p.step]
        return "  ".join(steps or [f"{p.name}: starting" for p in sessions if not p.results])

    slow_first = sorted(sessions, key=lambda session: not session.backend.slow)
    jobs = [functools.partial(run_session, session) for session in slow_first]
    runner.run(jobs, 2 * cores() + 2, status)
    return [result for session in sessions for result in session.results]


def selfcheck(
    *backends: str,
    apps: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] = (),
    scenario: str | None = None,
    delete: str = "id",
    purge: bool = False,
    until_gone: int | None = None,
    options: dict[str, Any] | None = None,
    baseline: str | os.PathLike[str] | None = None,
    allow_present: bool = False,
    timeout: float = 120,
    keep: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Report[TrialResult]:
    """Run the experiment on scratch stores. With no backend and no app, on all that are installed.

    The arguments are the command line's; `options` is --set. Raises UsageError on wrong use.
    """
    scenarios = SCENARIOS if scenario == "all" else [scenario] if scenario else DEFAULT_SCENARIOS
    ways = list(WAYS) if delete == "all" else [delete]
    kept, runner = Path(keep) if keep else None, JobRunner(progress)
    plan = Plan(scenarios, ways, parse_options(options or {}), timeout, purge, until_gone, kept)
    names = [name for names in backends for name in as_list(names)]
    sessions = choose_sessions(names, list(map(Path, as_list(apps))), plan, runner)
    known = None if baseline is None else load_baseline(baseline)
    check_plan(plan)
    with scratch_folder() as scratch:
        faults = check_instrument(scratch / "instrument")
    results = run_sessions(sessions, runner)
    if known is not None:
        compare(results, known, sessions, plan)
    if faults:
        void_verdicts(results)
    report = Report("selfcheck", results, faults)
    report.notes += temporary_folder()[1] + [note for session in sessions for note in session.notes]
    report.allow_present, report.baseline = allow_present, known is not None
    if known and known.measured.isdisjoint((r.name, r.scenario, r.delete) for r in results):
        report.baseline_warning = NOTHING_MEASURED
    names = [p.name for p in sessions if not p.app and any(result.required for result in p.results)]
    words, saved = options_for(sessions, plan), "" if baseline is None else nearby(baseline)
    report.command = command_line(*names, *words, *(["--baseline", saved] if saved else []))
    report.next_step = selfcheck_step(report, words, saved, purge)
    return report
