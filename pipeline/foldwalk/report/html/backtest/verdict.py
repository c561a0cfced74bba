"""The verdict, and the out-of-sample figures beside buy-and-hold's."""

from __future__ import annotations

from foldwalk.report import formats, wording
from foldwalk.report.html.backtest.run import HEADLINE_METRICS, Run
from foldwalk.report.html.view import Fact, HtmlTable, Tone, View

_MOST_SYMBOLS = 1000


def _facts(run: Run) -> list[Fact]:
    if len(run.parts) == 1 and run.tried > 1:
        return []
    own, held = run.headline("out_of_sample", "account")
    return [
        Fact(
            wording.title(name),
            formats.score(name, a),
            "closed" if name == "trades" else f"buy-and-hold {formats.score(name, b)}",
        )
        for name, a, b in zip(HEADLINE_METRICS, own, held, strict=True)
    ]


def _caption(run: Run) -> str:
    if not _facts(run):
        return "Nothing is picked without a training part, so no account is followed."
    if "in_sample" in run.data and (seen := int(run.data["in_sample"].sum())):
        return f"The model was trained on {seen:,} of these bars: the figures are partly in sample."
    paths = run.data.sizes.get("path", 0)
    mean = f", as the mean of {formats.count(paths, 'path')}" if paths else ""
    if len(run.parts) == 1:
        return "The figures are of one account, after costs, with no bars kept apart."
    return f"The figures are out of sample and after costs{mean}."


def of_run(run: Run) -> View:
    tone: Tone = "plain"
    headline, lines = "No verdict was asked for.", list[str]()
    if "holds_up" in run.data:
        from foldwalk.trading.verdict import words

        headline, *lines = words(run.data)
        tone = "good" if run.data["holds_up"].item() else "bad"
    headline, stop, lead = headline.partition(". ")
    return View(headline + stop.strip(), _caption(run), tone, lines, _facts(run), lead=lead)


def of_symbol(run: Run) -> View:
    caption = f"{_caption(run)} The verdict is on all symbols together."
    ruined = run.data["out_of_sample"].sel(account="picks", metric="ruined").any()
    lines = ["This account was ruined: it lost everything, and stays at 0."] * bool(ruined)
    name = str(run.data["symbol"].item())
    return View(name, caption, "bad" if ruined else "plain", lines, _facts(run))


def symbols(run: Run) -> View:
    scores = run.headline("symbol_scores", "symbol", "account")
    rows = [
        [
            str(symbol),
            *map(formats.score, HEADLINE_METRICS, own),
            formats.score(HEADLINE_METRICS[0], held[0]),
        ]
        for symbol, (own, held) in zip(run.data["symbol"].values, scores, strict=True)
    ]
    headers = ["Symbol", *map(wording.title, HEADLINE_METRICS), "Buy-and-hold"]
    note = f"The first {_MOST_SYMBOLS:,} of {len(rows):,}." * (len(rows) > _MOST_SYMBOLS)
    table = HtmlTable(headers, rows[:_MOST_SYMBOLS], note=note)
    return View("Symbols", "Each symbol's own account, out of sample.", tables=[table])
