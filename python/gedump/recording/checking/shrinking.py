"""`gedump shrink`: keeps each smaller call that still has the fault. The calls run in a child process."""

from __future__ import annotations

import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gedump.errors import GedumpError
from gedump.formats.record_file import CALL_FILE, SCRIPT_FILE, TENSORS_FILE
from gedump.recording.checking import smaller
from gedump.recording.checking.arguments import Arguments, tensors_in
from gedump.recording.checking.saved_call import (
    TensorWriter,
    read_call,
    write_description,
)
from gedump.recording.checking.trial import Answer

SHRUNK_FOLDER = "shrunk"
_SECONDS_FOR_A_TRIAL = 180
"""With the start of the device. A kernel may also hang."""
_SECONDS_IN_ALL = 900
# The working folder may be that of the reproducer, whose files nobody vouches for.
_CHILD = """
import sys
sys.path[:] = filter(None, sys.path)
from gedump.recording.checking.trial import serve
serve(sys.argv[1:])
"""


class Shrunk(NamedTuple):
    operator: str
    script: str
    shapes: list[tuple[list[int], list[int]]]
    """Each tensor's, before and after."""
    sizes: tuple[int, int]
    """Of the tensors' file."""
    needs_strides: bool
    trials: int
    crashes: int


def reproducers_in(path: str) -> list[str]:
    root = Path(path).parent if Path(path).name in (SCRIPT_FILE, CALL_FILE) else Path(path)
    folders = [item.parent for item in sorted(root.rglob(CALL_FILE)) if item.with_name(SCRIPT_FILE).exists()]
    if found := [str(folder) for folder in folders if folder == root or folder.name != SHRUNK_FOLDER]:
        return found
    raise GedumpError(f"{path} holds no reproducer of gedump.check")


class _Child:
    """It is started again after a crash."""

    def __init__(self, modules: Sequence[str], log: str) -> None:
        self.trials = self.crashes = 0
        self._modules, self._log = modules, Path(log)
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, source: str, target: str) -> Answer:
        if self._process is None:
            with self._log.open("wb") as log:
                command = [sys.executable, "-c", _CHILD, *self._modules]
                self._process = subprocess.Popen(
                    command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
                )
        process, line = self._process, b""
        assert process.stdin
        assert process.stdout
        self.trials += 1
        with suppress(BrokenPipeError):
            process.stdin.write(msgspec.json.encode([source, target]) + b"\n")
            if select.select([process.stdout], [], [], _SECONDS_FOR_A_TRIAL)[0]:
                line = process.stdout.readline()
        answer = msgspec.json.decode(line, type=Answer) if line else Answer("broken", self._last_words())
        if answer.state == "broken":
            self.crashes += 1
            self.stop()
        return answer

    def _last_words(self) -> str:
        return (
            self._log.read_text(errors="replace").strip().rpartition("\n")[2] or "the process crashed or hung"
        )

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            with process:
                process.kill()


class _Search:
    def __init__(self, folder: str, child: _Child, scratch: str) -> None:
        self._saved, self.arguments = read_call(folder)
        self.name = "::".join(self._saved.operator[:2])
        self._child, self._end = child, time.monotonic() + _SECONDS_IN_ALL
        self._trial, self._result, self.best = (
            os.path.join(scratch, name) for name in ("trial", "result", "best")
        )
        os.mkdir(self._trial)
        answer = child.ask(os.path.abspath(folder), self.best)
        if answer.state != "wrong":
            reason = answer.detail or f"{self.name} is right here; run this on the device that has the fault"
            raise GedumpError(f"{folder}: {reason}")
        self._kind = answer.detail

    def take_first(self, candidates: Iterable[Arguments]) -> bool:
        """The first that has the same kind of fault."""
        for candidate in candidates:
            if time.monotonic() > self._end:
                return False
            with open(os.path.join(self._trial, TENSORS_FILE), "wb") as file:
                write_description(
                    self._trial, replace(self._saved, arguments=TensorWriter(file).describe(candidate))
                )
            if self._child.ask(self._trial, self._result) == Answer("wrong", self._kind):
                shutil.rmtree(self.best)
                os.rename(self._result, self.best)
                self.arguments = candidate
                return True
        return False

    def shorten(self, lay_out: smaller.Layout, *, all_together: bool) -> bool:
        """Returns whether any axis got shorter."""
        before = self.arguments
        tried: set[int] = set()
        while length := next(
            (item for item in smaller.lengths_in(self.arguments) if item not in tried), None
        ):
            if not self.take_first(
                map(lay_out, smaller.shortened(self.arguments, length, all_together=all_together))
            ):
                tried.add(length)
        return self.arguments is not before


def shrink(folder: str, modules: Sequence[str]) -> Shrunk:
    """Writes the result to a folder inside the reproducer's own."""
    with tempfile.TemporaryDirectory() as scratch:
        child = _Child(modules, os.path.join(scratch, "stderr"))
        try:
            search = _Search(folder, child, scratch)
            original = search.arguments
            layouts = smaller.contiguous, smaller.compact
            lay_out = next((item for item in layouts if search.take_first([item(original)])), dict)
            search.shorten(lay_out, all_together=True)
            while search.shorten(lay_out, all_together=False) and search.shorten(lay_out, all_together=True):
                pass
        finally:
            child.stop()
        target = os.path.join(folder, SHRUNK_FOLDER)
        _replace_earlier_result(target, search.best)
    before, after = (os.path.getsize(os.path.join(item, TENSORS_FILE)) for item in (folder, target))
    pairs = zip(tensors_in(original), tensors_in(search.arguments), strict=True)
    return Shrunk(
        operator=search.name,
        script=os.path.join(target, SCRIPT_FILE),
        shapes=[(list(old.shape), list(new.shape)) for old, new in pairs],
        sizes=(before, after),
        needs_strides=lay_out is not smaller.contiguous,
        trials=child.trials,
        crashes=child.crashes,
    )


def _replace_earlier_result(target: str, result: str) -> None:
    """File by file, so that nothing else of the user's is lost, and no link is followed."""
    if os.path.islink(target):
        raise GedumpError(f"{target} is a link; remove it")
    os.makedirs(target, 0o700, exist_ok=True)
    for name in TENSORS_FILE, CALL_FILE, SCRIPT_FILE:
        Path(target, name).unlink(missing_ok=True)
        shutil.copy(os.path.join(result, name), target)
