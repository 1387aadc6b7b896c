"""Set up an environment, then run ruff, mypy and the tests in it.

    python3 tests/run.py [SET] [pytest arguments]

    current     (default) every pinned backend and every check; needs Python 3.11 or later
    september   the tests marked `september`, on the five backends of September 2026
    stdlib      the tests that need no backend; runs on Python 3.9 and later
    quick       of those, the ones on matching, formats and reports

The environment is kept in .venv-SET-VERSION. With NO_SKIPS=1 a skipped test is a failure.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TESTS = {
    "current": [],
    "september": ["-m", "september"],
    "stdlib": ["-m", "not libraries"],
    "quick": ["-m", "not libraries", "tests/model", "tests/match", "tests/formats", "tests/report"],
}
PYTEST = ["pytest", "--numprocesses=auto", "--dist=loadfile"]
# Tests write their own files in the default encoding, which on Windows is a code page.
VARIABLES = {**os.environ, "PYTHONUTF8": "1"} if os.name == "nt" else None
CHECKS = [["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"]]


def prepare(name):
    folder = ROOT / f".venv-{name}-{sys.version_info[0]}.{sys.version_info[1]}"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    pins, stamp = ROOT / f"tests/pins/{name}.txt", folder / "installed"
    wanted = f"{sys.executable}\n{pins.read_text()}"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {pins.relative_to(ROOT)} into {folder.name}", flush=True)
        venv.create(folder, clear=True, with_pip=True, symlinks=os.name != "nt")
        # The pins are complete, and the September set does not resolve: its posthog bounds clash.
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-deps", "-r", pins], check=True)
        stamp.write_text(wanted)
    return python


def main(arguments):
    name = arguments.pop(0) if arguments and arguments[0] in TESTS else "current"
    needs_backends = name in ("current", "september")
    if needs_backends and sys.version_info < (3, 11):
        print("The pinned backends need Python 3.11 or later: running only the tests without them.")
        name = "stdlib"
    try:
        subprocess.run([sys.executable, ROOT / "src/bundle.py", "--check"], check=True)
        python = prepare("stdlib" if name == "quick" else name)
        for command in [*(CHECKS if name == "current" else []), [*PYTEST, *TESTS[name], *arguments]]:
            subprocess.run([python, "-m", *command], check=True, cwd=ROOT, env=VARIABLES)
    except subprocess.CalledProcessError as error:
        return error.returncode
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
