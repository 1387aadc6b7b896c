"""The parent's side of a backend."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..model.errors import StepFailed, printable, without_paths
from ..model.results import ERROR, TrialResult
from ..process.child import Child, proxy_for
from ..process.jobs import JobRunner
from ..stores.app.backend import App
from ..stores.table import BACKENDS
from .service import BackendService, Loaded


class Plan(NamedTuple):
    """What the user asked of every backend."""

    scenarios: Sequence[str]
    ways: Sequence[str]
    options: dict[str, dict[str, Any]]
    timeout: float
    purge: bool
    until_gone: int | None
    keep: Path | None


class BackendSession:
    """One backend or --app file, driven in one child for as long as that lives."""

    scratch: Path

    def __init__(self, name: str, app: Path | None, plan: Plan, runner: JobRunner, named: bool) -> None:
        self.name, self.app, self.plan, self.runner, self.named = name, app, plan, runner, named
        self.backend = App if app else BACKENDS[name]
        self.options = plan.options.get(name, {})
        self.results: list[TrialResult] = []
        self.notes: list[str] = []
        self.loaded, self.service = Loaded(), self.at("")
        self.child: Child | None = None
        self.step = ""

    def start(self) -> Child:
        home = None if self.app else self.scratch / "home"
        self.child = child = Child(BackendService, self.runner.stopping, home)
        self.loaded = self.at("import").load(self.name, self.app)
        return child

    def stop(self) -> None:
        if self.child:
            self.child.close()
        self.child, self.step = None, ""

    def at(self, step: str) -> BackendService:
        """The service in the child. An error names the `step`, or else the method."""
        return proxy_for(BackendService, functools.partial(self.call, step))

    def call(self, step: str, method: str, *arguments: Any) -> Any:
        child = self.child or self.start()
        self.step = step or method
        try:
            return child.call(self.plan.timeout, method, *arguments)
        except StepFailed as error:
            raise type(error)(f"{self.step}: {without_paths(str(error))}") from None

    def new_result(self, scenario: str, way: str, **known: Any) -> TrialResult:
        result = TrialResult(self.name, version=self.loaded.version, scenario=scenario, delete=way, **known)
        self.results.append(result)
        return result

    def give_up(self, verdict: str, problem: str) -> None:
        """The same answer for every trial, none of which could start."""
        ways = [way for way in self.plan.ways if self.app or way in self.backend.ways()]
        for way, scenario in itertools.product(ways or self.plan.ways, self.plan.scenarios):
            required = self.named or verdict == ERROR
            self.new_result(scenario, way, verdict=verdict, problems=[printable(problem)], required=required)
