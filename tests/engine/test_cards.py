"""Real dask-cuda clusters on pretend cards: unequal, full, lost, divided, or sharing memory."""

import json
import subprocess
import sys

import numpy as np
import psutil
import pytest

from tests.support.cards import GIB, card, host, pool
from tests.support.processes import CLUSTER, Cluster, Program, environment
from tests.support.toy import Toy

MIG = card("c", 80, slices=[card("MIG-big", 40), card("MIG-small", 10)])

# One process for several studies, since each start costs seconds.
SCRIPT = """\
import json, logging, os, sys, warnings
logging.basicConfig(level=logging.INFO)

from foldwalk.engine import devices
from foldwalk.engine.cluster import Compute, connect
from tests.support.cards import pool
from tests.support.toy import Toy

def worker(dask_worker):
    return [*pool(), devices.budget(dask_worker, "gpu")]

def study(options):
    if visible := options.pop("visible", None):
        os.environ["CUDA_VISIBLE_DEVICES"] = visible
    compute = Compute(progress=False, **options)
    with warnings.catch_warnings(record=True) as warned, connect(compute, 1000) as client:
        with client.as_current():
            result = Toy().run()
        assert (result["score"] == Toy().expected()).all()
        pools = sorted(client.run(worker).values()) if result.backend == "gpu" else None
    return {"pools": pools, "warned": [str(warning.message) for warning in warned]}

for options in json.loads(sys.argv[1]):
    try:
        print(json.dumps(study(options)))
    except RuntimeError as error:
        if options.get("backend") != "gpu":  # auto must find a way, so its traceback is wanted
            raise
        print(json.dumps(repr(error)))
"""


def studies(folder, cards, *options):
    """What each gave. The script's output must hold nothing else, such as a line of Dask's log."""
    command = [sys.executable, "-c", SCRIPT, json.dumps(options)]
    with Program(command, folder / "log", **host(folder, *cards)) as script:
        assert script.wait() == 0, script.output
    assert len(script.output.splitlines()) == len(options), script.output
    return [json.loads(line) for line in script.output.splitlines()]


def sized(uuid, free):
    """A pool starts at 5% of what is free, and grows to 80%. A tile gets half, up to 16 GiB."""
    sizes = (0.05 * free, 0.8 * free, min(0.4 * free, 16))
    return [uuid, *(pytest.approx(size * GIB, abs=256) for size in sizes)]


@pytest.fixture(autouse=True)
def _all_cards_are_visible(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("cards", "visible", "expected"),
    [
        ([card("a"), card("b")], None, "0,1"),
        ([card("a"), card("b"), card("d")], "2, 0,", "2,0"),
        ([card("a", used=16), card("b")], None, "1,0"),
        ([card("a1"), card("b2")], "GPU-b,0", "GPU-b2,GPU-a1"),
        ([card("a"), MIG], None, "GPU-a,MIG-big,MIG-small"),
        ([card("a"), MIG], "1", "MIG-big,MIG-small"),
        ([card("a"), MIG], "MIG-small", "MIG-small"),
        ([card("a"), card("b", lost=True), card("d")], None, "GPU-a,GPU-d"),
        ([card("a")], "", ""),
        ([card("a")], "-1", ""),
    ],
)
def test_the_cards_that_get_a_worker(tmp_path, cards, visible, expected):
    variables = environment(**host(tmp_path, *cards))
    variables |= {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    command = [sys.executable, "-m", "foldwalk.engine.gpu_cards"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (done.stdout.strip(), done.returncode) == (expected, 0 if expected else 1)
    assert ("GPU 1: GPU is lost" in done.stderr) == any("lost" in one for one in cards)


def test_four_unequal_cards_of_which_one_is_full_and_one_too_old(tmp_path):
    cards = [card("a", 80), card("b", 24, 23.9), card("c", 12, 2), card("d", capability=70)]
    [found] = studies(tmp_path, cards, {})
    assert found["pools"] == [sized("GPU-a", 80), sized("GPU-c", 10)]
    [warning] = found["warned"]
    assert "GPU 1: the card is full: 102.40 MiB of 24.00 GiB are free" in warning
    assert "GPU 3: nvrtc: error" in warning


def test_two_mig_instances_by_uuid_beside_a_lost_card(tmp_path):
    cards = [card("a"), card("b", lost=True), MIG]
    [found] = studies(tmp_path, cards, {"visible": "MIG-small,MIG-big"})
    assert found == {"pools": [sized("MIG-big", 40), sized("MIG-small", 10)], "warned": []}


def test_with_no_usable_card_auto_takes_the_cpu_and_gpu_stops(tmp_path):
    cards = [card("a", refuses_pools=True), card("b", used=16)]
    options = [{"workers": 1}, {"visible": "1", "backend": "gpu"}]
    fallen, stopped = studies(tmp_path, cards, *options)
    assert fallen["pools"] is None
    assert fallen["warned"] == [
        "The study fell back to the CPU, with no usable GPU: GPU 0: std::bad_alloc: out_of_memory."
    ]
    assert stopped.startswith("RunError('no usable GPU: GPU 1: cudaErrorMemoryAllocation")


def test_a_standing_node_outlives_a_full_card_and_takes_it_once_it_is_freed(tmp_path):
    variables = host(tmp_path, card("a", 128, shared=True), card("b", 24, used=24))
    with Cluster(tmp_path) as cluster:
        command = [CLUSTER, "gpu-workers", cluster.tls, "--rmm-pool-size", "0.01"]
        with (
            Program(command, tmp_path / "workers.log", **variables) as workers,
            cluster.client(workers=2) as client,
            client.as_current(),
        ):
            np.testing.assert_array_equal(Toy().run(backend="gpu")["score"], Toy().expected())
            assert "No usable GPU: cudaErrorMemoryAllocation" in workers.output
            [(uuid, _, most)] = filter(None, client.run(pool).values())
            assert uuid == "GPU-a" and 0 < most <= psutil.virtual_memory().total / 2

            host(tmp_path, card("a", 128, shared=True), card("b", 24, used=4))
            assert Toy().run().attrs["backend"] == "gpu"
            _, (uuid, *sizes) = sorted(client.run(pool).values())
    assert (uuid, sizes) == ("GPU-b", pytest.approx([0.24 * GIB, 16 * GIB], abs=256))
