import os

import pytest

import erasure_selfcheck as es


@pytest.fixture(autouse=True, scope="session")
def offline(tmp_path_factory):
    """Libraries that the tests import get no telemetry and a scratch home."""
    home = str(tmp_path_factory.mktemp("home"))
    os.environ.update(es.OFFLINE, HOME=home, MEM0_DIR=home, INSPEXIMUS_KEY_HOME=home)


@pytest.fixture(autouse=True)
def bugs_raise(request, monkeypatch):
    """The product turns a bug into a gap. Here it fails the test, also if a scan's child met it."""
    if "with_bugs" in request.fixturenames:
        return
    gather = es.ScanPool.gather

    def gather_no_bug(pool, seen, first):
        assert not [gap for gap in seen.gaps | seen.uncounted if gap.code == es.INTERNAL]
        gather(pool, seen, first)

    monkeypatch.setattr(es, "describe_bug", lambda error: pytest.fail(f"a bug in a parser: {error!r}"))
    monkeypatch.setattr(es.ScanPool, "gather", gather_no_bug)


@pytest.fixture
def with_bugs():
    """For a test that plants a bug."""


def pytest_make_parametrize_id(val, argname):
    """Every worker has to give a test the same name, and an archive's bytes hold the time."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With NO_SKIPS set, a missing backend is a failure. Only the Qdrant server cannot be installed."""
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS") and "no qdrant program" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"NO_SKIPS is set: {report.longrepr}"
    return report
