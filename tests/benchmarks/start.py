"""How long a user waits: for the help, for the demo, and for a very large report to open.

python -m tests.benchmarks.start [commands] [report]
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import foldwalk
from tests.benchmarks.backtest import pairs
from tests.support import browser
from tests.support.samples import random_bars


def timed(function, *arguments, **options):
    started, found = time.perf_counter(), function(*arguments, **options)
    return time.perf_counter() - started, found


def commands(folder):
    """The first demo compiles its kernels. Each one computes its study anew."""
    variables = os.environ | {"FOLDWALK_CACHE": str(folder / "cache")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed copy has its bytecode

    def seconds(*words):
        line = [Path(sys.executable).with_name("foldwalk"), *words]
        options = {"cwd": folder, "env": variables, "check": True, "capture_output": True}
        return timed(subprocess.run, line, **options)[0]

    print(f"--help: {np.median([seconds('--help') for _ in range(5)]):.2f} s")
    first, *later = (seconds("demo", "--out", f"run-{number}") for number in range(4))
    print(f"demo: {first:.1f} s the first time, then {np.median(later):.1f} s")


def report(folder):
    """The scores of 500,500 candidates on short windows, with an account of a million bars."""
    splits = {"kind": "rolling", "train": 1200, "test": 400}
    study = {"output": {"verdict": False}, "progress": False}
    swept = foldwalk.backtest(random_bars(4400, freq="min"), **pairs(1001), splits=splits, **study)
    long = foldwalk.backtest(random_bars(1_000_000, freq="min"), **pairs(2), **study)
    account = long.drop_dims(["candidate", "window", "part"])
    result = swept.drop_dims(["time", "trade", "filled"]).assign(account.data_vars)
    seconds, path = timed(lambda: foldwalk.dashboard(result).save(folder / "report.html"))
    with browser.chromium() as chromium:
        opened = [timed(browser.Report, chromium, path) for _ in range(3)]
    assert not any(page.complaints for _, page in opened)
    print(
        f"{result.sizes['candidate']:,} candidates × {result.sizes['window']} windows, "
        f"{result.sizes['time']:,} bars, {result.sizes['trade']:,} trades: written in "
        f"{seconds:.1f} s, {path.stat().st_size / 1e6:.1f} MB, all plots drawn in "
        f"{np.median([seconds for seconds, _ in opened]):.1f} s"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", foldwalk.FoldwalkWarning)
    for measure in (commands, report):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                measure(Path(folder))
