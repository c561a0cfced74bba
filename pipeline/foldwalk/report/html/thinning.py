"""Which of very many rows to draw."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_TABS = 20


def evenly(count: int, most: float) -> NDArray[np.int64]:
    """At most `most` of `count` rows, the first and the last among them."""
    return np.linspace(0, count - 1, min(count, max(int(most), 2))).round().astype(np.int64)


def extremes(series: Sequence[NDArray[Any]], most: float) -> NDArray[np.int64]:
    """About `most` rows: the ends, and each series' highest and lowest value in each stretch."""
    count = len(series[0])
    if count <= most:
        return np.arange(count)
    # Series often peak on the same rows, which leaves room for more stretches.
    for apart in np.geomspace(1, len(series), 4 * len(series) - 3):
        rows = _of_stretches(series, -(-count // max(int(most / (2 * apart)), 1)))
        if len(rows) <= most:
            break
    return rows


def _of_stretches(series: Sequence[NDArray[Any]], width: int) -> NDArray[np.int64]:
    count = len(series[0])
    starts, rows = np.arange(0, count, width), [np.array([0, count - 1])]
    for values in series:
        stretches = np.pad(values, (0, -count % width), "edge").reshape(-1, width)
        missing = np.isnan(stretches)
        rows.append(starts + np.where(missing, np.inf, stretches).argmin(axis=1))
        rows.append(starts + np.where(missing, -np.inf, stretches).argmax(axis=1))
    return np.unique(np.concatenate(rows))


def compact(values: Any) -> NDArray[np.float32]:
    """For bulk data: seven digits are more than a plot shows."""
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float32)
