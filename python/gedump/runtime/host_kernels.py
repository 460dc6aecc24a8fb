"""Runs a Python callable as a device runs a kernel: under a time limit, and watched for overflow."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gedump.formats.dtypes import BY_NUMPY_NAME
from gedump.formats.stats import stats_of

Arrays = Sequence[NDArray[Any]]


def _all_finite(arrays: Arrays) -> bool:
    for array in arrays:
        if (dtype := BY_NUMPY_NAME[array.dtype.name]).is_float:
            stats = stats_of(array.reshape(-1).view(np.uint8), dtype.name)
            if stats.nan or stats.pos_inf or stats.neg_inf:
                return False
    return True


def overflows(run: Callable[[], object], inputs: Arrays, outputs: Arrays) -> bool:
    """Whether numpy saw an overflow during `run`, or finite inputs gave outputs that are not."""
    signals = []
    had_finite_inputs = _all_finite(inputs)
    with np.errstate(
        over="call", call=lambda *signal: signals.append(signal), divide="ignore", invalid="ignore"
    ):
        run()
    return bool(signals) or (had_finite_inputs and not _all_finite(outputs))


def within(timeout: float, run: Callable[[], bool]) -> bool:
    """Python cannot stop a thread, so a kernel that times out runs on in one that does not delay exit."""
    result: Future[bool] = Future()

    def work() -> None:
        try:
            result.set_result(run())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=work, name="gedump kernel", daemon=True).start()
    if not wait([result], timeout).done:
        raise TimeoutError(f"no result after {timeout:g} s")
    return result.result()
