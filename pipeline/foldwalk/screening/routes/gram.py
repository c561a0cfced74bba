"""On XXᵀ of all rows, which holds each window's Gram and cross-Gram matrices. For wide data."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldwalk.screening.scoring.batches import DesignBatch
from foldwalk_kernels.linalg import product, squared
from foldwalk_kernels.regression import Errors
from foldwalk_kernels.regression.ridge import FEW_WINDOWS
from foldwalk_kernels.runtime import Array, arrays


def values(batch: DesignBatch) -> int:
    """How many float64 the batch's matrices take."""
    return 2 * (batch.design_values + batch.chains.size * batch.rows**2)


def ridge_values(batch: DesignBatch, alphas: int) -> int:
    """And with the factors of that many alphas."""
    (*_, windows, columns), rows = batch.shape, batch.rows
    sliced = windows <= FEW_WINDOWS and (np.diff(batch.group.test_places[0]) <= 1).all()
    work = (6 if sliced else 10) * rows**2 // 4 + windows * (columns + 1) * (
        10 * rows + batch.points
    )
    return values(batch) + batch.chains.size * alphas * work


def times_gram(batch: DesignBatch) -> tuple[Callable[[Array], Array], Array]:
    """A function that multiplies (fits, n) vectors by their chain's XXᵀ, and each fit's trace."""
    gram, rows = squared(batch.designs()), batch.rows

    def times(vectors: Array) -> Array:
        return product(vectors.reshape(len(gram), -1, rows), gram).reshape(-1, rows)

    return times, gram.trace(axis1=1, axis2=2).repeat(math.prod(batch.shape[2:]))


def on_windows(batch: DesignBatch, solve: Callable[[NDArray[Any]], Errors]) -> Errors:
    """`solve` takes roles: (chains, 1, n), or (1, w, n) for windows that use every row."""
    group, windows = batch.group, batch.windows.repeat(batch.shape[1], axis=0)
    if group.exhaustive:
        return solve(group.roles[windows[:1] if batch.shape[2] > 1 else windows])
    # One factor of all rows serves only windows that leave out no more than they test.
    each = [solve(group.roles[column[:, None]]) for column in windows.T]
    stack = arrays(group.backend).stack
    return Errors(
        *(
            stack([part.reshape(len(windows), -1) for part in field], 1).reshape(
                -1, *field[0].shape[1:]
            )
            for field in zip(*each, strict=True)
        )
    )
