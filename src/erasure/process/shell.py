"""Which shell the user will paste a command into."""

from __future__ import annotations

import functools
import os
import struct
import sys

SH, CMD, POWERSHELL = "sh", "cmd", "PowerShell"
WINDOWS_SHELLS = {"cmd.exe": CMD, "powershell.exe": POWERSHELL, "pwsh.exe": POWERSHELL, "bash.exe": SH}
ALL_PROCESSES = 2  # TH32CS_SNAPPROCESS
PROCESS_ENTRY = struct.Struct("IIIPIIIiI520s0P")  # PROCESSENTRY32W


def windows_processes() -> dict[int, tuple[int, str]]:
    """The id of each -> that of its parent, and the name of its program."""
    if sys.platform != "win32":
        return {}
    import ctypes

    system, size, processes = ctypes.windll.kernel32, PROCESS_ENTRY.size, {}
    entry = ctypes.create_string_buffer(struct.pack("I", size), size)
    snapshot = system.CreateToolhelp32Snapshot(ALL_PROCESSES, 0)
    is_filled = system.Process32FirstW(snapshot, entry)
    while is_filled:
        _, _, pid, _, _, _, parent, _, _, name = PROCESS_ENTRY.unpack(entry.raw)
        processes[pid] = parent, name.decode("utf-16-le", "replace").partition("\0")[0].lower()
        is_filled = system.Process32NextW(snapshot, entry)
    system.CloseHandle(snapshot)
    return processes


@functools.cache
def users_shell() -> str:
    """On Windows, the nearest one above this process. No variable tells: each inherits the other's."""
    processes = windows_processes()
    pid = os.getpid()
    while pid in processes:
        pid, name = processes.pop(pid)
        if name in WINDOWS_SHELLS:
            return WINDOWS_SHELLS[name]
    return CMD if os.name == "nt" else SH
