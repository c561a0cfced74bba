"""Scores against scikit-learn and a published table, on every route."""

from functools import cache, partial
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit

import foldwalk
from foldwalk.engine import devices
from foldwalk.screening.heads import ridge
from foldwalk.screening.operators.corrections import Snv
from foldwalk.screening.routes import moments, scaled
from tests.support import pipelines
from tests.support.pipelines import mixtures, not_emulated, spectra

ROUTES = ["auto", "moments", "gram", "direct"]
REAL_CHAINS = [
    "none",
    "snv | savgol(11, 2, 1)",
    "msc | autoscale",
    "gaussian(3) | savgol(21, 2, 0)",
    "savgol(15, 2, 1) | snv",
    "msc | gaussian(2)",
]
COMPONENTS, ALPHAS = range(1, 21), (1e-6, 1e-3, 1.0)
CHAINS = [
    *("none", "detrend | crop(1004, 1020)", "snv", "snv | savgol(5, 2, 1)", "snv | diff"),
    *("gaussian(1) | snv", "msc | savgol(7, 2, 2)", "msc | diff | autoscale"),
    "savgol(5, 2, 1) | normalize | detrend",
]
SPLITTERS = {
    "kfold": KFold(4),
    "shuffled": KFold(3, shuffle=True, random_state=1),
    "rolling": TimeSeriesSplit(3, max_train_size=36, test_size=6, gap=1),
    "resampled": ShuffleSplit(3, train_size=0.6, test_size=0.3, random_state=0),
}


@pytest.mark.parametrize("route", ROUTES)
def test_published_gasoline_table(screen, route):
    """From the manual of R's pls 2.9."""
    x, y = spectra("gasoline")
    run = partial(screen, chains="none", pls=range(1, 11), route=route)
    loo = run(x[:50], y[:50], splits={"kind": "loo"}).rmse.values[:, 0]
    assert [float(f"{value:.4g}") for value in loo] == [
        *(1.357, 0.2966, 0.2524, 0.2476, 0.2398, 0.2319, 0.2386, 0.2316, 0.2449, 0.2673)
    ]
    held = run(x, y, splits={"kind": "holdout", "train": 50}).rmse.values[:, 0]
    assert list(held.round(4)) == [
        *(1.1696, 0.2445, 0.2341, 0.3287, 0.2780, 0.2703, 0.3301, 0.3571, 0.4090, 0.6116)
    ]


@cache
def real_case(name, offset):
    """scikit-learn's RMSE, and where moving the spectra by their last bit moves it under 1e-9."""
    x, y = spectra(name)
    x, y = x + offset, y.iloc[:, 0]
    nudged = x * (1 + 2e-16 * np.random.default_rng(0).normal(size=x.shape))
    folds, chains = list(KFold(5).split(x)), REAL_CHAINS[: 3 if name == "nirsoil" else None]
    expected, moved = (
        np.concatenate([pipelines.rmse(v, y, c, folds, COMPONENTS, ALPHAS) for c in chains])
        for v in (x, nudged)
    )
    return x, y, chains, expected, abs(moved / expected - 1) < 1e-9


@pytest.mark.parametrize(
    "name, offset", [("gasoline", 0), ("tecator", 0), ("tecator", 1000), ("nirsoil", 0)]
)
def test_real_spectra_equal_scikit_learn_and_the_cpu(screen, cpu_screen, backend, name, offset):
    x, y, chains, expected, accurate = real_case(name, offset)
    study = {"chains": chains, "pls": COMPONENTS, "ridge": ALPHAS}
    result = screen(x, y, **study)
    found = result.rmse.values[:, 0]
    assert accurate.mean() > 0.9
    assert_allclose(found[accurate], expected[accurate], rtol=1e-8)
    assert_allclose(found, expected, rtol=1e-6)
    # Without ridge, scalings are applied to vectors and not to the spectra.
    alone, of_pls = screen(x, y, chains=chains, pls=COMPONENTS), result.model.values == "pls"
    sure = accurate[of_pls]
    assert_allclose(alone.rmse[sure, 0], expected[of_pls][sure], rtol=1e-8)
    if backend == "gpu":
        assert_allclose(found[accurate], cpu_screen(x, y, **study).rmse[accurate, 0], rtol=1e-8)


@cache
def made_up_case(points, splitter):
    x, y = mixtures(60, points, targets=3)
    y[[3, 40, 58], 2] = np.nan
    splits = list(SPLITTERS[splitter].split(x))
    errors = [
        [pipelines.errors(x, target, chain, splits, (1, 2, 5), (0.01, 10)) for target in y.T]
        for chain in CHAINS
    ]
    return x, y, splits, errors


@not_emulated
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("splitter", SPLITTERS)
@pytest.mark.parametrize("points", [15, 70])
def test_every_route_gives_every_score(screen, points, splitter, route):
    x, y, splits, errors = made_up_case(points, splitter)
    result = screen(
        x,
        y,
        chains=CHAINS,
        pls=[1, 2, 5],
        ridge=[0.01, 10],
        splits=SPLITTERS[splitter],
        route=route,
    )
    assert list(result.chain) == [chain for chain in CHAINS for _ in range(5)]
    assert route == "auto" or set(result.route.values) == {route}
    for target, observed in enumerate(y.T):
        own = result.isel(target=target)
        windows = [np.concatenate([e[target][w] for e in errors]) for w in range(len(splits))]
        pooled = np.concatenate(windows, axis=1)
        rows = np.concatenate([test[np.isfinite(observed[test])] for _, test in splits])
        assert_allclose(
            own.window_rmse.T, [np.sqrt((e**2).mean(axis=1)) for e in windows], rtol=1e-8
        )
        assert_allclose(own.rmse, np.sqrt((pooled**2).mean(axis=1)), rtol=1e-8)
        assert_allclose(own.bias, pooled.mean(axis=1), atol=1e-8)
        assert_allclose(own.rpd * own.rmse, observed[rows].std(ddof=1))
        assert own.selected == np.argmin(own.rmse.values)
        predicted = np.full(60, np.nan)
        predicted[rows] = fitted = observed[rows] + pooled[own.selected]
        assert_allclose(own.predicted, predicted, atol=1e-8)
        assert_allclose(own.r2[own.selected], r2_score(observed[rows], fitted))


@pytest.mark.parametrize("splitter", [KFold(3), TimeSeriesSplit(3)])
def test_linear_tails_act_on_the_moments_of_tall_data(screen, monkeypatch, splitter):
    mapped, calls = moments._mapped, []
    monkeypatch.setattr(moments, "_mapped", lambda *given: calls.append(1) or mapped(*given))
    x, y = mixtures(3000, 20, targets=2)
    chains = [
        "none",
        "savgol(5, 2, 1)",
        "detrend | crop(1004, 1030)",
        "diff | diff",
        "snv | gaussian(1)",
    ]
    result = screen(x, y, chains=chains, pls=[1, 4], ridge=[0.1], splits=splitter)
    assert calls and set(result.route.values) == {"moments"}
    expected = [pipelines.rmse(x, y[:, 1], c, splitter.split(x), (1, 4), (0.1,)) for c in chains]
    assert_allclose(result.rmse[:, 1], np.ravel(expected), rtol=1e-9)


@pytest.mark.parametrize("splitter", ["kfold", "rolling"])
def test_scalings_that_share_the_spectra_equal_those_applied_to_them(screen, monkeypatch, splitter):
    times_gram, batches = scaled.times_gram, []
    monkeypatch.setattr(
        scaled, "times_gram", lambda batch: batches.append(batch) or times_gram(batch)
    )
    x, y = mixtures(60, 70, targets=2)
    x += 1000
    x.iloc[:, 3] = 1000.1
    chains = ["autoscale", "msc", "diff | snv", "savgol(9, 2, 2) | snv | gaussian(1)"]
    chains += ["diff | autoscale | detrend", "gaussian(2) | msc | diff", "msc | diff | autoscale"]
    chains += ["diff | emsc | crop(1020, 1090)", "crop(1020, 1090) | autoscale", "msc | diff | snv"]
    study = {"chains": chains, "pls": [1, 3, 12], "splits": SPLITTERS[splitter]}
    result = screen(x, y, **study)
    assert {int(i) for batch in batches for i in batch.chains.ravel()} == set(range(len(chains)))
    expected = screen(x, y, route="gram", **study)
    assert_allclose(result.window_rmse, expected.window_rmse, rtol=1e-8)
    assert_allclose(result.predicted, expected.predicted, atol=1e-8)


def test_the_route_follows_shape_and_conditioning(cpu_screen):
    def route(x, y, **study):
        return set(cpu_screen(x, y, chains="none", **study).route.values)

    x, y = mixtures(40, 400)
    assert route(x, y, ridge=[1]) == route(x, y, pls=[5], splits={"kind": "loo"}) == {"gram"}
    assert route(*mixtures(400, 600), pls=[2]) == {"direct"}
    x, y = spectra("tecator")
    assert route(x, y.fat, ridge=[100]) == {"moments"}
    assert route(x, y.fat, ridge=[1e-10]) == {"direct"}


@pytest.mark.parametrize("route", ROUTES)
def test_a_small_budget_changes_no_score(screen, monkeypatch, route):
    x, y = mixtures(14, 30)
    chains = ["snv", "snv | diff", "msc"]
    monkeypatch.setattr(devices, "budget", lambda *_: 10_000)
    result = screen(
        x, y, chains=chains, pls=[3], ridge=[0.1, 1], splits={"kind": "loo"}, route=route
    )
    expected = [pipelines.rmse(x, y, c, LeaveOneOut().split(x), (3,), (0.1, 1)) for c in chains]
    assert_allclose(result.rmse[:, 0], np.ravel(expected), rtol=1e-8)


def test_spectra_beyond_the_budget_are_not_multiplied_for_each_window(cpu_screen, monkeypatch):
    (x, y), passes, errors = mixtures(4000, 12), [], moments.errors
    monkeypatch.setattr(devices, "budget", lambda *_: 2**20)
    monkeypatch.setattr(moments, "errors", lambda *own: passes.append(own[2]) or errors(*own))
    cpu_screen(x, y, chains=["none"], ridge=[0.01, 0.1, 1], splits=TimeSeriesSplit(8))
    assert passes.count(False) == 1


def test_alphas_beyond_the_budget_share_one_scatter(cpu_screen, monkeypatch):
    (x, y), alphas, formed = (
        mixtures(300, 100),
        np.logspace(-3, 2, 6),
        Mock(wraps=moments.of_training),
    )
    monkeypatch.setattr(devices, "budget", lambda *_: 2**20)
    monkeypatch.setattr(moments, "of_training", formed)
    result = cpu_screen(x, y, chains=["none"], ridge=alphas, route="direct", splits=KFold(2))
    expected = pipelines.rmse(x, y, "none", KFold(2).split(x), (), alphas)
    assert_allclose(result.rmse[:, 0], expected, rtol=1e-8)
    assert formed.call_count <= 2 * 2  # each window, for the scores and for the winner


def test_only_the_alphas_that_are_lost_in_rounding_take_the_slow_way(screen, monkeypatch):
    (x, y), alphas, slowly = mixtures(60, 8), [1e-16, 0.1, 1], Mock(wraps=ridge._window_by_window)
    x = np.c_[x, x]
    monkeypatch.setattr(ridge, "_window_by_window", slowly)
    result = screen(x, y, chains=["none"], ridge=alphas, route="direct", splits=KFold(3))
    expected = pipelines.rmse(pd.DataFrame(x), y, "none", KFold(3).split(x), (), alphas)
    assert_allclose(result.rmse[:, 0], expected, rtol=1e-8)
    assert {tuple(call.args[3].tolist()) for call in slowly.call_args_list} == {(1e-16,)}


@not_emulated
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("head", [{"pls": [4]}, {"ridge": [0.1]}])
@pytest.mark.parametrize("chain", ["msc | savgol(5, 2, 1) | autoscale", "emsc", "snv | diff"])
def test_test_rows_never_change_the_model_of_their_window(screen, chain, head, route):
    x, y = mixtures(40, 25)
    before = screen(x, y, chains=chain, route=route, **head)
    # Rows 0 to 7 are the first window's test rows. Row 0 is kept, to see the model through.
    x.iloc[1:8] = np.random.default_rng(0).uniform(1, 9, (7, 25))
    y[:8] = 99
    after = screen(x, y, chains=chain, route=route, **head)
    assert_allclose(after.predicted[0], before.predicted[0], rtol=1e-10)
    assert abs(after.predicted[8] - before.predicted[8]) > 1e-3


@pytest.mark.parametrize("route", ROUTES)
def test_components_beyond_the_rank_repeat_the_last_score(screen, route):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 3)) @ rng.normal(size=(3, 12)), rng.normal(size=30)
    rmse = screen(x, y, chains="none", pls=[2, 3, 4, 12, 50], route=route).rmse.values[:, 0]
    assert abs(rmse[0] / rmse[1] - 1) > 1e-6
    assert_allclose(rmse[2:], rmse[1], rtol=1e-12)


@pytest.mark.parametrize("route", ROUTES)
def test_a_constant_column_or_target_or_matrix_does_no_harm(screen, route):
    x = np.array([[1, 7], [2, 7], [3, 7], [4, 7], [5, 7], [6, 7.0]])
    run = partial(screen, chains="none", route=route, splits={"kind": "holdout", "train": 4})
    result = run(x, [1, 3, 2, 5, 0, 0], pls=[2])
    assert_allclose(result.predicted[4], 5.5)
    for head in ({"pls": [2]}, {"ridge": [1]}):
        assert_array_equal(run(x, [3] * 6, **head).predicted[4:], 3)
        assert_allclose(run(0.1 + 0 * x, [1, 3, 2, 6, 0, 0], **head).predicted[4:], 3)


def test_a_shared_prefix_is_computed_once(cpu_screen, monkeypatch):
    apply, calls = Snv.apply, []
    monkeypatch.setattr(Snv, "apply", lambda *given: calls.append(1) or apply(*given))
    x, y = mixtures(30, 40)
    cpu_screen(x, y, chains="snv", pls=[2])
    alone = len(calls)
    cpu_screen(x, y, steps=[["snv"], ["none", "diff", "msc"], ["none", "normalize"]], pls=[2])
    assert len(calls) == 2 * alone


def test_steps_and_intervals_make_their_product(cpu_screen):
    x, y = mixtures(30, 41)
    result = cpu_screen(x, y, steps=[["none", "snv"], ["none", "detrend"]], intervals=2, pls=[2])
    crops = ["crop(1000, 1040)", "crop(1040, 1080)"]
    chains = ["none", *crops]
    chains += [
        c + end
        for c in ("detrend", "snv", "snv | detrend")
        for end in ("", *(f" | {c}" for c in crops))
    ]
    assert list(result.chain) == chains
    expected = [pipelines.rmse(x, y, chain, KFold(5).split(x), [2]) for chain in chains]
    assert_allclose(result.rmse, expected, rtol=1e-9)


def test_a_bank_may_be_one_of_the_steps(cpu_screen):
    x, y = mixtures(30, 41)
    bank = cpu_screen(x, y, chains="compact", pls=[2]).chain.values
    result = cpu_screen(x, y, steps=[["detrend"], ["compact"]], pls=[2])
    assert list(result.chain) == ["detrend", *(f"detrend | {chain}" for chain in bank[1:])]


def test_auto_alphas_follow_the_scale_of_each_chain(screen):
    x, y = mixtures(30, 40)
    study = {"chains": ["none", "diff", "autoscale"], "ridge": "auto"}
    result, larger = screen(x, y, **study), screen(1000 * x, y, **study)
    assert_allclose(larger.param / result.param, [1e6] * 20 + [1] * 10)
    assert_allclose(larger.rmse, result.rmse, rtol=1e-8)
    # Autoscaled, the sum of squares is 29 × 40, which is nearest to 1e3.
    assert_allclose(result.param[20:], np.logspace(-7, 2, 10))
    expected = pipelines.rmse(x, y, "diff", KFold(5).split(x), (), result.param.values[10:20])
    assert_allclose(result.rmse[10:20, 0], expected, rtol=1e-8)


def test_a_falling_or_shuffled_axis_gives_the_same_scores(cpu_screen):
    x, y = mixtures(30, 40)
    study = {"chains": "crop(1010, 1060) | savgol(7, 2, 1) | msc", "pls": [3], "ridge": [0.01]}
    expected = cpu_screen(x, y, **study)
    for order in (np.arange(40)[::-1], np.random.default_rng(0).permutation(40)):
        result = cpu_screen(x.iloc[:, order], y, **study)
        assert_allclose(result.rmse, expected.rmse, rtol=1e-10)
        assert_allclose(*(foldwalk.best_estimator(r).predict(x) for r in (result, expected)))
