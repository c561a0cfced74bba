"""Opens a stored run. Each file is checked when it is read. docs/runs.md gives the format."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import xarray as xr

from foldwalk.engine.store.checksums import CheckedFiles, RunFiles, damage
from foldwalk.engine.store.files import BLOBS, CHECKSUMS, MANIFEST, RESULTS, blob_file
from foldwalk.engine.store.format_1 import Format1Files
from foldwalk.engine.store.zarr_group import ROOT, CheckedStore
from foldwalk.errors import InputError

FORMAT_VERSION = 2


def read_manifest(run: Path) -> dict[str, Any] | None:
    """None if it is missing or unreadable."""
    try:
        manifest = json.loads((run / MANIFEST).read_bytes())
        newer = manifest["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if newer:
        raise InputError(
            f"{run}: written in format {manifest['format_version']} by a newer foldwalk; this one "
            f"reads up to format {FORMAT_VERSION}. Upgrade foldwalk."
        )
    return dict(manifest)


def files_of(run: Path, manifest: dict[str, Any] | None) -> RunFiles:
    older = manifest is not None and manifest["format_version"] == 1
    return Format1Files(run) if older and not (run / CHECKSUMS).exists() else CheckedFiles(run)


def _open_files(run: Path) -> RunFiles:
    if not run.exists():
        raise InputError(f"{run}: no such file or folder. Check the path.")
    manifest = read_manifest(run)
    if manifest is None and not (run / CHECKSUMS).exists():
        raise InputError(f"{run}: not a run folder, as it has no readable {MANIFEST}")
    if not (run / RESULTS).exists():
        raise InputError(damage(run, RESULTS, missing=True))
    files = files_of(run.resolve(), manifest)
    if isinstance(files, CheckedFiles):
        if not files.intact:
            raise InputError(damage(run, CHECKSUMS, missing=not (run / CHECKSUMS).exists()))
        if manifest != files.manifest:
            raise InputError(damage(run, MANIFEST, missing=not (run / MANIFEST).exists()))
    return files


def open_results(path: Path) -> xr.Dataset:
    """A run's Dataset. Values are read, and checked, when they are used."""
    run = path.parent if path.name == RESULTS else path
    files = _open_files(run)
    if files.read(ROOT) is None:
        raise InputError(damage(run, ROOT, missing=True))
    try:
        results: xr.Dataset = xr.open_zarr(
            CheckedStore(files, RESULTS), chunks=None, consolidated=True, zarr_format=3
        )
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{damage(run, RESULTS)} ({error})") from None
    results.encoding["source"] = str(run.resolve() / RESULTS)
    return results


def whole_sizes(result: xr.Dataset) -> dict[str, int]:
    """The sizes of the finished Dataset that `result` is, or is a selection of."""
    if "sizes" in result.attrs:
        return dict(json.loads(result.attrs["sizes"]))
    source = Path(result.encoding.get("source", RESULTS))  # format 1 does not record them
    whole = open_results(source) if source.is_absolute() and source.exists() else result
    return {str(dim): size for dim, size in whole.sizes.items()}


def blob_names(run: Path) -> list[str]:
    """The blobs that a run stored, such as its models, including those that are now lost."""
    names = _open_files(run).names()
    return [name.removeprefix(f"{BLOBS}/") for name in names if name.startswith(f"{BLOBS}/")]


def read_blob(run: Path, name: str) -> bytes:
    """A blob's bytes. Raises `InputError` if it is missing or damaged."""
    content = _open_files(run).read(blob_file(name))
    if content is None:
        raise InputError(damage(run, blob_file(name), missing=True))
    return content


def read_file(path: Path) -> bytes:
    """Any file's bytes. One that lies among a run's blobs, and that the run wrote, is checked."""
    run = path.absolute().parent.parent
    among_blobs = path.absolute().parent.name == BLOBS and (run / CHECKSUMS).exists()
    if among_blobs and path.name in blob_names(run):
        return read_blob(run, path.name)
    return path.read_bytes()
