"""Printed commands are quoted for the shell that started the run."""

import json
import os
import subprocess
import sys

import pytest

import erasure_selfcheck as es
from erasure.process import shell

WORDS = ["my data", "my data\\", "a&b", "~$cv.docx", "$(date)`", "it's", "“so”", "logs/*", "a,b;c", "údaje"]


@pytest.mark.parametrize(
    "programs, expected",
    [
        (["python.exe", "py.exe", "pwsh.exe", "code.exe", "cmd.exe"], shell.POWERSHELL),
        (["python.exe", "cmd.exe", "powershell.exe"], shell.CMD),
        (["python.exe", "bash.exe"], shell.SH),
        (["python.exe", "svchost.exe"], shell.CMD if os.name == "nt" else shell.SH),
    ],
)
def test_the_nearest_shell_counts(monkeypatch, programs, expected):
    """The last one's parent has ended, and its id now belongs to this process."""
    chain = {os.getpid() + n: (os.getpid() + (n + 1) % len(programs), p) for n, p in enumerate(programs)}
    monkeypatch.setattr(shell, "windows_processes", lambda: chain)
    assert shell.users_shell.__wrapped__() == expected


def test_this_systems_shell_hands_each_word_over_as_it_is():
    code = "import json, sys; print(json.dumps(sys.argv[1:]))"
    command = " ".join(map(es.shell_word, [sys.executable, "-c", code, *WORDS]))
    assert json.loads(subprocess.run(command, shell=True, capture_output=True).stdout) == WORDS


@pytest.mark.parametrize(
    "name, expected",
    [
        (es.CMD, r'''"%USERPROFILE%\my data" D:\new "~$cv`" "a"^%"OS"^%"b"'''),
        (es.POWERSHELL, r'''"$env:USERPROFILE\my data" D:\new "~`$cv``" "a%OS%b"'''),
    ],
)
def test_only_the_home_folder_expands_on_windows(monkeypatch, name, expected):
    monkeypatch.setattr(es, "users_shell", lambda: name)
    assert es.command_line(r"~\my data", r"D:\new", "~$cv`", "a%OS%b").endswith(f".py {expected}")


def test_powershell_calls_a_quoted_program_and_leaves_folders_to_cmd(monkeypatch, tmp_path):
    monkeypatch.setattr(es, "users_shell", lambda: es.POWERSHELL)
    monkeypatch.chdir(tmp_path)
    assert es.program_word("/Program Files/python", "python") == '& "/Program Files/python"'
    (tmp_path / "R&D").mkdir()
    (tmp_path / "R&D/notes.txt").write_text("no store")
    assert es.clean("R&D", "new").next_step.command.startswith("cmd /c --% if exist new ")
    assert es.clean("R&D", swap=True).next_step.command == 'cmd /c --% rmdir /s /q "R&D.old"'
