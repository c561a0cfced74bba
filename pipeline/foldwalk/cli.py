"""The command line. It imports the rest only when a command runs, so that `--help` is instant."""

from __future__ import annotations

import gc
import io
import sys
import warnings
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

import foldwalk
from foldwalk.errors import FoldwalkWarning, InputError, RunError

app = typer.Typer(
    help="Find which of very many candidates holds up on data it has not seen.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Study = Annotated[Path, typer.Argument(metavar="STUDY.toml", help="A study file.")]
Out = Annotated[
    Path | None, typer.Option(metavar="RUN", help="The run folder. Default: a new one under runs/.")
]
Backend = Annotated[
    str | None, typer.Option(metavar="auto|cpu|gpu", help="Default: FOLDWALK_BACKEND, else auto.")
]
Workers = Annotated[
    int | None, typer.Option(metavar="N", help="Local workers. Default: one a GPU, or one a core.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use the Dask scheduler at this address.")
]
SchedulerFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Use the Dask scheduler that wrote this file.")
]
Tls = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="The scheduler's TLS credentials.")
]
Wait = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="How long to wait for a worker. Default: 60."),
]
File = Annotated[Path, typer.Argument(metavar="FILE", help="A data file.")]
DataSettings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A key of [data].")
]
OwnStudy = Annotated[
    Path | None,
    typer.Option(metavar="STUDY.toml", help="The run's study, if it names code of your own."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"foldwalk {foldwalk.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print it.")
    ] = False,
) -> None:
    pass


def _command(module: str) -> Any:
    return import_module(f"foldwalk.commands.{module}")


@app.command()
def run(
    study: Study,
    out: Out = None,
    backend: Backend = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    scheduler_file: SchedulerFile = None,
    tls: Tls = None,
    wait: Wait = None,
) -> None:
    """Run a study, or resume it if RUN holds part of the same one."""
    cluster = {"scheduler": scheduler, "scheduler_file": scheduler_file, "tls": tls, "wait": wait}
    _command("runs").run(study, out, backend=backend, workers=workers, **cluster)


@app.command()
def evaluate(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="A run, a model it saved, or a .pt2 file you trust."),
    ],
    study: Study,
    out: Out = None,
    backend: Backend = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    scheduler_file: SchedulerFile = None,
    tls: Tls = None,
    wait: Wait = None,
) -> None:
    """Backtest a saved model, with no training."""
    cluster = {"scheduler": scheduler, "scheduler_file": scheduler_file, "tls": tls, "wait": wait}
    _command("runs").run(study, out, trained=model, backend=backend, workers=workers, **cluster)


@app.command()
def show(folder: Run, as_json: Json = False) -> None:
    """Print a run's summary."""
    _command("runs").show(folder, as_json)


@app.command()
def report(
    folder: Run,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: RUN/report.html.")
    ] = None,
) -> None:
    """Write a run's report, as one HTML file that works offline."""
    _command("runs").report(folder, out)


@app.command()
def predict(
    folder: Run,
    file: File,
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="Default: print it.")] = None,
    interval: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="For a screen: add intervals that cover, say, 0.9."),
    ] = None,
    standards: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For a screen: correct bias and slope by these spectra."),
    ] = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="For a backtest: pick anew, on the latest bars.")
    ] = False,
    study: OwnStudy = None,
    backend: Backend = None,
    workers: Workers = None,
) -> None:
    """Apply a run's chosen model or rule to new data."""
    options = {"interval": interval, "standards": standards, "backend": backend, "workers": workers}
    _command("predict").predict(folder, file, out, study, refit=refit, **options)


@app.command()
def update(
    folder: Run,
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="All bars, old and new. Default: the run's file."),
    ] = None,
    study: OwnStudy = None,
    backend: Backend = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    scheduler_file: SchedulerFile = None,
    tls: Tls = None,
    wait: Wait = None,
) -> None:
    """Extend a backtest to new bars, reusing its finished windows."""
    cluster = {"scheduler": scheduler, "scheduler_file": scheduler_file, "tls": tls, "wait": wait}
    _command("runs").update(folder, file, study, backend=backend, workers=workers, **cluster)


@app.command()
def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN RUN...", help="Run folders.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page.")] = None,
) -> None:
    """Set backtests side by side, and test their Sharpe ratios against the first one's."""
    _command("runs").compare(folders, out)


@app.command()
def export(
    folder: Run, file: Annotated[Path, typer.Argument(metavar="FILE", help="A .json or .csv file.")]
) -> None:
    """Write a screen's winner to one file: .json for predict, or .csv for a vector."""
    foldwalk.export(folder, file)


@app.command()
def trades(
    folder: Run,
    candidate: Annotated[
        int | None, typer.Option(metavar="N", help="Follow this candidate, not the picks.")
    ] = None,
    bars: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For a candidate: the bars, if they moved.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .csv or .parquet file. Default: print.")
    ] = None,
    fills: Annotated[bool, typer.Option("--fills", help="List each fill, not each trade.")] = False,
    study: OwnStudy = None,
) -> None:
    """List the trades of a backtest's out-of-sample account."""
    _command("trades").trades(folder, candidate, bars, out, fills, study)


@app.command()
def inspect(file: File, as_json: Json = False, settings: DataSettings = None) -> None:
    """Show how a data file is read, and every guess that was made."""
    _command("files").inspect(file, as_json, settings or [])


@app.command()
def init(
    file: File,
    out: Annotated[
        Path | None, typer.Option(metavar="STUDY.toml", help="Default: named after FILE.")
    ] = None,
    settings: DataSettings = None,
    model: Annotated[
        bool, typer.Option("--model", help="Train a forecaster, in place of a rule.")
    ] = False,
) -> None:
    """Write a commented study for a data file."""
    _command("files").init(file, out, settings or [], model)


@app.command()
def demo(
    kind: Annotated[str, typer.Argument(metavar="[backtest|portfolio|screen]")] = "backtest",
    out: Out = None,
    backend: Backend = None,
    workers: Workers = None,
) -> None:
    """Run a worked study."""
    _command("runs").demo(kind, out, backend=backend, workers=workers)


@app.command()
def doctor(
    scheduler: Scheduler = None,
    scheduler_file: SchedulerFile = None,
    tls: Tls = None,
    wait: Wait = None,
) -> None:
    """Say what is installed, here or on each worker, and what to do about it."""
    _command("doctor").doctor(
        scheduler=scheduler, scheduler_file=scheduler_file, tls=tls, wait=wait
    )


def _tell(prefix: str, message: object) -> None:
    from foldwalk.display import printable

    print(printable(f"{prefix}: {message}"), file=sys.stderr)


def main() -> None:
    """Exit with 0 when done, 2 for bad input, and 1 for anything else."""
    usual = warnings.showwarning

    def show_warning(message: Any, category: type[Warning], *rest: Any, **named: Any) -> None:
        if issubclass(category, FoldwalkWarning):
            _tell("Warning", message)
        else:
            usual(message, category, *rest, **named)

    warnings.showwarning = show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):  # as in files, so no locale loses a sample's name
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    # Imports make a million objects that all live on. Searching them for garbage, again and
    # again and then at the exit, took a fifth of a short run.
    gc.set_threshold(100_000)
    try:
        app()
    except (InputError, RunError) as error:
        _tell("Error", error)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()
