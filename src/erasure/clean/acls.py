"""Access control lists, which each system keeps in a way of its own."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

WINDOWS_OWNER, WINDOWS_ACL = 1, 4  # OWNER_ and DACL_SECURITY_INFORMATION
# Full access for the owner, administrators and the system, and nothing from the folder above.
WINDOWS_PRIVATE = "D:P(A;OICI;FA;;;OW)(A;OICI;FA;;;BA)(A;OICI;FA;;;SY)"
MACOS_ACL, MACOS_ATTRIBUTES = 1, 4  # COPYFILE_ACL and COPYFILE_XATTR


def stop_inheritance(folder: Path) -> None:
    """Or all that is made in it would get the ACL of the folder above. A file system may have none."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.removexattr(folder, "system.posix_acl_default")
    elif sys.platform == "darwin":
        import subprocess

        subprocess.run(["/bin/chmod", "-N", folder], capture_output=True)
    elif sys.platform == "win32":  # where `mkdtemp` does this only since Python 3.11.10 and 3.12.4
        import ctypes

        system, acl = ctypes.windll.advapi32, ctypes.c_void_p()
        parse = system.ConvertStringSecurityDescriptorToSecurityDescriptorW
        if parse(WINDOWS_PRIVATE, 1, ctypes.byref(acl), None):
            system.SetFileSecurityW(str(folder), WINDOWS_ACL, acl)
            ctypes.windll.kernel32.LocalFree(acl)


def acl_of(path: Path) -> bytes:
    """Only on Linux does an ACL change what the mode means."""
    if sys.platform == "linux":
        with suppress(OSError):  # it has none
            return os.getxattr(path, "system.posix_acl_access")
    return b""


def copy_acl(model: Path, path: Path) -> None:
    """With the rest that `shutil.copystat` copies only on Linux."""
    if sys.platform == "win32":
        import ctypes

        system, size = ctypes.windll.advapi32, ctypes.c_ulong()
        acl = ctypes.create_string_buffer(1 << 17)  # an ACL has at most 64 KiB
        parts = WINDOWS_OWNER | WINDOWS_ACL
        if not system.GetFileSecurityW(str(model), parts, acl, len(acl), ctypes.byref(size)):
            raise ctypes.WinError()
        ways = (parts, WINDOWS_ACL)  # giving a file to somebody else takes a privilege
        if not any(system.SetFileSecurityW(str(path), way, acl) for way in ways):
            raise ctypes.WinError()
    elif sys.platform == "darwin":
        import ctypes

        copyfile = ctypes.CDLL(None, use_errno=True).copyfile
        copyfile(bytes(model), bytes(path), None, MACOS_ATTRIBUTES)  # some are for the system alone to set
        if copyfile(bytes(model), bytes(path), None, MACOS_ACL):
            raise OSError(ctypes.get_errno(), "its ACL cannot be kept")
