"""The outputs of a Jupyter notebook, as the text that a console would have shown."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from gedump.errors import FormatError
from gedump.storage.file import File, Span
from gedump.storage.spool import Spool
from gedump.translation import tr

MAX_SIZE = 256 << 20


class _Output(msgspec.Struct):
    text: str | list[str] = ""
    ename: str = ""
    evalue: str = ""


class _Cell(msgspec.Struct):
    outputs: list[_Output] = []


class _Notebook(msgspec.Struct):
    cells: list[_Cell] = []


def outputs_of(file: File, spool: Spool) -> Span:
    """A cell's source is left out, since it may mention errors that never happened."""
    try:
        notebook = msgspec.json.decode(file.text(MAX_SIZE), type=_Notebook)
    except (msgspec.DecodeError, RecursionError) as error:
        raise FormatError(tr("the notebook is damaged: {error}", error=error)) from None
    start, text = spool.end, "".join(_texts(notebook)).encode()
    spool.allowance.grant_for(file.span)
    spool.append([text])
    return spool.since(start)


def _texts(notebook: _Notebook) -> Iterator[str]:
    for number, cell in enumerate(notebook.cells, 1):
        for output in cell.outputs:
            if output.text:
                yield "".join(output.text).removesuffix("\n") + "\n"
            if output.ename:
                yield f'Traceback (most recent call last):\n  File "cell", line {number}, in <module>\n'
                yield f"{output.ename}: {output.evalue}\n"
