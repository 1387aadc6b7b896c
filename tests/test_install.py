"""The installed command, from a wheel and from a git URL, outside the checkout."""

import shutil
import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_command(tmp_path, source):
    def call(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    (tmp_path / "source").mkdir()
    for name in ("erasure_selfcheck.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    shutil.copytree(ROOT / "src", tmp_path / "source/src")
    call(sys.executable, "-m", "venv", "env")
    programs = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    if source == "wheel":
        call(programs / "pip", "wheel", "--quiet", "./source")
        call(programs / "pip", "install", "--quiet", *tmp_path.glob("*.whl"))
    else:
        if not shutil.which("git"):
            pytest.skip("git is not installed")
        git = ["git", "-C", "source", "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the files"]):
            call(*git, *words)
        call(programs / "pip", "install", "--quiet", f"git+{(tmp_path / 'source').as_uri()}")
    shutil.rmtree(tmp_path / "source")
    assert "sqlite        absent" in call(programs / "erasure-selfcheck", "sqlite")
    files = call(programs / "pip", "show", "--files", "erasure-selfcheck").split()
    assert [file for file in files if file.endswith(".py")] == ["erasure_selfcheck.py"]
