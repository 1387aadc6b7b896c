"""The verdict of a scan on one person, value or vector. It is decided here and nowhere else."""

from __future__ import annotations

from collections.abc import Sequence

from ..model.results import (
    ABSENT,
    ACCEPTED,
    BROKEN_INSTRUMENT,
    CONTROL_FAILED,
    INCONCLUSIVE,
    NO_CONTROL,
    PRESENT,
    Finding,
    Problem,
)


def scan_verdict(findings: Sequence[Finding], problems: Sequence[Problem]) -> str:
    """`problems` are all that keeps it from being cleared. The first rule that applies wins."""
    unsettled = {problem.code for problem in problems if not problem.accepted}
    if BROKEN_INSTRUMENT in unsettled:
        return INCONCLUSIVE
    if any(not finding.accepted for finding in findings):
        return PRESENT
    if unsettled - {NO_CONTROL}:
        return INCONCLUSIVE
    if unsettled:
        return CONTROL_FAILED
    if findings or any(problem.is_match for problem in problems):
        return ACCEPTED
    return ABSENT
