"""Calls on chosen Dask workers, which end even if those workers do."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from gedump.errors import GedumpError

try:
    from distributed import Client
except ImportError as error:
    raise GedumpError(f"a cluster needs Dask: pip install 'gedump[cluster]' ({error})") from None

_CONNECT_SECONDS = 3
_POLL_SECONDS = 0.25

_A = TypeVar("_A")
_R = TypeVar("_R")


class ClusterError(GedumpError):
    """The cluster as a whole cannot do the work."""


class Connection:
    def __init__(self, client: Any) -> None:
        self._client = client

    def workers(self) -> dict[str, dict[str, Any]]:
        """By address. Unlike `scheduler_info`, this is neither cached nor cut to five."""
        identity = self._client.sync(self._client.scheduler.identity, n_workers=-1)
        return dict(identity["workers"])

    def map(
        self,
        function: Callable[[_A], _R],
        calls: Sequence[tuple[Sequence[str], _A]],
        on_done: Callable[[_A], None] = lambda argument: None,
    ) -> list[_R | str]:
        """Each call names the workers that can make it, and yields its result or why there is none."""
        results: list[_R | str] = self._client.sync(self._map, function, calls, on_done)
        return results

    async def _map(
        self,
        function: Callable[[_A], _R],
        calls: Sequence[tuple[Sequence[str], _A]],
        on_done: Callable[[_A], None],
    ) -> list[_R | str]:
        async def call(workers: Sequence[str], argument: _A) -> _R | str:
            future = self._client.submit(function, argument, workers=list(workers), pure=False)
            try:
                result: _R = await future
            except Exception as error:
                return f"failed with {type(error).__name__}: {error}"
            finally:
                future.release()
                on_done(argument)
            return result

        tasks = {asyncio.create_task(call(*item)): item[0] for item in calls}
        pending = set(tasks)
        while pending:
            _, pending = await asyncio.wait(pending, timeout=_POLL_SECONDS)
            # Dask moves a call to another of its workers, but with none left it waits for ever.
            alive = await self._alive()
            for task in pending:
                if alive.isdisjoint(tasks[task]):
                    task.cancel()
        return ["was lost" if task.cancelled() else task.result() for task in tasks]

    async def _alive(self) -> set[str]:
        if self._client.status != "running":
            raise OSError("the connection was lost")
        return set(await self._client.nthreads())


@contextmanager
def connect(address: str) -> Iterator[Connection]:
    """TLS is set up in Dask's own configuration."""
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(f"cannot reach a Dask scheduler: {error}") from error
    try:
        with client:
            yield Connection(client)
    except OSError as error:
        raise ClusterError(f"the scheduler stopped answering: {error}") from error
