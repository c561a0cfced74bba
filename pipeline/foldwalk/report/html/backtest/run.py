"""A backtest's Dataset, or one symbol of it, in the terms that its views share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldwalk.report import formats
from foldwalk.report.html.backtest.lattice import Lattice, of_candidates, of_means
from foldwalk.report.html.controls import menu
from foldwalk.report.html.thinning import evenly
from foldwalk.report.results import Floats, Results, averaged, known_mean

HEADLINE_METRICS = ("total_return", "annual_return", "sharpe", "sortino", "max_drawdown", "trades")
_MOST_WINDOWS, _MOST_VALUES, _MOST_BARS = 40, 1_400_000, 10_000


@dataclass(frozen=True)
class Run(Results):
    room: float = 1.0
    """The share of the file that its views may fill."""
    asked: Sequence[str] | None = None
    """The metrics that the caller wants in the heat map."""

    @cached_property
    def selected(self) -> NDArray[np.int64]:
        """−1 where nothing is picked, or not yet, or not one candidate for all symbols."""
        return np.where((self.picks == self.picks[0]).all(axis=0), self.picks[0], -1)

    @cached_property
    def windows(self) -> NDArray[np.int64]:
        """Those that a menu offers."""
        return evenly(self.data.sizes["window"], _MOST_WINDOWS)

    @cached_property
    def lattice(self) -> Lattice:
        return of_means(self) if self.kept and "heat_map" in self.data else of_candidates(self)

    @property
    def has_heat_map(self) -> bool:
        """That of a `keep` run is of all symbols together, and the kept alone would flatter."""
        return "heat_map" in self.data if self.kept else self.tried > 1

    @property
    def most_bars(self) -> float:
        """How many a line may have: what the heat map leaves of the room, at 8 values a bar."""
        taken = self.lattice.values.size if self.has_heat_map else 0
        return min((_MOST_VALUES * self.room - taken) / 8, _MOST_BARS)

    def window_menu(self, first: int = 0, also: Sequence[str] = (), windows: Any = None) -> Any:
        windows = self.windows if windows is None else windows
        labels = [str(window) for window in windows]
        if "test_start_time" in self.data.coords:
            starts = formats.moments(self.data["test_start_time"].values[windows])
            labels = [f"{label}: from {start}" for label, start in zip(labels, starts, strict=True)]
        return menu("Window", [*labels, *also], first)

    @property
    def capital(self) -> float:
        if "starting_capital" in self.data:
            return float(self.data["starting_capital"].values.flat[0])
        return float(self.study["market"]["capital"])

    def of_picks(self, name: str, *dims: str) -> Floats:
        """A variable at `selected`, as (window, *dims), and as the mean over any symbols."""
        values = known_mean(self.at_picks(name, *dims), 0)
        values[self.selected < 0] = np.nan
        return values

    def headline(self, name: str, *dims: str) -> Floats:
        """Accounts' HEADLINE_METRICS as (*dims, metric). With several paths, their mean."""
        return averaged(self.data[name].sel(metric=[*HEADLINE_METRICS]).variable, *dims, "metric")

    def spelled(self, candidate: int, *window: int) -> str:
        return formats.pick(candidate, self.settings(candidate, *window))
