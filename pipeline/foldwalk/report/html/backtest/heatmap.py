"""A metric over any two parameters, on the part that picks beside the test part."""

from __future__ import annotations

from typing import Any

from bokeh import models as bk
from bokeh.palettes import interp_palette

from foldwalk.report import formats, wording
from foldwalk.report.html.backtest.lattice import Lattice
from foldwalk.report.html.backtest.run import Run
from foldwalk.report.html.chart import Axis, Chart, label_places, source_of, text_style
from foldwalk.report.html.controls import Controls, menu, script
from foldwalk.report.html.view import View

_COLOURS = ("#9c2a22", "#e0806f", "#ffffff", "#6f9bea", "#173f9e")
_PICK = "#ffd54a"


def _chart(title: str, mapper: Any, marks: Any) -> tuple[Chart, Any]:
    x, y = (Axis(" ", "whole", range=bk.Range1d(-0.5, 0.5)) for _ in "xy")
    chart = Chart(x, y, title, 380)
    chart.grid.visible = False
    chart.plot.update(background_fill_color="#808a9a", background_fill_alpha=0.18)
    colour = {"field": "value", "transform": mapper}
    source = chart.draw(
        bk.Rect(x="x", y="y", width=1, height=1, fill_color=colour, line_color=None, dilate=True),
        {name: [] for name in ("x", "y", "value", "place", "text")},
        {"cell": "@place", "value": "@text"},
        limit=1,
    )
    ring = {"size": 11, "fill_color": _PICK, "line_color": "black", "line_width": 1.5}
    chart.draw(bk.Scatter(x="x", y="y", **ring), marks)
    return chart, source


def _colour_bar(mapper: Any, shares: list[bool], metric: Any) -> Any:
    code = """const style = shares[metric.value] ? 'percent' : 'decimal'
    const notation = Math.abs(tick) < 1e12 ? 'compact' : 'scientific'
    return tick.toLocaleString('en', {style, notation, maximumSignificantDigits: 4})"""
    return bk.ColorBar(
        color_mapper=mapper,
        formatter=bk.CustomJSTickFormatter(args={"shares": shares, "metric": metric}, code=code),
        ticker=bk.BasicTicker(desired_num_ticks=4),
        height=8,
        padding=2,
        margin=0,
        major_tick_line_color=None,
        background_fill_color=None,
        **text_style("major_label"),
    )


def _first_layer(run: Run, lattice: Lattice) -> int:
    """The last whole window. Over many, training and test parts overlap and so look alike."""
    count = len(lattice.windows)
    if len(run.parts) == 1 or count <= 1:
        return count
    if "equity" not in run.data or "test_stop" not in run.data.coords:
        return 0
    bars = (run.data["test_stop"].values - run.data["test_start"].values)[lattice.windows]
    return count - 1 if bars[-1] >= 0.9 * bars[-2] else count - 2


def _caption(run: Run, lattice: Lattice) -> str:
    shown, windows = lattice.places.shape[1], len(lattice.windows)
    names = [name for name in run.parameters if name != "strategy"]
    others = f", and over whichever of {', '.join(names)} is on neither axis"
    notes = {
        "A real edge shows as a broad region that is good on both sides.": len(run.parts) > 1,
        "Each chart has its own scale.": len(run.parts) > 1,
        "White is zero, and grey is no score.": True,
        f"All {run.tried:,} candidates count: a cell is the mean over the windows"
        f"{others * (len(names) > 2)}. One that spans several values is named by the "
        "first.": lattice.averaged,
        "In a mean over windows the two sides share bars, and so look more alike than they are.": (
            len(run.parts) > 1 and len(run.selected) > 1
        ),
        f"For size, it has {shown:,} of the {run.tried:,} candidates: evenly spaced values of "
        "each parameter, and those of the picks.": not lattice.averaged and shown < run.tried,
        "Scores are the mean over the symbols.": run.by_symbol,
        "Scores are the mean over the seeds.": run.data.sizes.get("seed", 1) > 1,
        f"The menu has {len(lattice.metrics)} of the {len(run.metrics)} metrics.": (
            not run.asked and not lattice.averaged and len(lattice.metrics) < len(run.metrics) - 1
        ),
        f"The menu has {windows} of the {len(run.selected):,} windows.": (
            0 < windows < len(run.selected)
        ),
    }
    return " ".join(note for note, applies in notes.items() if applies)


def view(run: Run) -> View:
    lattice = run.lattice
    names, labels = [*lattice.labels, "window"], [*lattice.labels.values()]
    labels.append([str(window) for window in lattice.windows] or ["all"])
    shares = [formats.form_of(metric) == "share" for metric in lattice.metrics]
    menus = [
        menu("Across", names, 0),
        menu("Up", names, 1),
        menu("Metric", [wording.title(metric) for metric in lattice.metrics]),
        run.window_menu(_first_layer(run, lattice), ["Mean of all"], lattice.windows),
    ]
    picked = any(lattice.picks)
    # In a sample, few candidates share the pick's other values.
    held = [
        menu(name, ["", "Mean of all", *own], int(name != "strategy" and lattice.sparse))
        for name, own in lattice.labels.items()
    ]
    marks, palette = source_of({"x": [], "y": []}), list(interp_palette(_COLOURS, 256))
    mappers = [bk.LinearColorMapper(palette, low=0, high=1) for _ in run.parts]
    # A menu with one metric is not shown.
    named = f"{wording.title(lattice.metrics[0])}, " * (len(lattice.metrics) == 1)
    parts = run.parts if len(run.parts) > 1 else ["in hindsight"]
    titles = [named + part if named else wording.title(part) for part in parts]
    charts, sources = zip(*map(_chart, titles, mappers, [marks] * len(mappers)), strict=True)
    for chart, mapper in zip(charts, mappers, strict=True):
        label_places(chart.x, labels, menus[0])
        label_places(chart.y, labels, menus[1])
        chart.plot.add_layout(_colour_bar(mapper, shares, menus[2]), "below")
        chart.name("the pick" * picked, _PICK)
    start = script(
        "heatmap.js",
        [*menus, *held],
        points=bk.ColumnDataSource({str(i): own for i, own in enumerate(lattice.places)}),
        scores=source_of({"value": lattice.values.ravel()}),
        layers=lattice.values.shape[2],
        averaged=lattice.averaged,
        names=names,
        labels=labels,
        shares=shares,
        minimised=[run.minimised(metric) for metric in lattice.metrics],
        picks=lattice.picks,
        anchor=lattice.anchor,
        whose="The pick's" if picked else "The best's",
        palette=palette,
        mappers=mappers,
        marks=marks,
        sources=list(sources),
        plots=[chart.plot for chart in charts],
    )
    controls = Controls([*menus, *held], start)
    return View("Heat map", _caption(run, lattice), controls=controls, charts=charts)
