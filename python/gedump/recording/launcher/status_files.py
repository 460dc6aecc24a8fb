"""Keeps torch_npu's status files in a local folder, and copies them to the evidence.

Its watchdog aborts the process if it cannot write there, and a shared disk can fail or be cleared.
"""

from __future__ import annotations

import glob
import os
import shutil
import tempfile
from contextlib import suppress

from gedump.formats.recognition import status_name
from gedump.storage.writing import write_file

_MAX_SIZE = 1 << 20


def read_local(path: str, offset: int, size: int) -> bytes:
    """Other users can write to the local folder, so a name may be a link or a pipe."""
    with open(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return os.pread(file.fileno(), size, offset)


class StatusFiles:
    def __init__(self) -> None:
        # The watchdog makes a missing folder again, but not the folder above it.
        self.folder = tempfile.mkdtemp(prefix="gedump-status-")
        os.chmod(self.folder, 0o1733)  # The job may change its user.
        self._copied: dict[str, bytes] = {}

    def copy_to(self, target: str) -> None:
        for name in filter(status_name, glob.glob("*.log", root_dir=self.folder)):
            with suppress(OSError):
                self._copy(name, target)

    def _copy(self, name: str, target: str) -> None:
        content = read_local(os.path.join(self.folder, name), 0, _MAX_SIZE)
        # Older releases rewrite the file in place, so it may be cut.
        if content.rstrip().endswith(b"}") and content != self._copied.get(name):
            write_file(os.path.join(target, name), content)
            self._copied[name] = content

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
