"""The report and the live view, as far as they need no browser."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import foldwalk
from foldwalk import display, workloads
from foldwalk.report.html.backtest import account
from foldwalk.report.html.backtest.run import Run
from tests.support.commands import command
from tests.support.samples import bars_from, mixtures, random_bars
from tests.support.studies import STUDIES, rule


@pytest.mark.parametrize("name", STUDIES)
def test_each_kind_has_a_summary_that_is_json(run_of, name, capsys):
    found = workloads.summarise(foldwalk.open_run(run_of(name)))
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    display.show(workloads.render(found))
    assert "candidate" in capsys.readouterr().out.splitlines()[0]


def test_the_summary_spells_out_only_the_last_trial(run_of, capsys):
    display.show(workloads.render(workloads.summarise(foldwalk.open_run(run_of("agent")))))
    printed = capsys.readouterr().out
    assert (printed.count("trial="), printed.count("gamma=")) == (3, 1)


def test_thinning_keeps_the_deepest_drawdown(cpu_backtest):
    closes = 100 + np.random.default_rng(0).normal(0, 0.01, 300_000).cumsum()
    closes[123_457] /= 2
    result = cpu_backtest(bars_from(closes, freq="min"), "1", market={"fill": "close"})
    drawn = account.equity(Run(result)).charts[1].plot.renderers[-1].data_source.data
    assert 7_500 < len(drawn["x"]) <= 10_000
    assert drawn["drawdown"].min() == pytest.approx(-result.max_drawdown.item(), rel=1e-6)


def test_the_command_writes_where_it_is_told_and_overwrites_only_html(run_of, tmp_path):
    ran = command("report", run_of("rule"), "--out", tmp_path / "mine.html")
    assert (ran.returncode, ran.stdout) == (0, f"Report: {tmp_path / 'mine.html'}\n")
    assert str(tmp_path.parent) not in (tmp_path / "mine.html").read_text()
    (tmp_path / "bars.csv").write_text("kept")
    with pytest.raises(foldwalk.InputError, match="not an HTML file"):
        foldwalk.dashboard(run_of("rule")).save(tmp_path / "bars.csv")
    assert (tmp_path / "bars.csv").read_text() == "kept"


def test_bad_input(run_of):
    result = foldwalk.open_run(run_of("rule"))
    with pytest.raises(foldwalk.InputError, match="Did you mean 'equity'"):
        foldwalk.dashboard(result)["equty"]
    with pytest.raises(foldwalk.InputError, match="needs every window"):
        foldwalk.dashboard(result.isel(window=[1, 2]))
    with pytest.raises(foldwalk.InputError, match="Did you mean 'sharpe'"):
        foldwalk.dashboard(result, metrics=["sharp"])


def test_a_selection_has_the_right_figures_or_is_refused(run_of, tmp_path):
    result = foldwalk.open_run(run_of("symbols"))
    page = foldwalk.dashboard(result.sel(symbol=["A"])).save(tmp_path / "one.html").read_text()
    assert "2 symbols · 1 symbol shown" in page
    assert "The verdict is on all symbols together" in page
    assert "<option>Portfolio" not in page
    with pytest.raises(foldwalk.InputError, match="needs every time"):
        foldwalk.dashboard(result.isel(time=slice(30)))
    with pytest.raises(foldwalk.InputError, match="every symbol of a shared account"):
        foldwalk.dashboard(foldwalk.open_run(run_of("shared")).isel(symbol=[0]))


def test_no_folder_is_named(client, tmp_path):
    folder, spectra = tmp_path / "a person", mixtures(42)
    folder.mkdir()
    spectra[:30].drop(columns="protein").to_csv(folder / "x.csv", index=False)
    spectra[:30][["protein"]].to_csv(folder / "y.csv", index=False)
    spectra[30:].to_csv(folder / "held.csv", index=False)
    files = {"data": {"y": str(folder / "y.csv")}, "validation": {"file": str(folder / "held.csv")}}
    result = foldwalk.screen(folder / "x.csv", "protein", pls=[2], backend="cpu", **files)
    result.attrs["warnings"] = json.dumps([f"{folder / 'held.csv'}: 1/3 of it is odd."])
    page = foldwalk.dashboard(result).save(tmp_path / "report.html").read_text()
    assert "held.csv: 1/3 of it is odd." in page
    assert "a person" not in page


def test_ruin_and_a_symbols_warnings_are_on_its_tab(cpu_backtest):
    bars = {"A": bars_from(np.linspace(100, 90, 50)), "B": bars_from(np.linspace(100, 900, 50))}
    result = cpu_backtest(bars, "-1")
    result.attrs["warnings"] = json.dumps(["A pick lost.", "A: 3 bars are odd."])
    _, a, b = workloads.kind_of(result).report(result).tabs
    assert [bool(tab.views["verdict"]().lines) for tab in (a, b)] == [False, True]
    assert a.views["warnings"]().lines == ["A: 3 bars are odd."]
    assert "warnings" not in b.views
    result.attrs["warnings"] = json.dumps(["The account of A and 1 more drifted."])
    (line,) = workloads.kind_of(result).report(result).tabs[2].views["warnings"]().lines
    assert line.endswith("B may be among them.")


def test_a_heat_map_with_no_menu_of_metrics_names_its_own(run_of):
    result = foldwalk.open_run(run_of("kept"))
    view = workloads.kind_of(result).report(result).tabs[0].views["heatmap"]()
    assert [chart.title for chart in view.charts] == ["Sharpe, train", "Sharpe, test"]


def test_a_large_grid_is_thinned_to_real_candidates_around_the_picks(run_of):
    result = foldwalk.open_run(run_of("rule")).load()
    lattice = Run(result, 1e-4).lattice
    assert lattice.places.shape[1] < result.sizes["candidate"]
    for layer, (window, pick) in enumerate(zip(lattice.windows, lattice.picks, strict=True)):
        (point,) = np.flatnonzero((pick == lattice.places.T).all(axis=1))
        expected = result.sharpe[result.selected[window], window]
        assert lattice.values[0, :, layer, point] == pytest.approx(expected.values)


def test_twenty_symbols_keep_their_bars_and_all_their_picks(cpu_backtest, tmp_path):
    bars = {f"S{seed}": random_bars(8000, seed) for seed in range(20)}
    splits = {"kind": "rolling", "train": 250, "test": 250}
    result = cpu_backtest(bars, "close > sma(close, n)", grid={"n": [50, 200]}, splits=splits)
    views = workloads.kind_of(result).report(result).tabs[1].views
    assert len(views["equity"]().charts[0].plot.renderers[-1].data_source.data["x"]) == 7750
    assert len(views["picks"]().tables[0].rows) == 31
    assert len(views["train_against_test"]().controls.menus[0].options) == 31 + 1


@pytest.mark.parametrize("name", ["rule", "symbols", "cpcv", "kept", "shared", "agent", "screen"])
def test_a_partial_run_has_views(name, client, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("foldwalk.engine.store.run_folder.RunFolder.finish", interrupt)
    with pytest.raises(KeyboardInterrupt):
        STUDIES[name](out=tmp_path / "run", backend="cpu", progress=False)
    partial = foldwalk.watch(tmp_path / "run", timeout=0)
    assert partial.state == "partial"
    text = foldwalk.dashboard(partial).save(tmp_path / "report.html").read_text()
    assert "This run is not finished" in text
    assert text.count("<section") > 2 or name == "kept"


def test_watch_waits_for_a_run_to_begin_and_to_end(client, tmp_path):
    assert foldwalk.watch(tmp_path / "run", timeout=0) is None
    with ThreadPoolExecutor() as pool:
        watching = pool.submit(foldwalk.watch, tmp_path / "run", every=0.05, timeout=120)
        expected = rule(out=tmp_path / "run", backend="cpu", progress=False)
        assert watching.result().identical(expected)
