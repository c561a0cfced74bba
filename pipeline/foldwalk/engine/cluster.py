"""Finds the cluster for a study: the caller's own, or a local one on loopback."""

from __future__ import annotations

import inspect
import logging
import multiprocessing.spawn
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security
from pydantic import AfterValidator, Field, model_validator

from foldwalk.engine import cluster_logs, dask_internals, devices, remote
from foldwalk.engine.gpu_cards import visible_cards
from foldwalk.engine.progress import in_notebook, say
from foldwalk.errors import FoldwalkWarning, InputError, RunError, suggest, warn
from foldwalk.settings import Count, Positive, Table

Choice = Literal["auto", "cpu", "gpu"]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]

# Worker processes take seconds to start. Below this much work, threads finish sooner.
_SECONDS_WORTH_PROCESSES = 30.0
_SECONDS_TO_START_A_GPU = 3.0  # beyond what threads take to start
_THREADS_THAT_SCALE = 3  # the estimate is of the kernels, and the rest of a study holds the GIL
_GPU_CLUSTER_NEEDS = ("cupy", "dask_cuda", "rmm")
_SECONDS_FOR_A_SCHEDULER = 20.0
_SECONDS_FOR_A_WORKER = 60.0
# Dask would wake the NVIDIA driver to watch GPU 0, and fail if that card is lost.
_NO_NVML: dict[str, Any] = {"distributed.diagnostics.nvml": False}
_NO_DASHBOARD = {  # what only feeds it slows a short study
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


class Compute(Table):
    """Where a study runs. None of this is part of its identity."""

    backend: Choice = "auto"
    workers: Annotated[Count, Field(ge=1, le=4096)] | None = None
    scheduler: str | None = None
    scheduler_file: UserPath | None = None
    tls: UserPath | None = None
    wait: Positive | None = None
    progress: bool = True

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        names = ("scheduler", "scheduler_file", "workers")
        if len(given := [name for name in names if getattr(self, name) is not None]) > 1:
            raise ValueError(
                f"{given[0]} and {given[1]} each choose a cluster (workers starts a local one). "
                "Give only one of them."
            )
        return self

    @property
    def names_scheduler(self) -> bool:
        return self.scheduler is not None or self.scheduler_file is not None

    @property
    def is_local(self) -> bool:
        """Whether the study starts a cluster of its own."""
        return not self.names_scheduler and current_client() is None

    @property
    def patience(self) -> float:
        """Seconds without a worker before a study stops."""
        return self.wait or _SECONDS_FOR_A_WORKER

    @classmethod
    def among(cls, keywords: Mapping[str, Any], function: Callable[..., Any]) -> Compute:
        """From the keywords that `function` does not name. One that is unknown may be a slip."""
        known = [*list(inspect.signature(function).parameters)[:-1], *cls.model_fields]
        if unknown := [name for name in keywords if name not in known]:
            remedy = suggest(unknown[0], known)
            raise InputError(f"{function.__name__}() has no argument {unknown[0]!r}. {remedy}")
        return cls.choose(**keywords)

    @classmethod
    def choose(cls, backend: str | None = None, **others: Any) -> Compute:
        default = os.environ.get("FOLDWALK_BACKEND", "").strip().lower() or "auto"
        if backend is None and default not in ("auto", "cpu", "gpu"):
            raise InputError(f"FOLDWALK_BACKEND is {default!r}. Set it to auto, cpu or gpu.")
        given = {key: value for key, value in others.items() if value is not None}
        return cls.parse({"backend": default if backend is None else backend, **given})


def _loopback(tls: Path | None, processes: bool) -> dict[str, Any]:
    # A scheduler runs whatever it is sent, and by default its HTTP server takes every interface.
    security: Security = remote.security(tls)
    preload = dask.config.get("distributed.worker.preload")
    return {
        "host": "127.0.0.1",
        "protocol": "tls://" if security.require_encryption else "tcp://",
        "security": security,
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": in_notebook()},
        "silence_logs": logging.CRITICAL,
        "preload": [*preload, cluster_logs.__name__] if processes else preload,
    }


@contextmanager
def _spawning_workers() -> Iterator[None]:
    """Keep workers from running the user's script again, now or on a restart, and from Ctrl-C.

    A terminal interrupts the whole process group, and it is for the client to end its workers.
    """
    original = multiprocessing.spawn.get_preparation_data

    def prepare(name: str) -> dict[str, Any]:
        # Dask spawns each process from a thread of its own, whose signal mask is inherited.
        if threading.current_thread().name.startswith("AsyncProcess") and os.name == "posix":
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        data = {k: v for k, v in original(name).items() if not k.startswith("init_main_from_")}
        # In joblib's workers the method is "loky", which a new interpreter does not know.
        if data["start_method"] not in ("fork", "forkserver"):
            data["start_method"] = "spawn"
        return data

    multiprocessing.spawn.get_preparation_data = prepare
    try:
        yield
    finally:
        multiprocessing.spawn.get_preparation_data = original


def gpu_cluster(workers: int | None = None, tls: Path | None = None) -> Any:
    """One worker for each usable GPU, each with an RMM pool that CuPy allocates from.

    A card that cannot be used is left out with a warning. If none is left, it raises `RunError`.
    """
    from dask_cuda import LocalCUDACluster

    from foldwalk.engine.gpu_worker import GpuWorker, card_obstacle

    cards, faults = visible_cards()
    if not cards:
        raise RunError("; ".join(faults) or "NVML sees no device")
    if workers is not None and workers > len(cards):
        warn(f"{workers} workers were asked for, but each needs its own GPU. Using {len(cards)}.")
    with ExitStack() as stack:
        cluster = stack.enter_context(
            LocalCUDACluster(
                CUDA_VISIBLE_DEVICES=cards[:workers],
                worker_class=GpuWorker,
                device_memory_limit=0,
                **_loopback(tls, processes=True),
            )
        )
        # It does not raise for a worker that fails to start.
        obstacles = dict.fromkeys(cluster.worker_spec, "its worker does not start")
        with Client(cluster, set_as_default=False) as client:
            obstacles.update(client.run(card_obstacle).values())
        bad = [card for card, obstacle in obstacles.items() if obstacle]
        faults += [f"GPU {card}: {obstacles[card]}" for card in bad]
        if len(bad) == len(obstacles):
            raise RunError("; ".join(faults))
        if bad:
            cluster.sync(cluster.scale_down, bad)
        if faults:
            warn(f"The study runs without {'; '.join(faults)}.")
        stack.pop_all()
    return cluster


def _cores() -> int:
    """SLURM may grant fewer than it lets a process see."""
    granted = os.environ.get("SLURM_CPUS_ON_NODE", "")
    return min(int(CPU_COUNT), int(granted)) if granted.isdecimal() else int(CPU_COUNT)


def cpu_cluster(workers: int | None, processes: bool, tls: Path | None = None) -> LocalCluster:
    count = workers or _cores()
    with dask.config.set(_NO_NVML if in_notebook() else _NO_NVML | _NO_DASHBOARD):
        return LocalCluster(
            n_workers=count if processes else 1,
            threads_per_worker=1 if processes else count,
            processes=processes,
            # In one process, the limit would be set against the caller's own memory.
            memory_limit="auto" if processes else None,
            **_loopback(tls, processes),
        )


def current_client() -> Client | None:
    try:
        client: Client = Client.current()
    except ValueError:
        return None
    return client


def require_reachable(compute: Compute) -> None:
    """Refuse what can be seen to be wrong without connecting, before anything is written."""
    if compute.scheduler is not None:
        remote.full_address(compute.scheduler, remote.security(compute.tls))
    elif compute.tls is not None:
        remote.security(compute.tls)
    local_gpu = compute.backend == "gpu" and compute.is_local
    if local_gpu and (obstacle := devices.gpu_obstacle(_GPU_CLUSTER_NEEDS)):
        raise InputError(f"backend: no usable GPU ({obstacle}). Or use the backend cpu.")


def _is_short(cpu_seconds: float, needs_torch: bool) -> bool:
    """Whether threads finish before a GPU cluster has started. torch trains in one at a time."""
    threads = 1 if needs_torch else min(_cores(), _THREADS_THAT_SCALE)
    return cpu_seconds / threads < _SECONDS_TO_START_A_GPU


def _gpu_obstacle(choice: Choice, needs_torch: bool) -> str | None:
    if obstacle := devices.gpu_obstacle(_GPU_CLUSTER_NEEDS):
        return obstacle
    if needs_torch and (obstacle := devices.torch_obstacle()):
        remedy = "foldwalk doctor says which torch to install"
        if choice == "gpu":
            raise InputError(f"backend: {obstacle}. Use the backend cpu, or: {remedy}.")
        warn(f"The study fell back to the CPU: there is a GPU, but {obstacle}. {remedy}.")
    return obstacle


def _local_cluster(compute: Compute, cpu_seconds: float, needs_torch: bool) -> Any:
    auto = compute.backend == "auto"
    if compute.backend == "cpu":
        reason = "as asked"
    elif auto and compute.workers is None and _is_short(cpu_seconds, needs_torch):
        reason = "the study is short, and a GPU takes seconds to start"
    elif obstacle := _gpu_obstacle(compute.backend, needs_torch):
        reason = f"no usable GPU: {obstacle}"
    else:
        say(
            f"Backend: gpu ({'a CUDA device is usable' if auto else 'as asked'}).", compute.progress
        )
        try:
            return gpu_cluster(compute.workers, compute.tls)
        except FoldwalkWarning:  # the caller has made warnings errors
            raise
        except Exception as error:
            reason = f"no usable GPU: {error.__cause__ or error}"
            if not auto:
                raise RunError(f"{reason}. Run foldwalk doctor.") from error
            warn(f"The study fell back to the CPU, with {reason}.")
    say(f"Backend: cpu ({reason}).", compute.progress)
    processes = compute.workers is not None or cpu_seconds > _SECONDS_WORTH_PROCESSES
    # A worker of `multiprocessing.Pool` may start none.
    processes = processes and not multiprocessing.current_process().daemon
    try:
        return cpu_cluster(compute.workers, processes, compute.tls)
    except RuntimeError as error:
        raise RunError(
            f"the local cluster did not start: {error.__cause__ or error}. Check the free memory, "
            "the limit on processes and the temporary folder, and run the same command again."
        ) from error


def _named_client(compute: Compute) -> Client:
    credentials, seconds = remote.security(compute.tls), compute.wait or _SECONDS_FOR_A_SCHEDULER
    address = compute.scheduler or ""
    if compute.scheduler_file is not None:
        address = remote.read_address(compute.scheduler_file, seconds, compute.progress)
    return remote.open_client(remote.full_address(address, credentials), credentials, seconds)


def dashboard_link(client: Client) -> str | None:
    """None if the scheduler serves no dashboard."""
    if (served := dask_internals.serves_dashboard(client)) is None:
        # deploy/cluster.sh, which turns on TLS, turns off the dashboard.
        served = not dask_internals.scheduler_address(client).startswith("tls:")
    return str(client.dashboard_link) or None if served else None


@contextmanager
def connect(compute: Compute, cpu_seconds: float, needs_torch: bool = False) -> Iterator[Client]:
    """A client of the named scheduler; else the current one; else one of a new local cluster."""
    with ExitStack() as stack:
        if compute.names_scheduler or compute.is_local or not compute.progress:
            stack.enter_context(cluster_logs.quiet_dask())
        if compute.names_scheduler:
            client = _named_client(compute)
            stack.callback(client.close)
        elif (current := current_client()) is not None:
            client = current
            if client.asynchronous:
                raise InputError("the current Client is asynchronous. Use a blocking one.")
        else:
            stack.enter_context(_spawning_workers())
            cluster = stack.enter_context(_local_cluster(compute, cpu_seconds, needs_torch))
            client = Client(cluster, set_as_default=False)
            stack.callback(client.close)
        yield client
