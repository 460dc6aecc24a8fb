"""Keeps what one process has checked and found, and writes it to that process's record."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from gedump.formats.record_file import RecordWriter
from gedump.recording.pytorch.guard import is_the_jobs, one_line
from gedump.recording.pytorch.own_record import QUIET_SECONDS, Identity, claim_record, identity_in_group
from gedump.records.checks import CheckState, Tally, WrongCall
from gedump.records.recordings import Ending


class Ledger:
    def __init__(self, root: str, *, may_be_a_rank: bool) -> None:
        self.state, self.step = CheckState(), 0
        self._root, self._may_be_a_rank, self._began = root, may_be_a_rank, time.time()
        self._tallies: dict[tuple[str, str], Tally] = {}
        self._identity = Identity()
        self._writer: RecordWriter | None = None

    @property
    def has_a_record(self) -> bool:
        return self._writer is not None

    def tally(self, operator: str, device_type: str) -> Tally:
        if (tally := self._tallies.get((operator, device_type))) is None:
            tally = self._tallies[operator, device_type] = Tally(operator=operator, device_type=device_type)
            self.state.tallies.append(tally)
        return tally

    def save(self, ending: Ending | None = None, reason: str = "") -> RecordWriter:
        """A process may compute before it joins its group. Its record then gets the name of its rank."""
        identity, earlier = (self._may_be_a_rank and identity_in_group()) or self._identity, self._writer
        if self._writer is None or identity != self._identity:
            self._identity, self._writer = identity, claim_record(self._root, "check", identity, self._began)
        record = self._writer.state
        record.check, record.steps, record.ending, record.reason = self.state, self.step, ending, reason
        self._writer.save()
        if earlier and earlier is not self._writer:
            os.remove(earlier.path)
        return self._writer

    def save_now_and_then(self) -> None:
        if self._writer is None or time.time() > self._writer.state.updated + QUIET_SECONDS:
            self.save()

    def add(self, wrong: WrongCall, write_reproducer: Callable[[str], None]) -> None:
        """The finding is saved first, since the disk may be too small for the tensors."""
        self.state.wrong.append(wrong)
        name = re.sub(r"\W+", ".", wrong.operator, flags=re.ASCII)[:100]
        stem = os.path.join(os.path.dirname(self.save().path), f"{self._identity.name}-{name}")
        folder = next(path for at in count() if not os.path.exists(path := f"{stem}-{at}" if at else stem))
        try:
            write_reproducer(folder)
            wrong.reproducer = os.path.relpath(folder, self._root)
        except Exception as error:
            if is_the_jobs(error):
                raise
            wrong.failure = one_line(error)
            with suppress(OSError):
                shutil.rmtree(folder)
        self.save()
