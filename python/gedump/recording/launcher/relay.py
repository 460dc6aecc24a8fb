"""Copies a job's output to where it would have gone, and to a log. It runs as a script, without gedump.

It is a process of its own, so that the job can still print after `gedump run` was killed or has returned.
"""

from __future__ import annotations

import errno
import os
import queue
import select
import sys
import threading
import time
from contextlib import suppress

_CHUNK = 1 << 16
_MAX_BACKLOG = 64 << 20
_LINGER_SECONDS = 0.5
"""After the job's end, how long a process that it left behind may hold up the report."""
_DISK_SECONDS = 5
_READER_IS_GONE = (errno.EPIPE, errno.EIO, errno.ECONNRESET, errno.EBADF)


def _write_all(target: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(target, data) :]
        except BlockingIOError:
            select.select([], [target], [])


class _Log:
    """Has its own thread, so that a slow disk never holds up the job."""

    def __init__(self, descriptor: int) -> None:
        self.failure = ""
        self._descriptor, self._given, self._done = descriptor, 0, 0
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._write, daemon=True).start()

    def add(self, chunk: bytes) -> None:
        if self._given - self._done > _MAX_BACKLOG:
            self.failure = "the disk was too slow"
            return
        self._given += len(chunk)
        self._chunks.put(chunk)

    def _write(self) -> None:
        for chunk in iter(self._chunks.get, None):
            try:
                _write_all(self._descriptor, chunk)
            except OSError as error:
                self.failure = error.strerror or "the write failed"
            self._done += len(chunk)

    def wait(self) -> None:
        deadline, given = time.monotonic() + _DISK_SECONDS, self._given
        while self._done < given and time.monotonic() < deadline:
            time.sleep(0.002)
        if self._done < given:
            self.failure = "the disk was too slow"
        with suppress(OSError):
            if not os.fstat(self._descriptor).st_nlink:
                self.failure = "the log was removed"


class _Channel(threading.Thread):
    def __init__(self, source: int, target: int, log: int) -> None:
        super().__init__()
        self.log, self._source, self._target_file = _Log(log), source, target
        self._moved, self._is_idle = 0, False

    def run(self) -> None:
        """Closing the source when the reader has gone gives the job the error that it would have had."""
        poll = select.poll()
        poll.register(self._source, select.POLLIN)
        poll.register(self._target_file, 0)
        with suppress(OSError):  # A terminal gives an error where a pipe gives its end.
            while self._source in self._wait(poll) and (chunk := os.read(self._source, _CHUNK)):
                self.log.add(chunk)
                self._show(chunk)
                self._moved += len(chunk)
        os.close(self._source)
        os.close(self._target_file)

    def _wait(self, poll: select.poll) -> dict[int, int]:
        self._is_idle = True
        events = dict(poll.poll())
        self._is_idle = False
        return events

    def _show(self, chunk: bytes) -> None:
        try:
            _write_all(self._target_file, chunk)
        except OSError as error:
            if error.errno in _READER_IS_GONE:
                raise

    def drain(self) -> None:
        """Returns once all that the job wrote before its end has been shown, however slow the reader is."""
        enough = self._moved + (1 << 20) + _CHUNK  # No pipe holds more.
        self.join(_LINGER_SECONDS)
        while self.is_alive() and not self._is_idle and self._moved < enough:
            self.join(0.01)
        self.log.wait()


def main(control: int, *descriptors: int) -> None:
    """Each channel has three descriptors. The end of `control`'s input says that the job has ended."""
    channels = [_Channel(*descriptors[at : at + 3]) for at in range(0, len(descriptors), 3)]
    for channel in channels:
        channel.start()
    with suppress(OSError):
        os.read(control, 1)
    for channel in channels:
        channel.drain()
    with suppress(OSError):
        os.write(control, max((channel.log.failure for channel in channels), default="").encode() + b"\n")
    for channel in channels:
        channel.join()
        channel.log.wait()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
