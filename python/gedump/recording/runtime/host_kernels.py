"""Runs a Python callable as a device runs a kernel: under a time limit, and watched for overflow."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gedump.records.dtypes import BY_NUMPY_NAME
from gedump.records.tensor import stats_of

Arrays = Sequence[NDArray[Any]]


def _badness(arrays: Arrays) -> int:
    """0 if all values are finite, 1 with -Inf as a mask has it, and 2 with NaN or +Inf."""
    worst = 0
    for array in arrays:
        if (dtype := BY_NUMPY_NAME[array.dtype.name]).is_float:
            stats = stats_of(array.reshape(-1).view(np.uint8), dtype.name)
            worst = max(worst, 2 if stats.nan or stats.pos_inf else 1 if stats.neg_inf else 0)
    return worst


def overflows(run: Callable[[], object], inputs: Arrays, outputs: Arrays) -> bool:
    """Whether numpy saw an overflow during `run`, or the outputs hold worse values than the inputs."""
    signals = []
    given = _badness(inputs)
    with np.errstate(
        over="call", call=lambda *signal: signals.append(signal), divide="ignore", invalid="ignore"
    ):
        run()
    return bool(signals) or _badness(outputs) > given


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
