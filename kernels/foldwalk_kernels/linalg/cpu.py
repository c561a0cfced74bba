"""Inverse Cholesky factors from LAPACK, or from a plain loop where its call would cost more."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from foldwalk_kernels.runtime import Array, jit

_SMALL = 24


@jit.kernel
def _eliminate(stack: Array) -> None:
    size = stack.shape[1]
    for square in stack:
        for pivot in range(size):
            for row in range(pivot + 1, size):
                factor = -square[pivot, row] / square[pivot, pivot]
                for column in range(size):
                    square[row, column] += factor * square[pivot, column]
                square[row, pivot] = factor
        for row in range(size):
            scale = 1 / np.sqrt(square[row, row]) if square[row, row] > 0 else np.nan
            for column in range(size):
                square[row, column] = scale * square[row, column] if column < row else 0.0
            square[row, row] = scale


def invert_factors(stack: Array, stable: bool) -> None:
    """Both ways are stable."""
    if stack.shape[1] <= _SMALL:
        _eliminate(stack)
        return
    for square in stack:
        # The transpose is column-major, so LAPACK works in place.
        factor, failed = lapack.dpotrf(square.T, lower=False, clean=True, overwrite_a=True)
        if failed:
            square[...] = np.nan
        else:
            lapack.dtrtri(factor, lower=False, overwrite_c=True)
