"""The screen beside ikpls and scikit-learn, on spectra derived from nirsoil.

    python -m tests.benchmarks.screen [pls] [ridge] [kernel] [small] [stateful] [library] [tall]
                                      [core] [targets] [loo]

Without names it runs every measure that this host can. Each time is of a whole `screen()` call on
a warm cluster: reading, sending, preprocessing, scoring and the winner's refit. Every call has
spectra that the cluster has not seen. When the timing is over, a sample of each measure's scores
is checked against scikit-learn.
"""

import sys
import time
import warnings
from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
from dask.system import CPU_COUNT
from distributed import Client
from joblib import Parallel, delayed
from scipy.interpolate import CubicSpline
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit
from threadpoolctl import threadpool_limits

import foldwalk
from foldwalk.engine import devices
from foldwalk.engine.cluster import cpu_cluster, gpu_cluster
from foldwalk.screening.chains import Reader
from tests.support import pipelines

COMPONENTS, ALPHAS = range(1, 21), np.logspace(-6, 3, 10)
FORMS = ("2, 0", "4, 0", "2, 1", "3, 1", "2, 2", "4, 2", "4, 3")
FILTERS = [
    f"savgol({window}, {form}){then}"
    for then, window, form in product(("", " | detrend", " | gaussian(2)"), range(7, 55, 2), FORMS)
][:500]
SNV_FIRST = FILTERS + [f"snv | {chain}" for chain in FILTERS]
SNV_LAST = FILTERS + [f"{chain} | snv" for chain in FILTERS]
FOLDS = ({"kind": "kfold", "folds": 5}, KFold(5))
KERNEL = {"alpha": [1e-5, 1e-4, 1e-3, 0.01, 0.1], "gamma": [1e-4, 1e-3, 0.01, 0.1, 1]}
checks = []


def bank(name):
    return [chain.label for chain in Reader().listed([name])]


def soils(rows=1434, points=2101):
    """Mixtures of three real soils each, on another axis, with a trace of instrument noise."""
    x, y = pipelines.spectra("nirsoil")
    x, y, rng = x[y.Nt.notna()], y.Nt.dropna().to_numpy(), np.random.default_rng(0)
    axis = np.linspace(1100, 2498, points)
    real = CubicSpline(x.columns.to_numpy(float), x.to_numpy(), axis=1)(axis)
    picks, shares = rng.integers(len(y), size=(3, rows)), rng.dirichlet([0.3] * 3, rows).T
    mixed = rng.uniform(-2e-6, 2e-6, (rows, points))
    for start in range(0, rows, 256):
        some = slice(start, start + 256)
        mixed[some] += np.einsum("kn,knp->np", shares[:, some], real[picks[:, some]])
    return pd.DataFrame(mixed, columns=axis, copy=False), (shares * y[picks]).sum(axis=0)


def measure(name, x, y, chains, pls=(), ridge=(), splits=FOLDS, calls=4, checked=(-1,), **heads):
    """Seconds a chain: the median of the calls after the first, if there are any."""
    heads |= {key: values for key, values in (("pls", pls), ("ridge", ridge)) if len(values)}
    times = []
    for call in range(calls):
        x = x * 1.001 if call else x
        start = time.perf_counter()
        result = foldwalk.screen(x, y, chains=chains, splits=splits[0], progress=False, **heads)
        times.append(time.perf_counter() - start)
    seconds = np.median(times[1:] or times)
    print(
        f"{name:<58} {seconds:7.3f} s {1e3 * seconds / len(chains):8.3f} ms a chain; calls "
        f"{np.round(times, 3)}, {result.attrs['backend']}, {dict(Counter(result.route.values))}",
        flush=True,
    )
    assert set(result.status.values) == {"ok"}
    last, found = list(splits[1].split(x))[-1:], result.window_rmse.values[:, -1]
    for index in checked:
        peer = delayed(pipelines.rmse)(x, y, chains[index], last, pls, ridge)
        if "kernel_ridge" in heads:
            peer = delayed(kernel_rmse)(x, y, chains[index], *last[0])
        checks.append((f"{name}: {chains[index]}", found.reshape(len(chains), -1)[index], peer))
    return seconds / len(chains)


def kernel_rmse(x, y, chain, train, test):
    heads = (pipelines.kernel_ridge(a, g) for g, a in product(KERNEL["gamma"], KERNEL["alpha"]))
    models = (pipelines.piped(chain, x, head).fit(x.values[train], y[train]) for head in heads)
    return np.array([np.sqrt(np.mean((m.predict(x.values[test]) - y[test]) ** 2)) for m in models])


def check():
    """Every parameter of the sampled chains, in the last window."""
    with threadpool_limits(max(1, CPU_COUNT // 4)):
        peers = Parallel(4, prefer="threads", return_as="generator")(c[2] for c in checks)
        gaps = []
        for (name, found, _), expected in zip(checks, peers, strict=True):
            gaps.append(abs(found / expected - 1).max())
            print(f"Gap to scikit-learn {gaps[-1]:.0e}, {name}", flush=True)
    assert all(gap <= 1e-8 for gap in gaps)


def with_ikpls(x, y, axis, chain, algorithm=1):
    """One chain's five folds. What learns nothing is applied once, and not in each fold."""
    from ikpls.numpy import PLS

    steps, learns = pipelines.transformer(chain, axis), Reader().chain(chain).learns
    rows, squares = None if learns else steps.fit_transform(x), 0
    for train, test in KFold(5).split(x):
        if learns:
            rows = x
            for _, step in steps.steps:
                rows = step.fit(rows[train]).transform(rows)
        model = PLS(algorithm, scale_X=False, scale_Y=False, copy=False)
        model.fit(rows[train], y[train], max(COMPONENTS))
        squares += ((model.predict(rows[test])[..., 0] - y[test]) ** 2).sum(axis=1)
    return np.sqrt(squares / len(y))


def with_fast_ikpls(x, y, axis, chain):
    """Its cross-validation by subtracted moments."""
    from ikpls.fast_cross_validation.numpy import PLS

    folds = np.arange(len(y)) * 5 // len(y)
    PLS(2, scale_X=False, scale_Y=False).cross_validate(
        *(pipelines.transformer(chain, axis).fit_transform(x), y, max(COMPONENTS), folds),
        lambda observed, predicted: ((predicted - observed) ** 2).sum(axis=(1, 2)),
        n_jobs=1,
        verbose=0,
    )


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def ikpls_ways(x, y):
    """Seconds a chain, by each of its ways on all cores, and by a chain on each core at once."""
    given, chains = (np.ascontiguousarray(x), y, x.columns.to_numpy()), SNV_FIRST[::31]
    with threadpool_limits(CPU_COUNT):
        ways = {
            "algorithm 1": min(timed(with_ikpls, *given, chain) for chain in chains[:3]),
            "algorithm 2": timed(with_ikpls, *given, chains[0], 2),
            "fast cross-validation": timed(with_fast_ikpls, *given, chains[0]),
        }
    with Parallel(CPU_COUNT) as pool:
        jobs = [delayed(with_ikpls)(*given, chain) for chain in chains[: 2 * CPU_COUNT]]
        ways[f"{CPU_COUNT} chains at once"] = min(timed(pool, jobs) for _ in range(2)) / len(jobs)
    return ways


def pls():
    x, y = soils()
    first, last = (
        measure(f"PLS 1-20, 1,000 chains, snv {where}", x, y, chains, COMPONENTS, checked=(333, -1))
        for where, chains in (("first", SNV_FIRST), ("last", SNV_LAST))
    )
    for way, peer in ikpls_ways(x, y).items():
        print(
            f"ikpls, {way}: {1e3 * peer:.1f} ms a chain, {peer / first:.0f}× and {peer / last:.0f}×"
        )


def ridge():
    measure("Ridge, 10 alphas, 200 chains", *soils(), SNV_FIRST[::5], (), ALPHAS, calls=3)


def kernel():
    name = "Kernel ridge, 5 widths × 5 alphas, 100 chains"
    measure(name, *soils(), SNV_FIRST[::10], calls=2, kernel_ridge=KERNEL)


def small():
    chains = SNV_FIRST[:6] + SNV_FIRST[500:506]
    measure("12 chains × (3 alphas + PLS 1-2)", *soils(), chains, (1, 2), (1e-3, 0.1, 10), calls=10)


def stateful():
    x, y = soils()
    for name, chains in (
        ("msc first", [f"msc | {chain}" for chain in FILTERS[:200]]),
        ("autoscale last", [f"{chain} | autoscale" for chain in FILTERS[:200]]),
    ):
        measure(f"PLS 1-20, 200 chains, {name}", x, y, chains, COMPONENTS, calls=2)
    measure("Ridge, 10 alphas, 20 chains, autoscale last", x, y, chains[::10], (), ALPHAS, calls=2)
    measure("PLS 1-20, the deep bank", x, y, bank("deep"), COMPONENTS, calls=1, checked=(2,))


def library():
    x, y = soils(20_000, 4_200)
    measure("20,000 × 4,200, PLS 1-20, 1,000 chains", x, y, SNV_FIRST, COMPONENTS, calls=1)
    # scikit-learn's SVD of this matrix takes about a minute on 16 cores.
    # The third chain's weakest alphas are those that the GPU has to fit again.
    name = "20,000 × 4,200, ridge, 10 alphas, 4 chains"
    measure(name, x, y, SNV_FIRST[::250], (), ALPHAS, calls=2, checked=(2,))


def tall():
    x, y = soils(745_000, 50)
    table = {"kind": "rolling", "train": 145_000, "test": 20_000}
    splits = (table, TimeSeriesSplit(30, max_train_size=145_000, test_size=20_000))
    name = "745,000 × 50, 30 windows, PLS 1-20 + 10 alphas"
    measure(f"{name}, 1 chain", x, y, ["none"], COMPONENTS, ALPHAS, splits, calls=2)
    chains = FILTERS[:50] + SNV_FIRST[500:550]
    measure(f"{name}, 100 chains", x, y, chains, COMPONENTS, ALPHAS, splits, calls=1)


def core():
    x, y = soils()
    given, chains = (np.ascontiguousarray(x), y, x.columns.to_numpy()), bank("compact")
    with threadpool_limits(1), cpu_cluster(1, processes=False) as cluster, Client(cluster):
        own = measure("One core, the compact bank, PLS 1-20", x, y, chains, COMPONENTS)
        peer = np.mean([timed(with_ikpls, *given, chain) for chain in chains])
    print(f"ikpls on one core: {1e3 * peer:.0f} ms a chain, {peer / own:.1f}×")


def targets():
    x, y = soils(1000, 200)
    many = y[:, None] + np.random.default_rng(0).normal(0, 0.1, (len(y), 50))
    with threadpool_limits(1), cpu_cluster(1, processes=False) as cluster, Client(cluster):
        one, all_ = (
            measure(
                f"One core, 1,000 × 200, {name}", x, own, bank("compact"), COMPONENTS, checked=()
            )
            for name, own in (("a target", y), ("50 targets", many))
        )
    print(f"50 targets take {all_ / one:.1f}× as long as one")


def loo():
    name, splits = (
        "Two cores, 1,000 × 200, leave-one-out, 10 alphas",
        ({"kind": "loo"}, LeaveOneOut()),
    )
    with threadpool_limits(1), cpu_cluster(2, processes=True) as cluster, Client(cluster):
        measure(name, *soils(1000, 200), bank("compact"), (), ALPHAS, splits, 1, (1, -1))


def main(names):
    warnings.simplefilter("ignore", foldwalk.FoldwalkWarning)
    on_gpu = [
        m
        for m in (small, ridge, kernel, stateful, tall, library, pls)
        if not names or m.__name__ in names
    ]
    if on_gpu and (obstacle := devices.gpu_obstacle()):
        print(f"No GPU: {obstacle}")
    elif on_gpu:
        with gpu_cluster(1) as cluster, Client(cluster):
            for run in on_gpu:
                run()
    for run in (core, targets, loo):
        if not names or run.__name__ in names:
            run()
    check()


if __name__ == "__main__":
    main(sys.argv[1:])
