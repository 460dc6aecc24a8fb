"""Follows the stalls that the ranks report: says when all have saved, and removes what the job got past."""

from __future__ import annotations

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from gedump.recording.launcher.startup._gedump_in_job import messages

_ANSWER_SECONDS = 30
"""A rank that is stuck with the GIL held never answers."""


class Stalls:
    def __init__(self, folder: str, folders_of_job: Callable[[], Sequence[str]]) -> None:
        self._folder, self._root, self._folders_of_job = folder, os.path.dirname(folder), folders_of_job
        self._earlier = {stall.number for stall in messages.stalls_in(self._root)}
        self._deadlines: dict[int, float] = {}
        self._told: set[int] = set()

    def _with_dumps_here(self) -> dict[int, set[str]]:
        """By number, the states."""
        states = defaultdict(set)
        for stall in messages.stalls_in(self._root):
            folder = messages.dump_folder(self._folder, stall.number)
            if stall.number not in self._earlier and os.path.isdir(folder):
                states[stall.number].add(stall.state)
        return states

    def is_new_one_saved(self) -> bool:
        for number, states in self._with_dumps_here().items():
            deadline = self._deadlines.setdefault(number, time.monotonic() + _ANSWER_SECONDS)
            is_new = "stalled" in states and number not in self._told
            if is_new and (time.monotonic() > deadline or self._all_saved(number)):
                self._told.add(number)
                return True
        return False

    def _all_saved(self, number: int) -> bool:
        for folder in self._folders_of_job():
            silent = messages.silent_ranks(folder, number)
            if any(rank.is_alive or folder != self._folder for rank in silent):
                return False
        return True

    def remove_passed(self) -> bool:
        """Their dumps would blame a rank that was only slow. Returns whether one of them had been told."""
        passed = {number for number, states in self._with_dumps_here().items() if states == {"passed"}}
        for number in passed:
            shutil.rmtree(messages.dump_folder(self._folder, number), ignore_errors=True)
        return not passed.isdisjoint(self._told)
