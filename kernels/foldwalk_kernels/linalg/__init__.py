"""Dense algebra on stacks of matrices: what the regression families are built from."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from foldwalk_kernels import twin
from foldwalk_kernels.runtime import Array, Backend, arrays, check_layout, cuda

EPSILON = float(np.finfo(np.float64).eps)
_PIECE, _LONG = 1024, 16_384
_STRIP, _LARGE, _MUCH_WORK = 256, 2**26, 2**33


def transposed(stack: Array) -> Array:
    return stack.swapaxes(-1, -2)


def panels(size: int, step: int) -> list[slice]:
    """Runs of `step` places. A short rest goes with the last."""
    starts = range(0, max(1, size - step // 2), step)
    return list(map(slice, starts, [*starts[1:], size]))


def _operand(stack: Array) -> tuple[Array, bool, int, int]:
    """A stack as BLAS reads it: the array, whether it is transposed, and two strides."""
    count, rows, columns = stack.shape
    between, down, across = stack.strides
    between, down, across = between // 8 if count > 1 else 0, down // 8, across // 8
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return stack, False, max(down, columns), between
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return stack, True, max(across, rows), between
    return _operand(stack.copy())


@cache
def _cublas() -> tuple[Any, Callable[[], int]]:
    """The library, and what gives this thread's handle."""
    from cupy.cuda import cublas, device

    return cublas, device.get_cublas_handle


@lru_cache(maxsize=8)
def _scalar(value: float) -> tuple[int, Any]:
    """The address of a float64 on the host, and what keeps it there."""
    held = np.array(value, np.float64)
    return held.ctypes.data, held


def _in_pieces(left: Array, right: Array) -> Array:
    """A small product of two long matrices, as a sum of many, which can fill the device."""
    (rows, inner), columns = left.shape, right.shape[1]
    pieces = inner // _PIECE
    stop = pieces * _PIECE
    found = product(
        left[:, :stop].reshape(rows, pieces, _PIECE).swapaxes(0, 1),
        right[:stop].reshape(pieces, _PIECE, columns),
    ).sum(axis=0, keepdims=True)
    return (
        found
        if stop == inner
        else product(left[None, :, stop:], right[None, stop:], found, keep=1.0)
    )


def _gemm(left: Array, right: Array, out: Array, scale: float, keep: float) -> None:
    # CuPy's matmul copies every stack that is transposed or a slice. cuBLAS reads both in place.
    cublas, handle = _cublas()
    left, left_flipped, *left_strides = _operand(left)
    right, right_flipped, *right_strides = _operand(right)
    target, flipped, *out_strides = _operand(out)
    if flipped or target is not out:
        raise TypeError("out must have contiguous rows")
    alpha, beta = _scalar(scale), _scalar(keep)
    count, rows, columns = out.shape
    # cuBLAS is column-major, so it is asked for outᵀ = rightᵀ leftᵀ.
    cublas.dgemmStridedBatched(
        *(handle(), int(right_flipped), int(left_flipped), columns, rows, left.shape[2]),
        *(alpha[0], right.data.ptr, *right_strides, left.data.ptr, *left_strides),
        *(beta[0], out.data.ptr, *out_strides, count),
    )


def product(
    left: Array, right: Array, out: Array = None, scale: float = 1.0, keep: float = 0.0
) -> Array:
    """`scale × left @ right + keep × out`, for float64 stacks. A stack of one serves all."""
    if isinstance(left, np.ndarray):
        found = left @ right if scale == 1 else scale * (left @ right)
        if out is None:
            return found
        out[...] = found + keep * out if keep else found
        return out
    if left.dtype != np.float64 or right.dtype != np.float64:
        raise TypeError("the factors of a product must be float64")
    small = len(left) == len(right) == 1 and left.shape[1] * right.shape[2] <= 256**2
    if out is None and scale == 1 and small and left.shape[2] >= _LONG:
        return _in_pieces(left[0], right[0])
    if out is None:
        out = cuda.arrays().empty((max(len(left), len(right)), left.shape[1], right.shape[2]))
    _gemm(left, right, out, scale, keep)
    return out


def squared(stack: Array) -> Array:
    """Each matrix times its transpose. For large ones, half is worked out and then mirrored."""
    count, size, inner = stack.shape
    step = _STRIP if size >= 4 * _STRIP else _STRIP // 2
    if isinstance(stack, np.ndarray) or size <= _STRIP or count * size**2 * inner < _MUCH_WORK:
        return product(stack, transposed(stack))
    out = cuda.arrays().empty((count, size, size))
    for own in panels(size, step):
        lower = out[:, own, : own.stop]
        product(stack[:, own], transposed(stack[:, : own.stop]), lower)
        out[:, : own.start, own] = transposed(lower[..., : own.start])
    return out


def inverse_factors(stack: Array, backend: Backend, stable: bool = False) -> Array:
    """Overwrite each symmetric A with the lower triangular W for which A⁻¹ = WᵀW.

    A matrix that is not positive definite gets NaN, and the others are not affected. On a GPU,
    so may one that is nearly singular, unless the slower, `stable` way is asked for.
    """
    check_layout(np.float64, stack=stack)
    twin("linalg", backend).invert_factors(stack, stable)
    return stack


def penalised_factors(
    squares: Array, alphas: Array, backend: Backend, by_alpha: bool = False, stable: bool = False
) -> Array:
    """`inverse_factors` of (n, m, m) squares plus each of their (n, a) alphas: (n × a, m, m).

    They are in the order (a, n) if `by_alpha`.
    """
    count, size = alphas.size, squares.shape[-1]
    alphas = alphas.T if by_alpha else alphas
    stack = arrays(backend).empty((*alphas.shape, size, size))
    given = squares if by_alpha else squares[:, None]
    # Nothing reads what lies above the diagonal's blocks, so a large stack is spared that half.
    for own in panels(size, _STRIP if backend == "gpu" and stack.size >= _LARGE else size):
        stack[..., own, : own.stop] = given[..., own, : own.stop]
    stack.reshape(count, -1)[:, :: size + 1] += alphas.reshape(count, 1)
    return inverse_factors(stack.reshape(count, size, size), backend, stable)


def times_factors(rows: Array, factors: Array, flipped: bool) -> Array:
    """`rows` times lower triangular `factors`, or their transposes. Large ones skip most zeros."""
    size = factors.shape[1]
    if isinstance(rows, np.ndarray) or factors.size < _LARGE or size < 2 * _STRIP:
        return product(rows, transposed(factors) if flipped else factors)
    out = cuda.arrays().empty(rows.shape)
    for start in range(0, size, _STRIP):
        own = slice(start, start + _STRIP)
        if flipped:
            product(rows[..., : own.stop], transposed(factors[:, own, : own.stop]), out[..., own])
        else:
            product(rows[..., start:], factors[:, start:, own], out[..., own])
    return out


def solve(factors: Array, rows: Array) -> Array:
    """Each of `rows` times A⁻¹, where `factors` are the `inverse_factors` of A."""
    return times_factors(times_factors(rows, factors, True), factors, False)


def along_leading(squares: Array, vectors: Array, backend: Backend) -> Array:
    """qqᵀ times (g, c, n) `vectors`, where q is the leading eigenvector of (g, c, c) `squares`."""
    xp = arrays(backend)
    leading = xp.linalg.eigh(xp.where(xp.isfinite(squares), squares, 0.0))[1][:, :, -1:]
    return xp.ascontiguousarray(leading * (leading * vectors).sum(axis=1, keepdims=True))


def team(length: int) -> int:
    """Threads for a kernel of `team.cuh` whose blocks each work along `length` values."""
    return 1 if cuda.LANES == 1 else cuda.LANES * min(8, cuda.blocks_for(length, 4 * cuda.LANES))
