"""Follows the stalls that the ranks report: says when all have saved, and removes what the job got past."""

from __future__ import annotations

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from gedump.recording.launcher.startup._gedump_in_job import messages

_ANSWER_SECONDS = 10
"""A rank that is stuck with the GIL held never answers."""
_SECONDS_OF_OTHER_HOSTS = 30
"""A shared disk may show their files late."""


class Stalls:
    def __init__(self, folder: str, folders_of_job: Callable[[], Sequence[str]]) -> None:
        self._folder, self._root, self._folders_of_job = folder, os.path.dirname(folder), folders_of_job
        self._earlier = {stall.number for stall in messages.stalls_in(self._root)}
        self._first_seen: dict[int, float] = {}
        self._told: set[int] = set()

    def _with_dumps_here(self) -> dict[int, set[str]]:
        """By number, the states."""
        states = defaultdict(set)
        for stall in messages.stalls_in(self._root):
            folder = messages.dump_folder(self._folder, stall.number)
            if stall.number not in self._earlier and os.path.isdir(folder):
                states[stall.number].add(stall.state)
        return states

    def _untold(self) -> list[int]:
        stalled = (number for number, states in self._with_dumps_here().items() if "stalled" in states)
        return [number for number in stalled if number not in self._told]

    def is_one_awaited(self) -> bool:
        return bool(self._untold())

    def is_new_one_saved(self) -> bool:
        for number in self._untold():
            waited = time.monotonic() - self._first_seen.setdefault(number, time.monotonic())
            if not any(self._may_still_save(folder, number, waited) for folder in self._folders_of_job()):
                self._told.add(number)
                return True
        return False

    def _may_still_save(self, folder: str, number: int, waited: float) -> bool:
        silent = messages.silent_ranks(folder, number)
        if folder == self._folder:
            return waited < _ANSWER_SECONDS and any(rank.is_alive for rank in silent)
        return waited < _SECONDS_OF_OTHER_HOSTS and bool(silent)

    def remove_passed(self) -> bool:
        """Their dumps would blame a rank that was only slow. Returns whether one of them had been told."""
        passed = {number for number, states in self._with_dumps_here().items() if states == {"passed"}}
        for number in passed:
            shutil.rmtree(messages.dump_folder(self._folder, number), ignore_errors=True)
        return not passed.isdisjoint(self._told)
