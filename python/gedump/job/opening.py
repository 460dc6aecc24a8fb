"""`gedump.open`: one file of any kind."""

from __future__ import annotations

import os
from typing import TypeAlias

from gedump.errors import FormatError
from gedump.formats.arrays.array_file import ArrayFile
from gedump.formats.cann.operator_dump import OperatorDump, open_containers
from gedump.formats.cann.statistics_csv import StatisticsDump
from gedump.formats.collectives.collectives_file import CollectivesFile
from gedump.formats.logs.log_file import LogFile
from gedump.formats.mc2.packed import PackedDump
from gedump.formats.mc2.window import WindowDump
from gedump.formats.profiles.profile_file import ProfileFile
from gedump.formats.reader import Request
from gedump.formats.readers import BY_NAME
from gedump.job.listing import list_files
from gedump.job.loading import Shape, make_request
from gedump.storage.batch import checked
from gedump.storage.spool import STANDARD_INPUT
from gedump.storage.walk import NOT_REGULAR, enclosing_file
from gedump.storage.writing import AnyPath, naming
from gedump.translation import tr

AnyDump: TypeAlias = (
    OperatorDump
    | StatisticsDump
    | PackedDump
    | WindowDump
    | ArrayFile
    | LogFile
    | CollectivesFile
    | ProfileFile
)


def open(path: AnyPath, *, dtype: object = None, shape: Shape = None) -> AnyDump:
    """Reads a dump's header; its arrays are read when asked for. A cut file yields what it still holds.

    `dtype` and `shape` describe a file of raw values.
    """
    return open_file(os.fspath(path), make_request(dtype, shape, statistics=False))


def open_file(path: str, request: Request) -> AnyDump:
    with naming(path):
        if path != STANDARD_INPUT and (os.path.lexists(path) or not enclosing_file(path)):
            os.stat(path)
            if not os.path.isfile(path):
                raise FormatError(
                    tr("not a regular file; gedump ls lists a folder")
                    if os.path.isdir(path)
                    else tr(NOT_REGULAR)
                )
        listing = list_files([path], request)
        own = [(group, file) for group in listing.groups for file in group.files if file.is_named]
        if own:
            group, file = own[0]
            dump: AnyDump = checked(BY_NAME[group.reader].open([file], request)[0])
            return dump
        if not listing.unread:
            raise FormatError(tr("not a single dump; gedump ls lists what it holds"))
        record = listing.unread[0]
        if record.kind == "foreign" and not record.file.name.endswith((".bin", ".raw")):
            # Most dumps are containers, and their reader says best what is wrong with one.
            return checked(open_containers([record.file], statistics=request.statistics)[0])
        raise FormatError(record.message)
