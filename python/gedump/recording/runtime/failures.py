"""Tells subscribers of a failed task."""

from __future__ import annotations

import logging
from collections.abc import Callable

from gedump.recording.runtime.protocol import FailureCallback, TaskFailure

_log = logging.getLogger("gedump")


class Subscribers:
    def __init__(self) -> None:
        self._callbacks: dict[object, FailureCallback] = {}

    def add(self, callback: FailureCallback) -> Callable[[], None]:
        key = object()
        self._callbacks[key] = callback

        def remove() -> None:
            self._callbacks.pop(key, None)

        return remove

    def announce(self, failure: TaskFailure) -> list[Exception]:
        """One subscriber's error must not cost the others their dumps, so errors are logged and returned."""
        errors = []
        for callback in self._callbacks.copy().values():
            try:
                callback(failure)
            except Exception as error:
                _log.error("task %d failed, and so did its dump: %s", failure.task_id, error)
                errors.append(error)
        return errors
