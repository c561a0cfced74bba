"""Scores chains on the windows of a plan. Only scores leave the device."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldwalk.screening.chains import stem_of
from foldwalk.screening.heads import HEADS, Head, Problem
from foldwalk.screening.operators import Operator, Stateful
from foldwalk.screening.routes import CODES, SKINNY
from foldwalk.screening.scoring.batches import DesignBatch, Tail, Walk
from foldwalk.screening.scoring.resident import LoadedScreen, TargetGroup
from foldwalk_kernels.regression import TEST, Errors
from foldwalk_kernels.runtime import Array, arrays, to_host

# Rows for each point, beyond which moments beat X itself even where they cannot be shared.
_TALL = 8


def _doubtful(batch: DesignBatch, errors: Errors) -> NDArray[np.bool_]:
    """(bases, tails)"""
    return to_host(errors.doubtful.reshape(*batch.shape[:2], -1).any(axis=2))


class ChainScorer:
    """The scores of consecutive chains, on (chain, parameter, window, target).

    `params` has each head's (chains, k, 2) parameters. With each of the scorer's transforms in
    turn, they are a chain's candidates.
    """

    def __init__(
        self,
        loaded: LoadedScreen,
        plan: int,
        chains: range,
        params: Mapping[str, NDArray[np.float64]],
        budget: int,
    ) -> None:
        self._loaded, self._chains, self._budget, screen = loaded, chains, budget, loaded.screen
        self._params = {HEADS[name]: own for name, own in params.items()}
        *firsts, count = accumulate((own.shape[1] for own in params.values()), initial=0)
        self._firsts = dict(zip(self._params, firsts, strict=True))
        self._chosen: dict[Problem, tuple[str, ...]] = {}
        self._scorer, self._by_row = screen.scorer, screen.scorer.by_row
        self._weights = np.ones(0)
        self.faults: dict[int, str] = {}
        self._allocate(plan, count)

    def _allocate(self, plan: int, parameters: int) -> None:
        screen, candidates = self._loaded.screen, parameters * len(self._scorer.transforms)
        shape = (len(self._chains), candidates, len(screen.plans[plan]), len(screen.observed))
        self.measures = {name: np.full(shape, np.nan) for name in self._scorer.measures}
        self.route = np.zeros(shape, np.int8)

    def _routes(self, group: TargetGroup, tail: Tail, base: int, windows: int) -> tuple[Any, ...]:
        """The tail's scaling, and then for each head the route that takes the fewest operations."""
        forced = "direct" if tail.scaling else self._loaded.screen.route
        if forced != "auto":
            return tail.scaling, *[forced] * len(self._params)
        problem = Problem(
            *(len(group.rows), group.training_rows, base, tail.points, windows),
            *(group.columns, group.exhaustive, self._loaded.siblings[tail.chain]),
        )
        if problem not in self._chosen:
            costs = [head.operations(problem, own[0]) for head, own in self._params.items()]
            if group.training_rows <= tail.points:
                costs = [cost | {"moments": np.inf} for cost in costs]
            self._chosen[problem] = tuple(min(cost, key=cost.__getitem__) for cost in costs)
        return None, *self._chosen[problem]

    def _stem(self, group: TargetGroup, index: int) -> tuple[Operator, ...]:
        """A shorter one than the chain's own, where that is all that keeps it from sharing X."""
        screen, stem = self._loaded.screen, self._loaded.screen.chains[index].stem
        direct = screen.route == "direct" or (
            screen.route == "auto" and len(group.rows) <= _TALL * len(screen.axis)
        )
        if not (stem and stem[-1].scaling and direct) or not all(h.latent for h in self._params):
            return stem
        shorter, learns = stem_of(stem[:-1]), isinstance(stem[-1], Stateful)
        fits = self._loaded.siblings[index] * group.columns * (1 if learns else len(group.roles))
        return shorter if fits < SKINNY and (learns or len(shorter) < len(stem) - 1) else stem

    def score(self, group: TargetGroup, chains: list[int]) -> None:
        if self._scorer.by_row:
            screen, tests = self._loaded.screen, (group.roles == TEST).sum(axis=0)
            self._weights = np.zeros(len(screen.spectra))
            self._weights[group.rows] = self._scorer.weights(screen.observed[0, group.rows], tests)
        self._score(group, chains)

    def _score(self, group: TargetGroup, chains: list[int]) -> None:
        screen = self._loaded.screen
        if not group.exhaustive:
            # Only moments gain from seeing at once windows that each use a few of the rows.
            tall = group.training_rows > 2 * len(screen.axis) and screen.route in (
                "auto",
                "moments",
            )
            tall = tall and all(head.linear for head in self._params)
            shared = [i for i in chains if tall and not screen.chains[i].learns]
            if others := sorted(set(chains) - set(shared)):
                for single in group.singly():
                    self._score(single, others)
            chains = shared
        stems = {index: self._stem(group, index) for index in chains}
        while stems:
            stems = {index: screen.chains[index].stem for index in self._walk(group, stems)}

    def _walk(self, group: TargetGroup, stems: dict[int, tuple[Operator, ...]]) -> list[int]:
        """Returns the chains whose scaling must be applied to the spectra after all."""
        walk, again = Walk(group, stems, self._budget, partial(self._routes, group)), set()
        for (_, *routes), whole in walk:
            for (head, params), route in zip(self._params.items(), routes, strict=True):
                route = head.reroute(
                    whole, route, params[whole.chains.ravel() - self._chains.start]
                )
                again.update(self._fit(whole, head, route, np.arange(params.shape[1])))
        for chain, fault in walk.faults.items():
            self.faults.setdefault(chain, fault)
            self._erase(chain, group)
        return sorted(again)

    def _erase(self, chain: int, group: TargetGroup) -> None:
        cells = (chain - self._chains.start, ..., group.targets)
        for measure in self.measures.values():
            measure[cells] = np.nan
        self.route[cells] = 0

    def _fit(self, whole: DesignBatch, head: Head, route: str, places: Any) -> list[int]:
        """Score those of the head's parameters. Returns as `_walk` does."""
        params, again = self._params[head], []

        def values(batch: DesignBatch, places: Any = places) -> int:
            by_row = 3 * math.prod(batch.shape) * len(places) * batch.rows * self._by_row
            return head.values(batch, route, params[0, places]) + by_row

        # Tall spectra alone may exceed the budget. Smaller pieces would then save next to nothing,
        # and each would multiply all the rows again.
        chain, together = whole.part([0], [0]), head.indivisible(whole, route)
        least = replace(chain, windows=chain.windows[:, :1])
        needed = 16 * values(least, places if together else places[:1])
        whole = replace(whole, budget=max(self._budget, needed + needed // 4))
        if not together and len(places) > 1 and 16 * values(chain) > whole.budget:
            return [
                i for some in np.array_split(places, 2) for i in self._fit(whole, head, route, some)
            ]
        for batch in whole.within(values):
            own = params[batch.chains.ravel() - self._chains.start].take(places, axis=1)
            errors = head.errors(batch, route, own, self._by_row)
            self._write(batch, errors, self._firsts[head] + places, route)
            if batch.tails[0][0].scaling:
                again += batch.chains[_doubtful(batch, errors)].tolist()
            elif route != "direct" and self._loaded.screen.route == "auto":
                doubtful = _doubtful(batch, errors)
                del errors
                # Bases with the same doubtful tails go together.
                for tails in np.unique(doubtful[doubtful.any(axis=1)], axis=0):
                    bases = np.flatnonzero((doubtful == tails).all(axis=1))
                    self._fit(batch.part(bases, np.flatnonzero(tails)), head, "direct", places)
        return again

    def _fitted(self, batch: DesignBatch, errors: Errors) -> tuple[Array, Array]:
        """Predictions on (b, c, w, target, column, k, test row), and those rows' (b, w, most)."""
        group, xp = batch.group, arrays(batch.group.backend)
        places = xp.asarray(group.test_places[0][batch.windows])
        residuals = errors.residuals.reshape(*batch.shape, -1, batch.rows)
        residuals = xp.take_along_axis(residuals, places[:, None, :, None, None], axis=5)
        fitted = (
            xp.moveaxis(group.encoded.take(places, axis=1), 0, 2)[:, None, :, :, None] - residuals
        )
        return fitted.reshape(*batch.shape[:3], len(group.targets), -1, *fitted.shape[4:]), places

    def _write(self, batch: DesignBatch, errors: Errors, places: Any, route: str) -> None:
        group, xp, transforms = (
            batch.group,
            arrays(batch.group.backend),
            len(self._scorer.transforms),
        )
        if self._by_row:
            fitted, rows = self._fitted(batch, errors)
            observed = xp.moveaxis(group.observed.take(rows, axis=1), 0, 2)[:, None, :, :, None]
            tested, present = (own[batch.windows] for own in group.test_places)
            weights = xp.asarray(self._weights[group.rows[tested]] * present)[
                :, None, :, None, None
            ]
            totals = self._scorer.totals(fitted, observed, weights, xp)
        else:
            totals = errors[:2]
        shape = (*batch.shape[:3], len(group.targets), -1)
        counts = group.test_rows[batch.windows][:, None, :, None, None]
        cells = (
            batch.chains[:, :, None, None, None] - self._chains.start,
            (places[:, None] * transforms + np.arange(transforms)).ravel(),
            group.windows[batch.windows][:, None, :, None, None],
            group.targets[:, None],
        )
        for name, total in zip(self.measures, totals, strict=True):
            mean = to_host(total).reshape(shape) / counts
            self.measures[name][cells] = np.sqrt(mean) if name == "window_rmse" else mean
        self.route[cells] = CODES[route]


class ChainPredictor(ChainScorer):
    """One chain's cross-validated predictions, in place of its scores.

    `fitted` has, for each target, (column, parameter, cell). The cells are the plan's tests: each
    window's test rows in turn.
    """

    def _allocate(self, plan: int, parameters: int) -> None:
        self._by_row, self._cells = True, np.flatnonzero(self._loaded.screen.roles(plan) == TEST)
        shape = (self._scorer.columns, parameters, len(self._cells))
        self.fitted: dict[int, NDArray[np.float64]] = defaultdict(lambda: np.full(shape, np.nan))

    def _erase(self, chain: int, group: TargetGroup) -> None:
        for target in group.targets:
            self.fitted[target][...] = np.nan

    def _write(self, batch: DesignBatch, errors: Errors, places: Any, route: str) -> None:
        group, windows = batch.group, batch.windows.ravel()
        fitted = to_host(self._fitted(batch, errors)[0])
        rows, present = (own[windows] for own in group.test_places)
        cells = group.windows[windows, None] * len(self._loaded.screen.spectra) + group.rows[rows]
        cells = np.searchsorted(self._cells, cells[present])
        fitted = np.moveaxis(fitted.reshape(-1, *fitted.shape[3:]), 0, 3)[..., present]
        for target, own in zip(group.targets, fitted, strict=True):
            self.fitted[target][:, places[:, None], cells] = own
