"""The server on the host through which dumps reach the disk. CANN counts its users.

`aclmdlInitDump` would start it too, but its partner `aclmdlFinalizeDump` ends every dump in the process.
"""

from __future__ import annotations

import logging
from typing import ClassVar

from gedump.recording.runtime.acl_library import REGISTER_DUMP_SWITCH, AclLibrary
from gedump.recording.runtime.acl_switches import SERVER_MODULE, follow_dump_switch


class DumpServer:
    _endings: ClassVar = 0
    """How often the application has called `aclmdlFinalizeDump`, which drops our references too."""

    def __init__(self, library: AclLibrary) -> None:
        self._library = library
        self._references = 0
        if library.has(REGISTER_DUMP_SWITCH):
            follow_dump_switch(library, SERVER_MODULE, lambda text, bits: None, self._count_ending)
        self._endings_seen = self._endings
        if not library.has("AdxDataDumpServerInit"):
            message = "this CANN has no AdxDataDumpServerInit; call aclmdlInitDump, or no file is written"
            logging.getLogger("gedump").warning(message)

    @classmethod
    def _count_ending(cls) -> None:
        cls._endings += 1

    def _forget_dropped_references(self) -> None:
        if self._endings_seen != self._endings:
            self._references, self._endings_seen = 0, self._endings

    def hold(self) -> None:
        """Takes a reference each time, since an old CANN does not tell when it has dropped one."""
        if self._library.has("AdxDataDumpServerInit"):
            self._forget_dropped_references()
            self._library.call("AdxDataDumpServerInit")
            self._references += 1

    def release(self) -> None:
        self._forget_dropped_references()
        while self._references:
            self._references -= 1
            self._library.attempt("AdxDataDumpServerUnInit")
