"""Reports in headless Chromium: no complaint, working controls, and the Dataset's numbers."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import foldwalk
from tests.support.browser import PHONE, Report
from tests.support.samples import random_bars
from tests.support.studies import HOSTILE, STUDIES

expect = pytest.importorskip("playwright.sync_api").expect


def number(text):
    scale = 0.01 if text.endswith("%") else 1
    return scale * float(text.replace("−", "-").replace(",", "").rstrip("%"))


def column(plot, name):
    """Of the first glyph that has it."""
    return np.array(next(glyph[name] for glyph in plot if name in glyph), float)


@pytest.mark.parametrize("name", STUDIES)
def test_it_loads_offline_and_fits_a_phone(opened, name):
    _, report = opened(name, size=PHONE)
    assert (report.views[0], report.views[-1]) == ("verdict", "study")
    assert report.page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert (
        report.page.locator("canvas").count() >= report.page.locator("main:visible figure").count()
    )


def test_a_backtests_numbers_are_the_datasets(opened):
    result, report = opened("rule")
    scores, facts = result.out_of_sample.sel(account="picks").to_series(), report.facts()
    assert number(facts["Sharpe"]) == round(scores["sharpe"], 2)
    assert number(facts["Return"]) == pytest.approx(scores["total_return"], abs=5e-4)
    assert ("Does not hold up" in report.view("verdict").inner_text()) != result.holds_up

    upper, lower = report.plots("equity")
    assert_allclose(column(upper, "equity"), result.equity)
    assert_allclose(column(upper, "buy_and_hold"), result.buy_and_hold)
    assert_allclose(column(lower, "drawdown").min(), -scores["max_drawdown"], rtol=1e-6)
    assert_allclose(
        column(upper, "x"), result.test_start_time[1:].values.astype("M8[ms]").astype(float)
    )

    picks = [[number(text) for text in row[3:5]] for row in report.rows("picks")]
    assert_allclose(picks, result.sharpe.isel(candidate=result.selected), atol=0.0051)
    profits = [number(row[-1]) for row in report.rows("trades")]
    assert_allclose(profits, result.trade_profit, atol=0.0051)
    monthly = (1 + foldwalk.returns(result)).resample("ME").prod() - 1
    shown = [number(text) for row in report.rows("months") for text in row[2:] if text]
    assert_allclose(shown, monthly, atol=5.1e-4)


def assert_heat(report, scores, across, up):
    for plot, part in zip(report.plots("heatmap"), ("train", "test"), strict=True):
        expected = scores.sel(part=part).to_dataframe("value").groupby([across, up]).value.mean()
        assert_allclose(column(plot, "value"), expected, rtol=1e-5, atol=1e-6)


def at(scores, **values):
    inside = np.all([scores[name] == value for name, value in values.items()], axis=0)
    return scores.isel(candidate=inside)


def test_the_heat_map_holds_other_parameters_at_the_picks_values(opened):
    result, report = opened("rule")
    picks = result.isel(candidate=result.selected)
    held = at(result.sharpe.sel(window=3), stop_loss=picks.stop_loss[3])
    assert_heat(report, held, "fast", "slow")
    train = report.plots("heatmap")[0]
    (cell,) = np.flatnonzero(
        (train[0]["x"] == column(train[1:], "x")) & (train[0]["y"] == column(train[1:], "y"))
    )
    assert train[0]["value"][cell] == pytest.approx(picks.sharpe[3, 0].item())
    scales = report.scales("heatmap")
    assert scales[0] != scales[1]
    assert all(low <= 0 <= high for low, high in scales)

    report.choose("heatmap", "stop_loss", label="Mean of all")
    assert_heat(report, result.sharpe.sel(window=3), "fast", "slow")
    report.choose("heatmap", "Metric", label="Drawdown")
    report.choose("heatmap", "Window", index=1)
    report.choose("heatmap", "Across", label="stop_loss")
    report.choose("heatmap", "fast", label="9")
    assert_heat(report, at(result.max_drawdown.sel(window=1), fast=9), "stop_loss", "slow")
    report.choose("heatmap", "Window", label="Mean of all")
    assert_heat(report, at(result.max_drawdown.mean("window"), fast=9), "stop_loss", "slow")

    report.choose("train_against_test", "Window", index=2)
    (plot,) = report.plots("train_against_test")
    dots = np.c_[column(plot, "x"), column(plot, "y")]
    assert_allclose(dots[~np.isnan(dots[:, 0])], result.sharpe.sel(window=2), rtol=1e-6)


def test_a_keep_runs_heat_map_is_of_all_candidates(opened, cpu_backtest):
    result, report = opened("kept")
    tables = json.loads(result.study)
    every = cpu_backtest(
        random_bars(1100),
        tables["strategy"]["rule"],
        grid=tables["strategy"]["grid"],
        splits=tables["splits"],
    )
    assert_heat(report, every.sharpe.mean("window"), "fast", "slow")
    report.choose("heatmap", "Up", label="delay")
    assert_heat(report, every.sharpe.mean("window"), "fast", "delay")
    assert "fast, slow, delay is on neither axis" in report.view("heatmap").inner_text()
    assert "140 candidates" in report.page.locator("header").inner_text()
    assert "chosen with hindsight" in report.view("train_against_test").inner_text()


def test_scenarios_and_strategies_stand_side_by_side(opened):
    result, report = opened("rivals")
    rows = report.rows("scenarios")
    assert [row[0] for row in rows] == ["fee_bps=20", "fee_bps=0"]
    expected = result.scenario_out_of_sample.sel(metric="sharpe")
    assert_allclose([number(row[3]) for row in rows], expected, atol=0.0051)
    for row, name in zip(report.rows("strategies"), ("trend", "cross"), strict=True):
        own = at(result.sharpe, strategy=name, fee_bps=20)
        best = own.isel(candidate=own.sel(part="train", drop=True).argmax("candidate")).mean(
            "window"
        )
        assert_allclose([number(text) for text in row[-2:]], best, atol=0.0051)
        assert int(row[3]) == (result.strategy[result.selected] == name).sum()
    report.choose("heatmap", "strategy", label="cross")
    report.choose("heatmap", "Across", label="fast")
    report.choose("heatmap", "Up", label="slow")
    own = at(result.sharpe.sel(window=3), strategy="cross", fee_bps=20)
    assert_heat(report, own, "fast", "slow")


def test_a_shared_account_has_its_holdings_and_no_tabs(opened):
    result, report = opened("shared")
    assert report.page.locator("#chooser").count() == 0
    assert_allclose(column(report.plots("exposure")[0], "gross"), abs(result.weight).sum("symbol"))
    assert_allclose(column(report.plots("benchmark")[0], "other"), result.benchmark)
    profits = {row[0]: number(row[1]) for row in report.rows("contributions")}
    assert profits == pytest.approx(result.contribution.to_series().to_dict(), abs=0.51)


def test_a_reload_keeps_the_tab_and_the_menus(opened):
    _, report = opened("symbols")
    report.open_tab(HOSTILE)
    report.choose("heatmap", "Metric", label="Drawdown")
    before = report.plots("heatmap")
    report.page.reload()
    report.wait()
    assert report.view("verdict").locator("h2").inner_text() == HOSTILE
    assert report.plots("heatmap") == before


def test_zooming_rescales_equity(opened):
    result, report = opened("rule")
    times = column(report.plots("equity")[0][1:], "x")
    low, high = report.zoom("equity", times[100], times[140])
    seen = np.r_[result.equity[99:142], result.buy_and_hold[99:142]]
    assert_allclose([low, high], [seen.min(), seen.max()], atol=0.051 * np.ptp(seen))


def test_a_tap_shows_a_value_on_a_dark_phone(opened):
    _, report = opened("rule", size=PHONE, has_touch=True, color_scheme="dark")
    report.view("equity").locator("[data-root]").first.tap()
    report.page.locator(".bk-Tooltip", has_text="buy-and-hold").wait_for(timeout=20_000)
    ground = report.page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
    assert max(map(int, re.findall(r"\d+", ground))) < 40


def test_a_models_views_follow_their_menus(opened):
    result, report = opened("agent")
    pick = result.isel(candidate=result.selected).sel(window=1)
    for view in ("curves", "q_values", "search"):
        report.choose(view, "Window", index=1)
    report.choose("curves", "Curve", label="Loss")
    losses = [glyph["y"] for glyph in report.plots("curves")[0][::2]]
    assert_allclose(losses, pick.loss, rtol=1e-6)
    assert_allclose(column(report.plots("q_values")[0], "mean"), pick.q_gap_mean.mean("seed"))
    assert_allclose(column(report.plots("search")[0], "y"), result.objective[:, 1], rtol=1e-6)

    report.choose("actions", "Part", label="Train")
    shares = [glyph["share"][1] for glyph in report.plots("actions")[0]]
    assert_allclose(shares, pick.action_share.sel(part="train").mean("seed"))
    sharpes = [number(row[3]) for row in report.rows("seeds")[1:]]
    assert_allclose(sharpes, result.seed_out_of_sample.sel(metric="sharpe"), atol=0.0051)


def test_a_screens_numbers_are_the_datasets_and_names_stay_text(opened):
    both, report = opened("screen")
    for target in ("protein", HOSTILE):
        report.open_tab(target)
        result = both.sel(target=target)
        assert f"Winner for {target}:" in report.view("verdict").inner_text()
        assert number(report.facts()["RMSE"]) == pytest.approx(float(result.rmse.min()), rel=1e-3)
        best = result.rmse.to_dataframe().groupby("chain").rmse.min().sort_values()
        assert [row[0] for row in report.rows("ranking")] == best.index.tolist()

        report.choose("errors", "Chain", label="snv")
        own = (result.chain == "snv") & (result.model == "pls")
        assert_allclose(report.plots("errors")[0][1]["y"], result.rmse[own])
        predicted = column(report.plots("predictions")[0], "y")
        assert_allclose(np.sort(predicted), np.sort(result.predicted))
        assert_allclose(column(report.plots("coefficients")[0], "y"), result.model_coefficients)
        before = report.plots("spectra")[0][0]
        assert_allclose(before["y"], result.shown_spectra.sel(shown=before["row"]), rtol=1e-6)
    assert report.page.locator("img").count() == 0


def test_each_symbol_has_a_tab(opened):
    result, report = opened("symbols")
    assert_allclose(column(report.plots("equity")[0], "equity"), result.portfolio)
    assert [row[0] for row in report.rows("symbols")] == ["A", HOSTILE]
    report.open_tab(HOSTILE)
    expected = result.equity.sel(symbol=HOSTILE).dropna("time")
    assert_allclose(column(report.plots("equity")[0], "equity"), expected)


def test_a_view_on_its_own_draws_in_a_notebooks_frame(browser, run_of, tmp_path):
    page = tmp_path / "notebook.html"
    page.write_text(foldwalk.dashboard(run_of("rule"))["equity"]._repr_html_())
    report = Report(browser, page)
    assert report.page.frames[1].locator("section").count() == 1
    assert report.page.frames[1].locator("canvas").count() >= 2
    assert report.complaints == []
    report.page.close()


def test_a_watched_run_keeps_its_menus_when_it_is_redrawn(browser, run_of, tmp_path):
    frame = foldwalk.dashboard(run_of("rule"))["heatmap"]._repr_html_()
    (tmp_path / "notebook.html").write_text(frame)
    report = Report(browser, tmp_path / "notebook.html")
    report.page.frames[1].get_by_label("Metric").select_option(label="Drawdown")
    report.page.evaluate("(frame) => { document.body.innerHTML = frame }", frame)
    menu = report.page.frame_locator("iframe").get_by_label("Metric")
    expect(menu.locator("option:checked")).to_have_text("Drawdown", timeout=60_000)
    report.page.close()
