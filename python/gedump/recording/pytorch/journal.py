"""Takes the entries of one process, step by step, to the disk."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gedump.recording.config.steps import has_step
from gedump.recording.launcher.startup._gedump_in_job.setups import settings_of
from gedump.recording.pytorch.faults import Faults
from gedump.recording.pytorch.guard import warn
from gedump.recording.pytorch.observer import Observer
from gedump.recording.pytorch.options import Options
from gedump.recording.pytorch.own_record import Identity, OwnRecord, identity_in_group
from gedump.recording.pytorch.saving import Saver
from gedump.recording.pytorch.step_files import StepFiles
from gedump.records.history import StepLine, WeightList
from gedump.records.recordings import Ending
from gedump.values.bad_values import Taint

_ENTRIES_PER_WRITE = 256
_MAX_ON_DEVICE = 1 << 17
"""Fetching drains the device's queue, so its tensors wait for the end of the step, up to this many."""
_STEPS_AFTER_AN_ALARM = 2


class Journal:
    def __init__(self, options: Options, *, may_be_a_rank: bool) -> None:
        self._options, self._may_be_a_rank, self._began = options, may_be_a_rank, time.time()
        self._faults = Faults(options.folder)
        self._record: OwnRecord | None = None
        self.observer = Observer(
            Saver(lambda: self._files.folder()) if options.tensors else None, self._faults.add
        )
        self.has_unrecorded_code = False
        """It stays set, since compiled code and graphs run again without a sign."""
        self.step = self._look_until = -1
        self._optimizer_settings: dict[str, object] = {}
        self._begin_step()

    def _begin_step(self) -> None:
        self.step += 1
        self._has_new_fault = self.is_looking_closer
        is_due = self.step % self._options.every == 0 or self._has_new_fault
        self.is_wanted = is_due and has_step(self._options.steps, self.step)
        self._files = StepFiles(self._options.head, lambda: self.record().make_step_folder(self.step))
        self._counts: Counter[str] = Counter()

    @property
    def is_looking_closer(self) -> bool:
        return self.step <= self._look_until

    def take_this_step(self) -> None:
        """Whatever `every` says."""
        self.is_wanted = has_step(self._options.steps, self.step)

    def look_closer(self, line: StepLine) -> None:
        """This step stays. If steps are left out, the next ones are recorded, and stay too."""
        self._has_new_fault = True
        if self._options.every > 1:
            self._look_until = self.step + _STEPS_AFTER_AN_ALARM
        if line.loss is not None and not math.isfinite(line.loss):
            self._faults.tell_of_the_loss(line.step, line.loss)

    def add_line(self, line: StepLine, lists: Sequence[WeightList]) -> None:
        (self._record or self.record()).history.add(line, lists)

    def note_optimizer(self, optimizer: Any) -> None:
        if not self._optimizer_settings:
            self._optimizer_settings = settings_of(optimizer)
            if self._record:
                self._record.write_setup(self._optimizer_settings)

    def record(self) -> OwnRecord:
        """A process may run a model before it joins its group. It then gets a second record, for its rank."""
        identity = self._record.identity if self._record else Identity()
        if self._may_be_a_rank and not self._files.is_written:
            identity = identity_in_group() or identity
        if self._record is None or self._record.identity != identity:
            self.mark("finished")
            options = self._options
            self._record = OwnRecord(
                options.folder, identity, self._began, None if options.steps else options.keep
            )
            self._record.write_setup(self._optimizer_settings)
        return self._record

    @property
    def has_something_to_write(self) -> bool:
        return bool(self._files.parents) or self.has_unrecorded_code

    @property
    def has_told_of_nan(self) -> bool:
        return self._faults.worst_told is Taint.NAN

    def count(self, name: str) -> int:
        count = self._counts[name]
        self._counts[name] = count + 1
        return count

    def add(self, name: str, entry: dict[str, Any], parent: str | None) -> None:
        self._files.add(name, entry, parent)
        waiting = self.observer.device.waiting
        if waiting >= _MAX_ON_DEVICE or (not waiting and len(self._files.entries) >= _ENTRIES_PER_WRITE):
            self.flush()

    def flush(self) -> None:
        self.observer.fetch()
        self._files.flush()
        self._has_new_fault |= self._faults.judge(self.step, self._files.parents)

    def end_step(self) -> None:
        self.flush()
        has_gap = self.has_unrecorded_code and self.is_wanted
        if has_gap and self._faults.is_new("unrecorded"):
            warn("compiled code and captured graphs are not recorded; use eager mode (--enforce-eager)")
        self._files.close(has_unrecorded_code=has_gap)
        self.observer.end_step()
        if self._record:
            self._record.end_step(
                self.step, is_written=self._files.is_written, has_new_fault=self._has_new_fault
            )
        self._begin_step()

    def mark(self, ending: Ending | None, reason: str = "") -> None:
        if self._record:
            self._record.mark(ending, reason)

    def give_up(self, reason: str) -> None:
        """Writes what it holds, without figures if the device has failed."""
        with suppress(Exception):
            self.record().mark("stopped", reason)
        with suppress(Exception):
            self.observer.fetch()
        self._files.flush()
        self._files.close(has_unrecorded_code=self.has_unrecorded_code)
