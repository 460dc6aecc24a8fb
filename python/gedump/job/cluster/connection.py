"""Calls on chosen Dask workers, which end even if the workers or the scheduler do."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from gedump.errors import GedumpError
from gedump.translation import tr

try:
    from distributed import Client
    from distributed.utils import LoopRunner, sync
except ImportError as error:
    raise GedumpError(tr("a cluster needs Dask: pip install distributed ({error})", error=error)) from None

_CONNECT_SECONDS = 3
_ANSWER_SECONDS = 60
_POLL_SECONDS = 0.25
_CLOSE_SECONDS = 0.5

_A = TypeVar("_A")
_R = TypeVar("_R")


class ClusterError(GedumpError):
    """The cluster as a whole cannot do the work."""


async def _within(seconds: float, request: Awaitable[_R], failure: str) -> _R:
    try:
        return await asyncio.wait_for(request, seconds)
    except asyncio.TimeoutError:
        raise ClusterError(
            tr("{failure}: no answer in {seconds} s", failure=failure, seconds=seconds)
        ) from None
    except Exception as error:  # What is no scheduler can answer with anything.
        raise ClusterError(f"{failure}: {error}") from error


class Connection:
    """Dask's blocking client waits for ever on a silent peer, so this drives the asynchronous one."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def workers(self) -> dict[str, dict[str, Any]]:
        """By address. Unlike `scheduler_info`, this is neither cached nor cut to five."""
        identity = sync(self._client.loop, self._ask, self._client.scheduler.identity, n_workers=-1)
        return dict(identity["workers"])

    def map(
        self,
        function: Callable[[_A], _R],
        calls: Sequence[tuple[Sequence[str], _A]],
        on_done: Callable[[_A], None] = lambda argument: None,
    ) -> list[_R | str]:
        """Each call names the workers that can make it, and yields its result or why there is none."""

        async def call(workers: Sequence[str], argument: _A) -> _R | str:
            try:
                result: _R = await self._client.submit(function, argument, workers=list(workers), pure=False)
            except Exception as error:
                return tr("failed with {kind}: {error}", kind=type(error).__name__, error=error)
            on_done(argument)
            return result

        async def call_all() -> list[_R | str]:
            tasks = {asyncio.create_task(call(*item)): item[0] for item in calls}
            await self._watch(tasks)
            return [tr("was lost") if task.cancelled() else task.result() for task in tasks]

        return list(sync(self._client.loop, call_all))

    async def _watch(self, workers_of: dict[asyncio.Task[Any], Sequence[str]]) -> None:
        """Dask moves a call to another of its workers, but with none left it waits for ever."""
        pending = set(workers_of)
        while pending:
            _, pending = await asyncio.wait(pending, timeout=_POLL_SECONDS)
            alive = set(await self._ask(self._client.scheduler.ncores))
            for task in pending:
                if alive.isdisjoint(workers_of[task]):
                    task.cancel()

    async def _ask(self, request: Callable[..., Awaitable[Any]], **arguments: object) -> Any:
        if self._client.status != "running":
            raise ClusterError(tr("the connection to the scheduler was lost"))
        return await _within(_ANSWER_SECONDS, request(**arguments), tr("the scheduler stopped answering"))


async def _start(address: str) -> Any:
    return Client(address, timeout=_ANSWER_SECONDS, asynchronous=True, set_as_default=False)


async def _close(client: Any) -> None:
    with suppress(ClusterError):
        await _within(_CLOSE_SECONDS, client.close(), "")
    # Otherwise its finalizer would try again, and wait for a loop that has stopped.
    client.status = "closed"


@contextmanager
def connect(address: str) -> Iterator[Connection]:
    """TLS is set up in Dask's own configuration."""
    with ExitStack() as stack:
        # A loop in a thread of its own, since the caller may be running one, as Jupyter does.
        runner = LoopRunner()
        runner.start()
        stack.callback(runner.stop)
        client = sync(runner.loop, _start, address)
        stack.callback(sync, runner.loop, _close, client)
        sync(runner.loop, _within, _CONNECT_SECONDS, client, tr("cannot reach a Dask scheduler"))
        yield Connection(client)
