"""Ridge from a squared matrix, then refined on X itself until the squaring has cost nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldwalk_kernels.linalg import (
    inverse_factors,
    penalised_factors,
    product,
    solve,
    squared,
    times_factors,
    transposed,
)
from foldwalk_kernels.regression import TEST, TRAIN, Errors
from foldwalk_kernels.runtime import Array, Backend, arrays, to_host

_MOST_REFINEMENTS = 6
FEW_WINDOWS = 16
"""Up to so many are left out one by one, and more through one copy of the factors."""
# Closer to 1 than this, a leverage leaves too few digits for the row's residual.
_MOST_LEVERAGE = 1 - 1e-4


def packed(
    mask: NDArray[np.bool_], multiple: int = 1
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The set places of each row of `mask`, padded with 0 to one length; and which are real."""
    counts = mask.sum(axis=1)
    present = np.arange(-(-max(1, counts.max()) // multiple) * multiple) < counts[:, None]
    places = np.zeros(present.shape, np.int64)
    places[present] = np.nonzero(mask)[1]
    return places, present


def _leaving_out(
    factors: Array, held: NDArray[np.bool_], backend: Backend
) -> Callable[[Array, slice], Array]:
    """A solver for the rows that each window does not hold out, from one factor of all rows.

    With A⁻¹ = WᵀW, leaving rows out is projecting the columns of W that belong to them out of Wb.
    It takes right sides for a slice of the factors.
    """
    xp, (systems, rows, _) = arrays(backend), factors.shape
    places, present = packed(held, multiple=2 if len(held) <= FEW_WINDOWS else 1)
    windows, most = places.shape
    # Each piece: some windows, the first row of W that is not 0 for them, and their columns.
    pieces: list[tuple[slice, int, Array]] = []
    runs = bool((np.diff(places) == 1)[present[:, 1:]].all())
    if windows <= FEW_WINDOWS:
        for window, own in enumerate(map(np.flatnonzero, held)):
            first, below = int(own[0]), factors[:, int(own[0]) :]
            columns = below[..., first : first + len(own)] if runs else below[..., xp.asarray(own)]
            pieces.append((slice(window, None, windows), first, transposed(columns)))
    else:
        columns = transposed(factors).take(xp.asarray(places), axis=1)
        if not present.all():
            columns[:, *map(xp.asarray, np.nonzero(~present))] = 0
        pieces.append((slice(None), 0, columns.reshape(systems * windows, most, rows)))
    corners = xp.zeros((systems * windows, most, most))
    for some, first, columns in pieces:
        count, corner = columns.shape[1], corners[some]
        if windows <= FEW_WINDOWS and runs and (first % 2 or count % 2) and rows % 2 == 0:
            # Products run faster from even places, so a column more is taken on each odd side.
            even = factors[
                :, first - first % 2 :, first - first % 2 : first + count + (first + count) % 2
            ]
            inner = slice(first % 2, first % 2 + count)
            corner[:, :count, :count] = squared(transposed(even))[:, inner, inner]
        else:
            product(columns, transposed(columns), corner[:, :count, :count])
    corners.reshape(systems, windows, -1)[:, :, :: most + 1] += xp.asarray(~present)
    inverse_factors(corners, backend)

    def solver(right: Array, wanted: slice) -> Array:
        half = times_factors(right, factors[wanted], True).reshape(len(right) * windows, -1, rows)
        fits = slice(wanted.start * windows, wanted.stop * windows)
        chosen = [(some, first, own[wanted if some.step else fits]) for some, first, own in pieces]
        shares = xp.zeros((*half.shape[:2], most))
        for some, first, own in chosen:
            product(half[some, :, first:], transposed(own), shares[some, :, : own.shape[1]])
        shares = solve(corners[fits], shares)
        for some, first, own in chosen:
            product(shares[some, :, : own.shape[1]], own, half[some, :, first:], -1.0, 1.0)
        return times_factors(half.reshape(right.shape), factors[wanted], False)

    return solver


def _errors(residuals: Array, tested: Array, doubtful: Array, backend: Backend) -> Errors:
    """From (m, w, t, a, n) `residuals`, a mask that broadcasts to them, and (m, w, t) doubts."""
    errors = arrays(backend).where(tested, residuals, 0.0).reshape(-1, *residuals.shape[3:])
    return Errors((errors * errors).sum(axis=2), -errors.sum(axis=2), doubtful.ravel(), errors)


def cross_validate(
    design: Array,
    gram: Array,
    observed: Array,
    roles: NDArray[Any],
    alphas: Array,
    backend: Backend,
) -> Errors:
    """Fits on (m, w, t): m matrices, their windows, and the (t, n) `observed`.

    `design` is (m, n, p) and near centred, `gram` its XXᵀ, and `alphas` (m, a). `roles` is
    on the host: (m, 1, n), or (1, w, n) for windows that are shared and use every row.
    Without a `design` it is kernel ridge: `gram` is the kernel, and the intercept is the mean of
    the training targets.
    """
    xp, matrices, windows, rows = arrays(backend), len(gram), roles.shape[1], gram.shape[1]
    shape = (matrices, alphas.shape[1], windows, len(observed), rows)
    marks = xp.asarray(roles)[:, None, :, None]
    train, lifted = marks == TRAIN, gram
    residuals = xp.broadcast_to(observed, shape).copy()
    if design is None:
        residuals -= _mean(observed, train)
    else:
        # The duals sum to 0, so a constant changes nothing. It lifts what centring took.
        lifted = gram + gram.trace(axis1=1, axis2=2)[:, None, None] / rows**2
    if windows == 1:
        lifted = lifted * (train[:, 0, 0] & transposed(train[:, 0, 0]))
    factors = penalised_factors(lifted, alphas, backend, by_alpha=True)
    del lifted
    solver = _leaving_out(factors, roles[0] != TRAIN, backend) if windows > 1 else None

    def solved(right: Array, first: int = 0, stop: int = shape[1]) -> Array:
        """For those alphas, and 0 for the others."""
        some, found = slice(first * matrices, stop * matrices), xp.zeros(right.shape)
        flat = right[:, first:stop].swapaxes(0, 1).reshape(some.stop - some.start, -1, rows)
        flat = solver(flat, some) if solver else solve(factors[some], flat)
        found[:, first:stop] = flat.reshape(stop - first, matrices, *right.shape[2:]).swapaxes(0, 1)
        return found * train

    unmet, penalties = residuals * train, xp.zeros(shape)
    allowed = 1e-22 * (unmet * unmet).sum(axis=-1)
    if design is None:
        duals = solved(unmet)
    else:
        ones = xp.broadcast_to(train, (*shape[:3], 1, rows)).astype(np.float64)
        both = solved(xp.concatenate([unmet, ones], axis=3))
        duals, constant = both[:, :, :, :-1], both[:, :, :, -1:]
    for _ in range(_MOST_REFINEMENTS):
        if design is None:
            residuals -= product(duals.reshape(matrices, -1, rows), gram).reshape(shape)
        else:
            intercept = duals.sum(axis=-1, keepdims=True) / constant.sum(axis=-1, keepdims=True)
            duals = duals - intercept * constant
            fitted = product(product(duals.reshape(matrices, -1, rows), design), transposed(design))
            residuals -= fitted.reshape(shape) + intercept
        penalties += duals * alphas[:, :, None, None, None]
        unmet = (residuals - penalties) * train
        missed = (unmet * unmet).sum(axis=-1)
        # Only the weakest alphas need more than a pass or two.
        if not len(unsettled := np.flatnonzero(to_host((missed > allowed).any(axis=(0, 2, 3))))):
            break
        duals = solved(unmet, int(unsettled[0]), int(unsettled[-1]) + 1)
    met = missed <= allowed
    if design is None:  # no other route could do better
        residuals, met = xp.where(met[..., None], residuals, np.nan), xp.ones_like(met)
    tested = xp.moveaxis(marks == TEST, 1, 3)
    return _errors(xp.moveaxis(residuals, 1, 3), tested, ~met.all(axis=1), backend)


def _mean(values: Array, mask: Array) -> Array:
    return (values * mask).sum(axis=-1, keepdims=True) / mask.sum(axis=-1, keepdims=True)


def cross_validate_tall(
    design: Array, scatter: Array, observed: Array, roles: Array, alphas: Array, backend: Backend
) -> Errors:
    """As `cross_validate`, in the space of the features. `roles` is (m, w, n), on the device.

    `scatter` is (m × w, p + t, p + t): that of each window's training rows, with the targets last.
    The errors of an alpha that does not settle are NaN.
    """
    xp, (matrices, rows, points), windows = arrays(backend), design.shape, roles.shape[1]
    shape = (matrices, windows, alphas.shape[1], len(observed), rows)
    alphas, marks = alphas.repeat(windows, axis=0), roles[:, :, None, None]
    factors = penalised_factors(scatter[:, :points, :points], alphas, backend)
    unmet = scatter[:, points:, :points].repeat(shape[2], axis=0)
    train, coefficients = marks == TRAIN, xp.zeros(unmet.shape)
    residuals = xp.broadcast_to(observed - _mean(observed, train), shape).copy()
    floor = 1e-10 * (residuals * residuals).sum(axis=-1)
    for _ in range(_MOST_REFINEMENTS):
        step = solve(factors, unmet)
        coefficients += step
        change = product(step.reshape(matrices, -1, points), transposed(design)).reshape(shape)
        change -= _mean(change, train)
        residuals -= change
        moved = (change * change).sum(axis=-1)
        allowed = 1e-17 * ((residuals * residuals).sum(axis=-1) + floor)
        if not (moved > allowed).any():
            break
        left = (residuals - _mean(residuals, train)) * train
        unmet = product(left.reshape(matrices, -1, rows), design).reshape(unmet.shape)
        unmet -= alphas.reshape(-1, 1, 1) * coefficients
    settled = moved <= allowed
    residuals = xp.where(settled[..., None], residuals, np.nan)
    return _errors(residuals.swapaxes(2, 3), marks == TEST, ~settled.all(axis=2), backend)


def leave_one_out(
    design: Array, observed: Array, tested: Array, alphas: Array, backend: Backend
) -> Errors:
    """Windows that each test one row, of the (w,) `tested`, and train on all others.

    `design` (m, n, p) and `observed` (t, n) are centred. A row's residual is that of the fit to all
    rows, over 1 − its leverage. Both come from Q of [X; √alpha I], by Cholesky's QR done twice.
    """
    xp, (matrices, rows, points), count = arrays(backend), design.shape, alphas.shape[1]
    factors = transposed(penalised_factors(squared(transposed(design)), alphas, backend))
    top = product(design.repeat(count, axis=0), factors)
    square = product(transposed(factors), factors) * alphas.reshape(-1, 1, 1)
    product(transposed(top), top, square, keep=1.0)
    sound = abs(square - xp.eye(points)).sum(axis=2).max(axis=1) < 0.5
    top = product(top, transposed(inverse_factors(square, backend)))
    leverages = (top * top).sum(axis=2)[:, None] + 1 / rows
    sound &= leverages.max(axis=(1, 2)) < _MOST_LEVERAGE
    left = (observed - product(product(observed[None], top), transposed(top))) / (1 - leverages)
    left = left.reshape(matrices, count, -1, rows).swapaxes(1, 2)
    sums = -xp.moveaxis(left.take(tested, axis=3), 3, 1).reshape(-1, count)
    doubtful = ~sound.reshape(matrices, count).all(axis=1).repeat(len(sums) // matrices)
    every = xp.broadcast_to(left[:, None], (matrices, len(tested), *left.shape[1:]))
    return Errors(sums * sums, sums, doubtful, every)


def radial(squares: Array, gammas: Array, backend: Backend) -> Array:
    """exp(−gamma ‖a − b‖²) between rows, from (m, n, n) `squares` XXᵀ and (m,) `gammas`."""
    lengths = squares.diagonal(0, 1, 2) * gammas[:, None]
    found = squares * (2 * gammas[:, None, None])
    found -= lengths[:, :, None]
    found -= lengths[:, None]
    return arrays(backend).exp(found, out=found)


def fit(design: Array, observed: Array, alphas: Array, backend: Backend) -> Array:
    """(a, t, p) coefficients for a centred (n, p) `design` and centred (t, n) `observed`."""
    xp, x = arrays(backend), design[None]
    tall = design.shape[0] > design.shape[1]
    square = squared(transposed(x) if tall else x)
    factors = penalised_factors(square, alphas[None], backend, stable=True)
    penalty = alphas[:, None, None]
    coefficients = xp.zeros((len(alphas), len(observed), design.shape[1]))
    duals = xp.zeros((len(alphas), *observed.shape))

    def times(rows: Array, matrix: Array) -> Array:
        return product(rows.reshape(1, -1, rows.shape[2]), matrix).reshape(*rows.shape[:2], -1)

    for _ in range(_MOST_REFINEMENTS):
        residuals = observed - times(coefficients, transposed(x))
        if tall:
            step = solve(factors, times(residuals, x) - penalty * coefficients)
        else:
            change = solve(factors, residuals - penalty * duals)
            duals += change
            step = times(change, x)
        coefficients += step
        settled = (step**2).sum(axis=2) <= 1e-18 * (coefficients**2).sum(axis=2)
        if tall:  # rounding keeps moving a coefficient that no row has a use for
            moved = times(step, transposed(x))
            settled |= (moved**2).sum(axis=2) <= 1e-19 * (residuals**2).sum(axis=2)
        if settled.all():
            return coefficients
    # An alpha is so far below the rounding of the square that its factor is no guide.
    left, values, right = xp.linalg.svd(design, full_matrices=False)
    return ((observed @ left) * (values / (values**2 + penalty))) @ right
