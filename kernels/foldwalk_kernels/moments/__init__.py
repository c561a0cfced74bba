"""Regression on tall data from its moments alone, for many windows at once and on either backend.

The data has one row a sample: p features, then t targets. So a scatter matrix holds XᵀX, XᵀY and
YᵀY. Coefficients are (window, target, parameter, feature).
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldwalk_kernels.linalg import EPSILON, penalised_factors, product, solve, squared, transposed
from foldwalk_kernels.regression.components import Components, extract
from foldwalk_kernels.runtime import Array, Backend, arrays


class Moments(NamedTuple):
    """Of w sets of rows. Products are about each set's own mean, so an offset costs no digits."""

    count: Array  # (w,)
    mean: Array  # (w, p + t)
    scatter: Array  # (w, p + t, p + t)

    @property
    def squares(self) -> Array:
        """(w, p + t): each column's sum of squares about its mean."""
        return self.scatter.diagonal(0, 1, 2)

    def scaled(self, factors: Array) -> Moments:
        """The moments of the same rows with their columns times (w, p + t) `factors`."""
        scatter = self.scatter * factors[:, :, None] * factors[:, None, :]
        return Moments(self.count, self.mean * factors, scatter)


def joined(parts: list[Moments], backend: Backend) -> Moments:
    if len(parts) == 1:
        return parts[0]
    return Moments(*(arrays(backend).concatenate(field) for field in zip(*parts, strict=True)))


def of_rows(rows: Array, backend: Backend, present: Array = None) -> Moments:
    """Of (w, n, p + t) `rows`; or of those among them where the (w, n) mask `present` is set."""
    xp = arrays(backend)
    weights = xp.ones(rows.shape[:2]) if present is None else present.astype(np.float64)
    count = weights.sum(axis=1)
    mean = product(weights[:, None], rows) / xp.maximum(count, 1)[:, None, None]
    centred = rows - mean
    if present is not None:
        centred *= weights[:, :, None]
    return Moments(count, mean[:, 0], squared(transposed(centred)))


def of_ranges(data: Array, bounds: NDArray[Any], backend: Backend) -> Moments:
    """Of (n, p + t) `data` in each (start, stop) of `bounds`, a host array with no empty range.

    Rows are multiplied once, in blocks between the bounds, and blocks are then added (Chan, Golub
    and LeVeque's update). No row outside a range touches its moments, even by rounding.
    """
    xp, cuts = arrays(backend), np.unique(bounds)
    blocks = joined([of_rows(data[None, a:b], backend) for a, b in pairwise(cuts)], backend)
    found = []
    for first, stop in np.searchsorted(cuts, bounds):
        counts, means, scatters = (field[first:stop] for field in blocks)
        count = counts.sum(keepdims=True)
        mean = product((counts / count)[None, None], means[None])
        apart = (means - mean) * xp.sqrt(counts)[:, None]
        scatter = product(transposed(apart), apart) + scatters.sum(axis=0)
        found.append(Moments(count, mean[0], scatter))
    return joined(found, backend)


def without(whole: Moments, parts: Moments) -> Moments:
    """Of the rows that are left of one set, `whole`, when each of `parts` is taken away."""
    count = whole.count - parts.count
    apart, share = parts.mean - whole.mean, (parts.count / count)[:, None]
    scatter = whole.scatter - parts.scatter
    scatter -= (whole.count * share * apart)[:, :, None] * apart[:, None, :]
    return Moments(count, whole.mean - share * apart, scatter)


def pls(
    train: Moments, targets: int, components: int, backend: Backend, joint: int = 1
) -> Components:
    """PLS of each `joint` targets. Its `coefficients` are those for 1, 2, ... `components`."""
    square, cross = train.scatter[:, :-targets, :-targets], train.scatter[:, -targets:, :-targets]
    rounding = 8 * EPSILON * train.squares[:, :-targets]
    return extract(lambda rows: product(rows, square), cross, components, backend, rounding, joint)


def ridge(train: Moments, targets: int, alphas: Array, backend: Backend) -> Array:
    """Coefficients for (w, a) `alphas`. They are NaN where an alpha is lost in the rounding."""
    square, cross = train.scatter[:, :-targets, :-targets], train.scatter[:, -targets:, :-targets]
    factors = penalised_factors(square, alphas, backend)
    found = solve(factors, cross.repeat(alphas.shape[1], axis=0))
    return found.reshape(*alphas.shape, targets, -1).swapaxes(1, 2).copy()


def intercepts(train: Moments, coefficients: Array) -> Array:
    """(window, target, parameter)"""
    features = coefficients.shape[-1]
    fitted = (coefficients * train.mean[:, None, None, :features]).sum(axis=-1)
    return train.mean[:, features:, None] - fitted


def errors(train: Moments, test: Moments, coefficients: Array) -> tuple[Array, Array]:
    """The sums over `test` of (predicted − observed)² and of predicted − observed."""
    windows, _, _, features = coefficients.shape
    bias = -intercepts(test._replace(mean=test.mean - train.mean), coefficients)
    rows = coefficients.reshape(windows, -1, features)
    moved = product(rows, test.scatter[:, :features, :features]).reshape(coefficients.shape)
    moved -= 2 * test.scatter[:, features:, None, :features]
    spread = (moved * coefficients).sum(axis=-1) + test.squares[:, features:, None]
    sums = test.count[:, None, None] * bias
    return spread.clip(0, None) + sums * bias, sums
