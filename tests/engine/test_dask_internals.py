"""One test for each use of Dask's internals, so that a failure names what a new Dask broke."""

import asyncio
import inspect
import socket
import time

import pytest
from distributed import Security, WorkerPlugin

from foldwalk.engine import dask_internals
from tests.support.processes import until


@pytest.fixture
def worker(client):
    return next(iter(client.cluster.workers.values()))


def on_loop(client, work):
    return asyncio.run_coroutine_threadsafe(work, dask_internals.event_loop(client)).result(30)


def listing(client):
    (found,) = on_loop(client, dask_internals.list_workers(client)).values()
    return found


def test_each_function_has_its_test():
    functions = inspect.getmembers(dask_internals, inspect.isfunction)
    own = {name for name, f in functions if f.__module__ == dask_internals.__name__}
    assert {f"test_{name}" for name in own} <= set(globals())


def test_greet():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(OSError):
        dask_internals.greet(f"tcp://127.0.0.1:{silent.getsockname()[1]}", Security(), 0.3)


def test_event_loop(client):
    async def work():
        future = client.submit(abs, -3, pure=False)
        assert await future.exception() is None
        return await client.gather(future, direct=True)

    assert on_loop(client, work()) == 3


def test_send_at_once(client, worker):
    dask_internals.send_at_once(client)
    assert client.scheduler_comm.interval == 0.001
    assert client.cluster.scheduler.stream_comms[worker.address].interval == 0.001
    assert "self.interval" in inspect.getsource(type(client.scheduler_comm)._background_send)


def test_list_workers(client, worker):
    found = listing(client)
    assert found[:4] == (worker.name, 2, False, True)
    assert abs(found.last_seen - time.time()) < 60
    assert "task_counts" in client.scheduler_info()["workers"][worker.address]["metrics"]


def test_values_on(client, worker):
    future = client.submit(abs, -4, pure=False)
    future.result()
    found = on_loop(client, dask_internals.values_on(client, worker.address, [future.key, "none"]))
    assert found == {future.key: 4}


def test_send_with_heartbeats(client, worker):
    dask_internals.send_with_heartbeats(worker, lambda: {"task": "text"})
    until(lambda: listing(client).heartbeat == {"task": "text"}, 20)


def test_send_with_heartbeats_while_one_waits_for_a_gpus_metrics(client, worker, monkeypatch):
    async def card(_):
        await asyncio.sleep(0)
        dask_internals.send_with_heartbeats(worker, lambda: {"task": "later"})
        return 7

    monkeypatch.setattr(worker, "metrics", {"card": card})
    until(lambda: listing(client).heartbeat == {"task": "later"}, 20)
    assert client.scheduler_info()["workers"][worker.address]["metrics"]["card"] == 7


def test_resources(client, worker):
    on_loop(client, worker.set_resources(cards=2))
    assert dask_internals.resources(worker)["cards"] == 2


def test_threads(worker):
    assert dask_internals.threads(worker) == 2


def test_memory_limit(worker):
    assert dask_internals.memory_limit(worker) is None


def test_plugin(client, worker):
    class Marker(WorkerPlugin):
        pass

    client.register_plugin(Marker(), name="marker")
    assert type(dask_internals.plugin(worker, "Marker")).__name__ == "Marker"
    client.unregister_worker_plugin("marker")
    assert dask_internals.plugin(worker, "Marker") is None


def test_scheduler_address(client):
    assert dask_internals.scheduler_address(client) == client.cluster.scheduler_address


def test_serves_dashboard(client):
    assert dask_internals.serves_dashboard(client) is False
