"""Every use of a part of Dask that Dask does not promise to keep.

tests/engine/test_dask_internals.py tries each function, and so names the one that a new Dask
breaks.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from distributed import Client, Security
from distributed.comm.core import connect
from distributed.utils import LoopRunner
from distributed.utils_comm import gather_from_workers

_SECONDS_TO_BATCH = 0.001
_METRIC = "foldwalk"


class Listing(NamedTuple):
    """What the scheduler knows of a worker."""

    name: str | int
    threads: int
    has_nanny: bool
    working: bool
    """False if it is paused or closing, and runs no task."""
    last_seen: float
    heartbeat: dict[str, str]
    """What the function given to `send_with_heartbeats` last returned there."""


def greet(address: str, credentials: Security, seconds: float) -> None:
    """A client would wait for ever on a port that is open and silent, such as the dashboard's."""

    async def shake_hands() -> None:
        async with asyncio.timeout(seconds):
            comm = await connect(address, seconds, **credentials.get_connection_args("client"))
        await comm.close()

    LoopRunner().run_sync(shake_hands)


def event_loop(client: Client) -> asyncio.AbstractEventLoop:
    """On this loop, a blocking client's methods return awaitables."""
    loop: asyncio.AbstractEventLoop = cast(Any, client.loop).asyncio_loop
    return loop


def send_at_once(client: Client) -> None:
    """Dask holds messages back for up to 10 ms, which is most of a short stage.

    A scheduler's own can be changed only where it runs in this process.
    """
    scheduler = getattr(client.cluster, "scheduler", None)
    streams: list[Any] = [client.scheduler_comm, *getattr(scheduler, "stream_comms", {}).values()]
    for stream in filter(lambda stream: stream is not None, streams):
        stream.interval = min(stream.interval, _SECONDS_TO_BATCH)


async def list_workers(client: Client) -> dict[str, Listing]:
    """By address, as they are now: `Client.scheduler_info` gives an old copy on the event loop."""
    found = await cast(Any, client.scheduler).identity(n_workers=-1)
    return {
        address: Listing(
            about["name"],
            about["nthreads"],
            about["nanny"] is not None,
            about["status"] == "running"
            or bool(about["metrics"].get("task_counts", {}).get("executing")),
            about["last_seen"],
            about["metrics"].get(_METRIC, {}),
        )
        for address, about in found["workers"].items()
    }


async def values_on(client: Client, address: str, keys: list[Any]) -> dict[Any, Any]:
    """Those that the worker gives. `Client.gather` would first ask the scheduler where they are."""
    return (await gather_from_workers({key: [address] for key in keys}, client.rpc))[0]


def send_with_heartbeats(worker: Any, texts: Callable[[], dict[str, str]]) -> None:
    """Dask's event log, the public way, would keep every text on the scheduler for ever."""
    # A new dict: a heartbeat waits for a GPU's metrics in the middle of its loop over the old one,
    # and a key added meanwhile would close the worker.
    worker.metrics = {**worker.metrics, _METRIC: lambda _: texts()}


def resources(worker: Any) -> dict[str, float]:
    return dict(worker.state.total_resources)


def threads(worker: Any) -> int:
    return int(worker.state.nthreads)


def memory_limit(worker: Any) -> int | None:
    """In bytes."""
    return cast(int | None, worker.memory_manager.memory_limit)


def plugin(worker: Any, class_name: str) -> Any:
    """The worker's plugin of that class, or None."""
    return next((p for p in worker.plugins.values() if type(p).__name__ == class_name), None)


def scheduler_address(client: Client) -> str:
    return str(cast(Any, client.scheduler).address)


def serves_dashboard(client: Client) -> bool | None:
    """None if the scheduler is in another process. Its HTTP port alone does not tell."""
    application = getattr(getattr(client.cluster, "scheduler", None), "http_application", None)
    return None if application is None else bool(application.applications)
