"""What all commands share: errors, signals and progress."""

from __future__ import annotations

import atexit
import gc
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gedump.cli.signals import Terminated, interruptible
from gedump.errors import GedumpError
from gedump.translation import LANGUAGES, language, language_of_locale

if TYPE_CHECKING:
    from msgspec import Struct

    from gedump.records.base import Problem

CANNOT_TELL = 2
_MAX_WARNINGS = 50
_INTERRUPTED = 130
_PIPE_CLOSED = 141
_TERMINATED = 143
_Command = TypeVar("_Command", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def _speak(ctx: click.Context, param: click.Parameter, name: str | None) -> None:
    """A command keeps the language that was given before its name."""
    if name or not ctx.parent:
        ctx.with_resource(language(name or language_of_locale()))


lang_option = click.option(
    "--lang",
    type=click.Choice(LANGUAGES, case_sensitive=False),
    callback=_speak,
    expose_value=False,
    help="The language of text and pages; by default that of the locale.",
)


class OutputFile(click.Path):
    """Checked before the work begins, which may take long. It replaces only an earlier report."""

    def __init__(self, beginning: bytes) -> None:
        """`beginning` is a pattern for the first bytes of such a report."""
        super().__init__(dir_okay=False, writable=True, resolve_path=True)
        self._beginning = beginning

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not os.path.isdir(folder := os.path.dirname(value) or "."):
            self.fail(f"there is no folder {folder!r}", param, ctx)
        # The new file takes the old one's place, which a device or a link must keep.
        if os.path.exists(value) and not os.path.isfile(value):
            self.fail(f"{value!r} is not a regular file", param, ctx)
        path = super().convert(value, param, ctx)
        if os.path.exists(path):
            with open(path, "rb") as file:
                head = file.read(1024)
            if head and not re.match(self._beginning, head, re.DOTALL):
                self.fail(
                    f"{value!r} exists and is no earlier report of this kind; choose another name", param, ctx
                )
        return path


html_option = click.option(
    "--html",
    "html_file",
    type=OutputFile(rb"<!doctype html>.*<title>gedump"),
    help="Write a page that opens offline.",
)


def filter_options(command: _Command) -> _Command:
    options = [
        click.option("--op", multiple=True, metavar="GLOB", help="Only operators with such a name or type."),
        click.option("--ignore", multiple=True, metavar="GLOB", help="Leave such operators out."),
        click.option("--step", multiple=True, metavar="0,5-10", help="Only these steps."),
        click.option("--rank", multiple=True, metavar="0,5-10", help="Only these ranks."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def raw_options(command: _Command) -> _Command:
    shape = click.option("--shape", metavar="1,3,224", help="The shape of a raw .bin file.")
    return click.option("--dtype", metavar="NAME", help="The dtype of a raw .bin file.")(shape(command))


class Commands(click.Group):
    """Keeps exit status 1 for findings, which click and Python would also use for errors and Ctrl-C."""

    def invoke(self, ctx: click.Context) -> Any:
        # Records are many small objects without cycles, which the default threshold scans over and over.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)  # Python would scan them all again at its exit.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        ctx.with_resource(interruptible())
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Python flushes stdout once more at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(_PIPE_CLOSED)
        except KeyboardInterrupt as interrupt:
            ctx.exit(_TERMINATED if isinstance(interrupt, Terminated) else _INTERRUPTED)
        except (SystemExit, click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except BaseException as error:  # A panic in Rust is no `Exception`.
            if os.environ.get("GEDUMP_TRACEBACK"):
                import traceback

                traceback.print_exc()
            warn(_message(error))
            ctx.exit(CANNOT_TELL)


def _message(error: BaseException) -> str:
    if isinstance(error, GedumpError | OSError | MemoryError):
        return str(error) or "out of memory"
    return f"internal error ({type(error).__name__}: {str(error)[:200]}); GEDUMP_TRACEBACK=1 shows where"


@contextmanager
def for_json(as_json: bool, result_for: Callable[[str], Struct]) -> Iterator[None]:
    """A script that asked for JSON gets it in English, and on an error with the message in it."""
    if not as_json:
        yield
        return
    with language("en"):
        try:
            yield
        except (KeyboardInterrupt, click.ClickException):
            raise
        except BaseException as error:
            print_json(result_for(_message(error)))
            raise


def print_json(result: Struct) -> None:
    from gedump.report.json_output import json_pieces

    for piece in json_pieces(result):
        sys.stdout.write(piece)
    click.echo()


def save(path: str, text: str | Iterable[str]) -> None:
    from gedump.storage.writing import write_file

    pieces = [text] if isinstance(text, str) else text
    write_file(path, *(piece.encode(errors="backslashreplace") for piece in pieces))


def warn(message: str) -> None:
    from gedump.report.terminal import printable

    click.echo(f"gedump: {printable(message)}", err=True)


def warn_of(problems: Sequence[Problem]) -> None:
    from gedump.report.wording import abridged

    for line in abridged([f"{problem.file}: {problem.message}" for problem in problems], _MAX_WARNINGS):
        warn(line)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """A bar on stderr if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
