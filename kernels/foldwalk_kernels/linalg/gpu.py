"""Inverse Cholesky factors by halving, so that nearly all of the work is in batched products."""

from __future__ import annotations

from functools import cache

import numpy as np

from foldwalk_kernels.linalg import panels, product, transposed
from foldwalk_kernels.runtime import Array, cuda

_LEAF, _SMALL_LEAF, _ROWS_A_THREAD = 64, 16, 4
# Products with a triangle go by panels that skip its zeros, once that outweighs their launches.
_PANEL, _LEAST_WORK = 2 * _LEAF, 2**30


def _across(side: int) -> int:
    """The threads along each side of a leaf."""
    return 1 if cuda.LANES == 1 else side // _ROWS_A_THREAD


@cache
def _source(side: int, across: int) -> str:
    return cuda.source("linalg/factor.cu", SIDE=side, ACROSS=across)


def source(side: int = _LEAF) -> str:
    return _source(side, _across(side))


def _panels(count: int, size: int) -> list[slice]:
    return panels(size, _PANEL if count * size**3 >= _LEAST_WORK else size)


def _one_by_one(stack: Array) -> None:
    from cupyx import errstate
    from cupyx.scipy.linalg import solve_triangular

    xp = cuda.arrays()
    for square in stack:
        try:
            with errstate(linalg="raise"):
                factor = xp.linalg.cholesky(square)
        except np.linalg.LinAlgError:
            square[...] = np.nan
        else:
            ones = xp.eye(len(square))
            square[...] = solve_triangular(factor.T, ones.T, overwrite_b=True).T


def invert_factors(stack: Array, stable: bool) -> None:
    """Halving multiplies by inverses, so it gives out at a smaller condition than cuSOLVER does.

    cuSOLVER takes one matrix at a time, which is slower for all but a single one.
    """
    if stack.shape[1] > _LEAF and (stable or len(stack) == 1) and not isinstance(stack, np.ndarray):
        _one_by_one(stack)
    else:
        _by_halves(stack)


def _by_halves(stack: Array) -> None:
    count, size, _ = stack.shape
    if size <= _LEAF:
        side = _SMALL_LEAF if size <= _SMALL_LEAF else _LEAF
        arguments = (stack, stack.strides[0] // 8, stack.strides[1] // 8, size)
        cuda.launch(source(side), "invert_factors", count, _across(side) ** 2, arguments)
        return
    half = _LEAF * (cuda.blocks_for(size, _LEAF) // 2)
    first, upper = stack[:, :half, :half], stack[:, :half, half:]
    lower, last = stack[:, half:, :half], stack[:, half:, half:]
    _by_halves(first)
    for own in _panels(count, half):  # the Cholesky factor's corner, transposed
        product(first[:, own, : own.stop], transposed(lower[:, :, : own.stop]), upper[:, own])
    for own in _panels(count, size - half):  # nothing reads what lies above the leaves
        rows, columns = transposed(upper[:, :, own]), upper[:, :, : own.stop]
        product(rows, columns, last[:, own, : own.stop], scale=-1.0, keep=1.0)
    _by_halves(last)
    corner = cuda.arrays().empty(lower.shape)
    for own in _panels(count, half):
        product(transposed(upper[:, own.start :]), first[:, own.start :, own], corner[:, :, own])
    for own in _panels(count, size - half):
        product(last[:, own, : own.stop], corner[:, : own.stop], lower[:, own], scale=-1.0)
    upper[...] = 0
