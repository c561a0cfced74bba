"""Ridge with an RBF kernel, as scikit-learn's `KernelRidge` on the centred target."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldwalk.errors import suggest
from foldwalk.screening.heads.base import Head, Params, Problem
from foldwalk.screening.heads.ridge import positive
from foldwalk.screening.routes import gram
from foldwalk.screening.scoring.batches import DesignBatch
from foldwalk_kernels.linalg import product, squared, transposed
from foldwalk_kernels.regression import Errors, ridge
from foldwalk_kernels.runtime import Array, Backend, arrays

AUTO_ALPHAS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
AUTO_WIDTHS = (0.001, 0.004, 0.016, 0.064, 0.256)
"""Gamma times the mean squared distance between two of a chain's spectra."""


class KernelRidge(Head):
    name, label, parameter, form = "kernel_ridge", "Kernel ridge", "alpha", "alpha {:g}"
    linear = False

    def parse(self, given: Any) -> Any:
        if isinstance(given, str) and given == "auto":
            return given
        if not isinstance(given, Mapping) or not given:
            raise ValueError('expected "auto", or a table such as { alpha = [0.01], gamma = [1] }')
        for key in given:
            if key not in ("alpha", "gamma"):
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), ('alpha', 'gamma'))}")
        return {key: positive(given.get(key, "auto"), key) for key in ("alpha", "gamma")}

    def params(self, setting: Any, magnitudes: NDArray[np.float64], rows: int) -> Params:
        alphas, gammas = ("auto", "auto") if setting == "auto" else setting.values()
        if gammas == "auto":
            # To one digit, so that rounding on another device cannot change the grid.
            units = [float(f"{(rows - 1) / 2 / 10**own:.0e}") for own in magnitudes]
            gammas = np.outer(units, AUTO_WIDTHS)
        gammas = np.broadcast_to(gammas, (len(magnitudes), np.shape(gammas)[-1]))
        pairs = np.broadcast_arrays(AUTO_ALPHAS if alphas == "auto" else alphas, gammas[..., None])
        return np.stack(pairs, axis=-1).reshape(len(magnitudes), -1, 2)

    def freedom(self, params: Params) -> NDArray[np.float64]:
        # A wide kernel is linear ridge with alpha / (2 gamma).
        return np.asarray(np.log(params[:, 1] / params[:, 0]).round(9))

    def operations(self, problem: Problem, params: Params) -> dict[str, float]:
        return {"gram": 0}

    def reroute(self, batch: DesignBatch, route: str, params: Params) -> str:
        return "gram"

    def flops(self, rows: int, points: int, fits: int, refits: float, params: Params) -> float:
        return rows**2 * (points + 2 * len(params) * rows) * refits

    def values(self, batch: DesignBatch, route: str, params: Params) -> int:
        at_once = int(np.unique(params[:, 1], return_counts=True)[1].max())
        kept = batch.rows * (batch.rows + 2 * len(params) * batch.shape[2] * batch.shape[3])
        return gram.ridge_values(batch, at_once) + batch.chains.size * kept

    def errors(self, batch: DesignBatch, route: str, params: Params, residuals: bool) -> Errors:
        group, xp = batch.group, arrays(batch.group.backend)
        squares, found = squared(batch.designs()), []
        runs = np.flatnonzero(np.diff(params[0, :, 1])) + 1
        for own in np.split(params, runs, axis=1):
            kernels = ridge.radial(squares, xp.asarray(own[:, 0, 1].copy()), group.backend)
            alphas = xp.asarray(own[..., 0].copy())
            solve = partial(
                ridge.cross_validate,
                None,
                kernels,
                group.centred,
                alphas=alphas,
                backend=group.backend,
            )
            found.append(gram.on_windows(batch, solve))
        squares, sums, doubtful, kept = zip(*found, strict=True)
        joined = partial(xp.concatenate, axis=1)
        return Errors(
            joined(squares), joined(sums), doubtful[0], joined(kept) if residuals else None
        )

    def fit(self, x: Array, y: Array, params: Params, by_pls: Array, backend: Backend) -> Array:
        xp, squares = arrays(backend), product(x[None], transposed(x[None]))
        duals = xp.empty(y.shape)
        for pair in np.unique(params, axis=0):
            own = xp.asarray(np.flatnonzero((params == pair).all(axis=1)))
            kernel = ridge.radial(squares, xp.full(1, float(pair[1])), backend)[0]
            kernel.reshape(-1)[:: len(x) + 1] += float(pair[0])
            duals[own] = xp.linalg.solve(kernel, y[own].T).T
        return duals

    def features(self, x: Any, training: Any, gamma: float) -> Any:
        apart = (x**2).sum(axis=1)[:, None] + (training**2).sum(axis=1) - 2 * x @ training.T
        return np.exp(-gamma * apart)
