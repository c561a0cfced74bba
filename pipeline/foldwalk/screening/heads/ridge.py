"""Ridge, as scikit-learn's `Ridge(solver="svd")`."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldwalk.screening.heads.base import Head, Params, Problem, without_gamma
from foldwalk.screening.routes import gram, moments
from foldwalk.screening.scoring.batches import DesignBatch
from foldwalk.settings import value_set
from foldwalk_kernels import moments as kernel_moments
from foldwalk_kernels.linalg import squared
from foldwalk_kernels.regression import TEST, TRAIN, Errors, ridge
from foldwalk_kernels.runtime import Array, Backend, arrays, to_host

AUTO_DECADES = range(-10, 0)
# With an alpha under this share of a point's sum of squares, moments seldom meet the tolerance.
_FRAGILE = 1e-6


def positive(given: Any, name: str) -> tuple[float, ...] | str:
    if isinstance(given, str):
        if given != "auto":
            raise ValueError(f'expected "auto" or a list of {name}s, not {given[:60]!r}')
        return given
    values = value_set(given)
    if min(values) <= 0:
        raise ValueError(f"each {name} must be above 0, and one is {min(values)}")
    return tuple(map(float, values))


def _window_by_window(batch: DesignBatch, design: Array, windows: Any, alphas: Array) -> Errors:
    """The slow way, for one chain. It holds for any alpha."""
    group, xp, found = batch.group, arrays(batch.group.backend), []
    for roles in group.roles[windows]:
        train, test = (xp.asarray(np.flatnonzero(roles == role)) for role in (TRAIN, TEST))
        x, y = design[train], group.centred[:, train]
        x_mean, y_mean = x.mean(axis=0), y.mean(axis=1, keepdims=True)
        x -= x_mean
        coefficients = ridge.fit(x, y - y_mean, alphas, group.backend)
        errors = coefficients @ (design[test] - x_mean).T + y_mean - group.centred[:, test]
        left = xp.zeros((len(y), len(alphas), batch.rows))
        left[..., test] = -errors.swapaxes(0, 1)
        found.append(((errors**2).sum(axis=2).T, errors.sum(axis=2).T, left))
    squares, sums, left = map(xp.concatenate, zip(*found, strict=True))
    return Errors(squares, sums, xp.zeros(len(sums), bool), left)


def _tall(batch: DesignBatch) -> bool:
    return batch.group.training_rows > batch.points


def _leaves_one_out(batch: DesignBatch) -> bool:
    group = batch.group
    return batch.shape[2] > 1 and group.exhaustive and group.test_rows.max() == 1 and _tall(batch)


def _residual_values(batch: DesignBatch, alphas: int) -> int:
    return 2 * math.prod(batch.shape) * alphas * batch.rows


def _solving_values(batch: DesignBatch, alphas: int) -> int:
    """How many float64 tall data holds while that many alphas are solved from its scatter."""
    squares, targets = batch.chains.size * batch.shape[2], batch.shape[3]
    return (
        2 * batch.design_values
        + 4 * squares * targets * alphas * batch.rows
        + squares * (max(batch.width, batch.points) + targets) ** 2 * (2 + 3 * alphas) // 2
    )


def _alphas_at_once(batch: DesignBatch, alphas: int) -> int:
    """All, unless the batch is down to one chain, whose factors still exceed the budget."""
    if batch.chains.size > 1:
        return alphas
    room = batch.budget // 16 - _residual_values(batch, alphas)
    fitting = (n for n in range(alphas, 1, -1) if _solving_values(batch, n) <= room)
    return next(fitting, 1)


def _from_scatter(batch: DesignBatch, applied: DesignBatch, alphas: Array) -> Errors:
    """The rows are multiplied once, however many turns the alphas take."""
    group, xp, count = batch.group, arrays(batch.group.backend), alphas.shape[1]
    given = (applied.bases, moments.of_training(applied).scatter, group.centred)
    roles = xp.asarray(group.roles[applied.windows])
    turns = [
        ridge.cross_validate_tall(*given, roles, some, group.backend)
        for some in xp.array_split(alphas, -(-count // _alphas_at_once(batch, count)), axis=1)
    ]
    if len(turns) == 1:
        return turns[0]
    squares, sums, doubtful, residuals = zip(*turns, strict=True)
    squares, sums, residuals = (xp.concatenate(own, axis=1) for own in (squares, sums, residuals))
    return Errors(squares, sums, xp.stack(doubtful).any(axis=0), residuals)


def _direct(batch: DesignBatch, alphas: Array, residuals: bool) -> Errors:
    group, xp, applied = batch.group, arrays(batch.group.backend), batch.applied()
    designs, chains, shape = applied.bases, len(alphas), (-1, alphas.shape[1], batch.rows)
    if _leaves_one_out(batch):
        tested = xp.asarray(group.test_places[0][batch.windows[0], 0])
        found = ridge.leave_one_out(designs, group.centred, tested, alphas, group.backend)
    elif _tall(batch):
        found = _from_scatter(batch, applied, alphas)
    else:
        each = map(partial(_window_by_window, batch), designs, applied.windows, alphas)
        return Errors(*map(xp.concatenate, zip(*each, strict=True)))
    found = found._replace(residuals=found.residuals.reshape(shape).copy() if residuals else None)
    for chain in np.flatnonzero(to_host(found.doubtful.reshape(chains, -1).any(axis=1))).tolist():
        fits = slice(chain * len(found.sums) // chains, (chain + 1) * len(found.sums) // chains)
        lost = xp.isnan(found.sums[fits]).any(axis=0) | _leaves_one_out(batch)
        again = _window_by_window(
            batch, designs[chain], applied.windows[chain], alphas[chain][lost]
        )
        found.doubtful[fits] = False
        places = xp.flatnonzero(lost)
        found.squares[fits][:, places] = again.squares
        found.sums[fits][:, places] = again.sums
        if residuals:
            found.residuals[fits][:, places] = again.residuals
    return found


class Ridge(Head):
    name, label, parameter, form = "ridge", "Ridge", "alpha", "alpha {:g}"

    def parse(self, given: Any) -> tuple[float, ...] | str:
        return positive(given, "alpha")

    def params(self, setting: Any, magnitudes: NDArray[np.float64], rows: int) -> Params:
        if setting != "auto":
            return without_gamma(np.tile(setting, (len(magnitudes), 1)))
        powers, chains = np.unique(np.rint(magnitudes).astype(int), return_inverse=True)
        return without_gamma([[float(f"1e{p + d}") for d in AUTO_DECADES] for p in powers])[chains]

    def freedom(self, params: Params) -> NDArray[np.float64]:
        return -params[:, 0]

    def operations(self, problem: Problem, params: Params) -> dict[str, float]:
        rows, training_rows, _, points, windows, targets, exhaustive, _ = problem
        if exhaustive and windows > 1 and points < training_rows == rows - 1:
            return {"direct": 0}
        each = points + 2 * len(params) * (rows + 3 * windows * targets)
        return {
            "moments": points**2 * (rows + windows * len(params) * points),
            "gram": (1 if exhaustive else windows) * rows**2 * each,
        }

    def reroute(self, batch: DesignBatch, route: str, params: Params) -> str:
        if (
            route != "moments"
            or batch.group.source.screen.route != "auto"
            or moments.rotates(batch)
        ):
            return route
        some = batch.maps.forward(batch.bases[:, :: -(-batch.rows // 32)])
        squares = to_host((some * some).sum(axis=2).mean(axis=1)) * batch.rows / batch.points
        return "direct" if (params[..., 0].min(axis=1) < _FRAGILE * squares).any() else route

    def flops(self, rows: int, points: int, fits: int, refits: float, params: Params) -> float:
        side = min(rows, points)
        return (rows * points * side + 3 * len(params) * side**3) * refits

    def values(self, batch: DesignBatch, route: str, params: Params) -> int:
        (*_, windows, targets), rows, points = batch.shape, batch.rows, batch.points
        size, chains, fits = len(params), batch.chains.size, math.prod(batch.shape)
        factors = 3 * chains * size * (max(batch.width, points) + targets) ** 2 // 2
        if route == "gram":
            return gram.ridge_values(batch, size)
        if route == "moments":
            return moments.values(batch, size) + windows * factors
        if _leaves_one_out(batch):
            return 2 * factors + size * (3 * batch.design_values + 3 * fits)
        own, residuals = 4 * rows * points + 2 * batch.design_values, _residual_values(batch, size)
        if _tall(batch):
            forming = own + 2 * windows * factors // size
            return max(forming, _solving_values(batch, _alphas_at_once(batch, size))) + residuals
        return own + 2 * residuals + 2 * size * min(rows, points) ** 2

    def indivisible(self, batch: DesignBatch, route: str) -> bool:
        return route == "direct" and _tall(batch) and not _leaves_one_out(batch)

    def errors(self, batch: DesignBatch, route: str, params: Params, residuals: bool) -> Errors:
        group, alphas = batch.group, arrays(batch.group.backend).asarray(params[..., 0].copy())

        def solve(train: kernel_moments.Moments) -> tuple[Array, Array]:
            each = alphas.repeat(batch.shape[2], axis=0)
            return kernel_moments.ridge(train, batch.shape[3], each, group.backend), False

        if route == "moments":
            return moments.errors(batch, solve, residuals)
        if route == "direct":
            return _direct(batch, alphas, residuals)
        given = (designs := batch.designs(), squared(designs), group.centred)
        return gram.on_windows(
            batch, partial(ridge.cross_validate, *given, alphas=alphas, backend=group.backend)
        )

    def fit(self, x: Array, y: Array, params: Params, by_pls: Array, backend: Backend) -> Array:
        xp, (alphas, own) = arrays(backend), np.unique(params[:, 0], return_inverse=True)
        return ridge.fit(x, y, xp.asarray(alphas), backend)[xp.asarray(own), xp.arange(len(y))]
