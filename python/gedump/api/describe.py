"""`gedump.describe`: one file of any kind."""

from __future__ import annotations

import os

from gedump.job.loading import Shape, make_request
from gedump.job.opening import open_file
from gedump.report.show.views import VIEWS, View
from gedump.storage.writing import AnyPath


def describe(path: AnyPath, *, dtype: object = None, shape: Shape = None) -> View:
    """What `gedump show --json` prints: a file's header, and the statistics of its tensors."""
    request = make_request(dtype, shape)
    try:
        dump = open_file(os.fspath(path), request)
        return VIEWS[type(dump)](dump)
    finally:
        request.spool.close()
