"""What a screen asks of a head."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from foldwalk.screening.scoring.batches import DesignBatch
from foldwalk_kernels.regression import Errors
from foldwalk_kernels.runtime import Array, Backend

Params = NDArray[np.float64]
"""(..., 2): each candidate's `param`, and its `gamma` or 0."""


def without_gamma(values: Any) -> Params:
    return np.stack([values, np.zeros(np.shape(values))], axis=-1)


class Problem(NamedTuple):
    """The sizes of one chain's fits. It shares a matrix of `base` points with its `siblings`."""

    rows: int
    training_rows: int
    base: int
    points: int
    windows: int
    columns: int
    exhaustive: bool
    siblings: int


class Head(Protocol):
    name: str
    """Its key in `[screen]`, and its value of `model`."""
    label: str
    parameter: str
    """What `param` is."""
    form: str
    """Spells a `param` in a sentence."""
    latent: bool = False
    """Whether `param` counts PLS components, so that the largest fit gives all the others."""
    linear: bool = True
    """If not, a fitted one keeps its training spectra."""

    def parse(self, given: Any) -> Any:
        """Its setting, from the value of its key. Raises `ValueError`."""

    def params(self, setting: Any, magnitudes: NDArray[np.float64], rows: int) -> Params:
        """(chains, k, 2). "auto" reads log₁₀ of each chain's sum of squares over the `rows`."""

    def freedom(self, params: Params) -> NDArray[np.float64]:
        """Ranks one chain's (k, 2) parameters from the simplest model up."""

    def operations(self, problem: Problem, params: Params) -> dict[str, float]:
        """Roughly how many each route takes for one chain's parameters."""

    def reroute(self, batch: DesignBatch, route: str, params: Params) -> str:
        """The route to take, now that the spectra are at hand."""
        return route

    def flops(self, rows: int, points: int, fits: int, refits: float, params: Params) -> float:
        """Of one chain, which is computed `refits` times. It sets the shape of stored blocks."""

    def values(self, batch: DesignBatch, route: str, params: Params) -> int:
        """How many float64 `errors` holds for the batch, given one chain's parameters."""

    def indivisible(self, batch: DesignBatch, route: str) -> bool:
        """Whether the parameters share so much work that they are not divided to save memory."""
        return self.latent

    def errors(self, batch: DesignBatch, route: str, params: Params, residuals: bool) -> Errors:
        """Cross-validate the batch. `params` is (its chains, k, 2)."""

    def fit(self, x: Array, y: Array, params: Params, by_pls: Array, backend: Backend) -> Array:
        """(t, features) coefficients, for centred (n, p) `x` and (t, n) `y` with (t, 2) `params`.

        For a `latent` head, `by_pls` has (t, components, p) coefficients.
        """

    def features(self, x: Any, training: Any, gamma: float) -> Any:
        """What the coefficients multiply, for centred rows on the host."""
        return x
