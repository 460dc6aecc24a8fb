"""Gives a job pipes, or terminals if it would have had them, and has the relay copy what passes."""

from __future__ import annotations

import fcntl
import os
import pty
import socket
import sys
import termios
from contextlib import ExitStack, suppress

from gedump.formats.record_file import LOG_OF_ERRORS
from gedump.recording.launcher.signals import start_helper

_LOGS = {1: "stdout.log", 2: LOG_OF_ERRORS}
_RELAY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "relay.py")


def reserve_closed_streams() -> None:
    """No file of ours may get their numbers. The job does not inherit these, so it finds them closed."""
    for number, stream in enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__)):
        if stream is None and (reserved := os.open(os.devnull, os.O_RDWR)) != number:
            os.close(reserved)


def _copy_window_size(source: int, target: int) -> None:
    fcntl.ioctl(target, termios.TIOCSWINSZ, fcntl.ioctl(source, termios.TIOCGWINSZ, bytes(8)))


class Output:
    def __init__(self, folder: str) -> None:
        self.ends: dict[int, int] = {}
        """For stdout and stderr, what the job gets in their place."""
        self._terminals: dict[str, int] = {}
        streams = [number for number, item in enumerate((sys.__stdout__, sys.__stderr__), 1) if item]
        # Two channels to one place would lose the order of the lines.
        is_one_place = len(streams) == 2 and os.path.sameopenfile(1, 2)
        self._control, theirs = socket.socketpair()
        with ExitStack() as stack:
            descriptors = [stack.enter_context(theirs).fileno()]
            for number in [2] if is_one_place else streams:
                source, self.ends[number] = self._channel(number)
                log = os.open(
                    os.path.join(folder, _LOGS[number]), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666
                )
                descriptors += source, os.dup(number), log
            for descriptor in descriptors[1:]:
                stack.callback(os.close, descriptor)
            # In its own session it outlives a kill of the whole group, and passes on the job's last words.
            start_helper([_RELAY, *map(str, descriptors)], pass_fds=descriptors, start_new_session=True)
        if is_one_place:
            self.ends[1] = self.ends[2]

    def _channel(self, number: int) -> tuple[int, int]:
        if not os.isatty(number):
            return os.pipe()
        ours, jobs = pty.openpty()
        modes = termios.tcgetattr(jobs)
        modes[1] &= ~termios.OPOST  # The real terminal turns line ends.
        termios.tcsetattr(jobs, termios.TCSANOW, modes)
        _copy_window_size(number, jobs)
        self._terminals[os.ttyname(jobs)] = number
        return ours, jobs

    def follow_window_size(self, *_: object) -> None:
        for name, number in self._terminals.items():
            with suppress(OSError), ExitStack() as stack:
                stack.callback(os.close, terminal := os.open(name, os.O_WRONLY | os.O_NOCTTY))
                _copy_window_size(number, terminal)

    def hand_over(self) -> None:
        """The job has its ends now, and the relay must see when it closes them."""
        for end in set(self.ends.values()):
            os.close(end)

    def finish(self) -> str:
        """Waits until the job's output has been passed on. Returns why the logs are not whole, if so."""
        with self._control, suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
            if answer := self._control.recv(4096):
                return answer.decode(errors="replace").strip()
        return "the process that copies it was killed"
