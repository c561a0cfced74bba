"""The cluster that a study starts for itself, and what it tells the user."""

import logging
import os
import subprocess
import sys
from types import SimpleNamespace

import dask
import numpy as np
import psutil
import pytest

from foldwalk import FoldwalkWarning, InputError, RunError, backtest
from foldwalk.engine import cluster, devices
from foldwalk.engine.cluster import Compute, connect
from tests.support.planted import FEATURES, planted
from tests.support.processes import CLUSTER, Program, listening
from tests.support.toy import Toy

SCRIPT = """\
import os
from pathlib import Path
from tests.support.toy import Toy

print("the script starts", flush=True)

def die_once(tile, device):
    if 9 in tile.candidates and not Path("died").exists():
        Path("died").touch()
        os._exit(1)

toy = Toy(on_tile=die_once)
print("right:", bool((toy.run(backend="cpu", workers=1)["score"] == toy.expected()).all()))
"""


class LongToy(Toy):
    cpu_seconds = 29.0


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(devices, "gpu_obstacle", lambda *needs: "CUDA sees no device")


def test_a_script_without_a_main_guard_survives_a_worker_restart(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with Program([sys.executable, "script.py"], tmp_path / "log") as script:
        assert script.wait() == 0, script.output
    assert (tmp_path / "died").exists()
    assert script.output == "the script starts\nright: True\n"


@pytest.mark.parametrize(
    "call",
    [
        "joblib.Parallel(2)([joblib.delayed(toy.run)(**where)])[0]",
        "multiprocessing.Pool(1).apply(toy.run, (), where)",
    ],
)
def test_a_study_runs_in_the_callers_own_pool_of_processes(tmp_path, call):
    code = (
        "import joblib, multiprocessing; from tests.support.toy import Toy; toy = Toy(); "
        "where = dict(backend='cpu', workers=1, progress=False); "
        f"print(({call}['score'] == toy.expected()).all().item())"
    )
    with Program([sys.executable, "-c", code], tmp_path / "log") as script:
        assert (script.wait(), script.output) == (0, "True\n")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("killed", "Nanny failed to start worker process"), ("folder", "Not a directory")],
)
def test_a_cluster_that_does_not_start_names_the_cause(tmp_path, monkeypatch, fault, cause):
    hook = tmp_path / "sitecustomize.py"
    hook.write_text("import os, sys\nif '--multiprocessing-fork' in sys.orig_argv: os._exit(9)\n")
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        with (
            dask.config.set({"temporary-directory": str(hook)} if fault == "folder" else {}),
            pytest.raises(RunError, match=f"the local cluster did not start: .*{cause}"),
        ):
            Toy().run(tmp_path / "run", backend="cpu", workers=1)
    np.testing.assert_array_equal(Toy().run(tmp_path / "run")["score"], Toy().expected())


def test_auto_says_what_it_took(no_gpu, capsys):
    assert LongToy().run(progress=True).attrs["backend"] == "cpu"
    said = capsys.readouterr()
    assert said.err.startswith("Backend: cpu (no usable GPU: CUDA sees no device).\nsweep: 100%")
    assert said.out == ""


def test_progress_can_be_silenced(no_gpu, capsys):
    Toy().run(progress=False)
    assert capsys.readouterr() == ("", "")


def test_the_backend_gpu_without_one_is_refused_before_anything_is_written(no_gpu, tmp_path):
    with pytest.raises(InputError, match=r"no usable GPU \(CUDA sees no device\)"):
        Toy().run(tmp_path / "run", backend="gpu")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("cores", "seconds", "needs_torch", "short"),
    [(2, 5, False, True), (2, 7, False, False), (64, 8, False, True), (64, 8, True, False)],
)
def test_auto_takes_the_cpu_for_what_ends_before_a_gpu_starts(
    no_gpu, monkeypatch, capsys, cores, seconds, needs_torch, short
):
    monkeypatch.setattr(cluster, "CPU_COUNT", cores)
    with connect(Compute(), seconds, needs_torch):
        assert ("cpu (the study is short" in capsys.readouterr().err) == short


def test_a_torch_without_cuda_takes_the_cpu(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(devices, "gpu_obstacle", lambda *needs: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(cluster, "_SECONDS_TO_START_A_GPU", 0)
    model = {"kind": "mlp", "features": FEATURES, "hidden": [4], "epochs": 1}
    study = {"model": model, "splits": {"kind": "holdout", "train": 300}, "progress": False}
    with pytest.warns(FoldwalkWarning, match="fell back to the CPU.*built without CUDA"):
        result = backtest(planted(400, 0.3), **study)
    assert (result.backend, result.state) == ("cpu", "complete")
    with pytest.raises(InputError, match=r"backend: torch .* without CUDA"):
        backtest(planted(400, 0.3), **study, backend="gpu")
    worker = SimpleNamespace(plugins={}, state=SimpleNamespace(total_resources={"GPU": 1}))
    taken = [devices.choose_backend("auto", worker, needs)[0] for needs in (False, True)]
    assert taken == ["gpu", "cpu"]


def test_dask_logs_nothing_to_a_users_own_handlers_until_the_last_study_ends(caplog, monkeypatch):
    dasks = logging.getLogger("distributed")
    monkeypatch.setattr(dasks, "handlers", [caplog.handler])
    monkeypatch.setattr(dasks, "propagate", False)
    with connect(Compute(backend="cpu", progress=False), 1):
        Toy().run(backend="cpu")
        logging.getLogger("distributed.worker").critical("during")
    logging.getLogger("distributed.worker").critical("after")
    assert [record.message for record in caplog.records] == ["after"]


def test_a_slurm_job_that_binds_no_cores_uses_only_its_own(monkeypatch):
    monkeypatch.setattr(cluster, "CPU_COUNT", 64)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    with connect(Compute(backend="cpu", progress=False), 1) as client:
        assert sum(client.nthreads().values()) == 3


def test_the_environment_sets_the_default_backend(monkeypatch):
    monkeypatch.setenv("FOLDWALK_BACKEND", "GPU")
    assert (Compute.choose().backend, Compute.choose("cpu").backend) == ("gpu", "cpu")
    monkeypatch.setenv("FOLDWALK_BACKEND", "tpu")
    with pytest.raises(InputError, match="FOLDWALK_BACKEND"):
        Compute.choose()


def test_a_cluster_in_this_process_listens_on_loopback_alone_and_then_not_at_all():
    before = set(listening([psutil.Process()]))
    with connect(Compute(backend="cpu", progress=False), cpu_seconds=1):
        ports = set(listening([psutil.Process()])) - before
    assert len(ports) == 4  # the scheduler and the worker, each with an HTTP port
    assert {port.ip for port in ports} == {"127.0.0.1"}
    assert not ports & set(listening([psutil.Process()]))


def test_a_local_cluster_takes_credentials(tmp_path):
    subprocess.run([CLUSTER, "credentials", tmp_path / "tls"], check=True)
    with connect(Compute(backend="cpu", tls=tmp_path / "tls"), 1) as client, client.as_current():
        assert all(address.startswith("tls://127.0.0.1:") for address in client.nthreads())
        np.testing.assert_array_equal(Toy().run()["score"], Toy().expected())
