"""A study file through `run`, `show` and `predict`, and the demo."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import foldwalk
from foldwalk import InputError
from foldwalk.commands import demo, runs
from foldwalk.commands.predict import predict
from tests.support.pipelines import mixtures

STUDY = """
[data]
spectra = "spectra.csv"
targets = ["fat"]
[splits]
kind = "kfold"
folds = 4
[screen]
chains = ["snv", "snv | savgol(11, 2, 1)"]
pls = { from = 1, to = 8 }
"""
X, Y = mixtures(60, 41)


def command(*arguments):
    line = [sys.executable, "-m", "foldwalk", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("screen")
    X.assign(fat=Y).to_csv(folder / "spectra.csv", index=False)
    (folder / "study.toml").write_text(STUDY)
    ran = command("run", folder / "study.toml", "--out", folder / "run", "--backend", "cpu")
    assert ran.returncode == 0, ran.stderr
    assert "optimistic" in ran.stdout and "within one standard error" in ran.stdout
    return folder


def test_the_summary_ranks_candidates(folder, capsys):
    runs.show(folder / "run", as_json=True)
    leaders = json.loads(capsys.readouterr().out)["targets"][0]["leaders"]
    result = foldwalk.open_run(folder / "run").sel(target="fat")
    order = np.argsort(result.rmse.values)[:10]
    for name in ("chain", "param", "rmse", "r2", "rpd", "bias"):
        assert [leader[name] for leader in leaders] == list(result[name].values[order])


def test_predict_keeps_labels_as_text_and_flags_what_it_cannot_trust(folder, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    new = X[:4].copy()
    new.iloc[1, 20] += 1
    new.iloc[2] = 0.5
    new.insert(0, "name", ["=1+1", "Zoë", "c", "d"])
    new.to_csv(folder / "new.csv", index=False)
    ran = command("predict", folder / "run", folder / "new.csv")
    assert ran.returncode == 0 and "snv: row 2 (counting from 0) is flat" in ran.stderr
    found = pd.read_csv(io.StringIO(ran.stdout))
    assert list(found) == ["row", "name", "fat", "fat_t2", "fat_q", "fat_outlier"]
    assert found.name[0] == "'=1+1" and list(found.fat_outlier) == [False, True, True, False]
    estimator = foldwalk.best_estimator(foldwalk.open_run(folder / "run"))
    assert_allclose(found.fat, estimator.predict(new))
    predict(folder / "run", folder / "new.csv", folder / "out.csv")
    assert (folder / "out.csv").read_text() == ran.stdout


def test_predict_refuses_another_axis_and_keeps_its_input(folder):
    X.rename(columns=lambda at: at + 1.5).to_csv(folder / "moved.csv", index=False)
    with pytest.raises(
        InputError, match=r"moved\.csv: .* 41 points from 1001\.5 to 1081\.5, where"
    ):
        predict(folder / "run", folder / "moved.csv", None)
    with pytest.raises(InputError, match="is the data itself"):
        predict(folder / "run", folder / "spectra.csv", folder / "spectra.csv")


def test_a_given_axis_serves_new_bare_spectra_but_hides_no_other(cpu_screen, tmp_path):
    result = cpu_screen(X.values, Y, data={"axis": X.columns}, pls=[2], out=tmp_path / "run")
    np.save(tmp_path / "new.npy", X.values)
    predict(tmp_path / "run", tmp_path / "new.npy", tmp_path / "out.csv")
    assert_allclose(pd.read_csv(tmp_path / "out.csv").y, foldwalk.best_estimator(result).predict(X))
    X.rename(columns=lambda at: at + 9).to_csv(tmp_path / "moved.csv", index=False)
    with pytest.raises(InputError, match="another axis"):
        predict(tmp_path / "run", tmp_path / "moved.csv", None)


def test_predict_averages_scans_as_the_study_did_and_keeps_serial_numbers(cpu_screen, tmp_path):
    frame = X.assign(fat=Y, cup=np.arange(60) // 2, scan=np.arange(60) + 701)
    result = cpu_screen(frame, "fat", data={"average": "cup"}, chains="snv", out=tmp_path / "run")
    frame[:6].to_csv(tmp_path / "new.csv", index=False)
    predict(tmp_path / "run", tmp_path / "new.csv", tmp_path / "out.csv")
    found = pd.read_csv(tmp_path / "out.csv", dtype={"scan": str})
    assert (list(found.cup), list(found.scan)) == ([0, 1, 2], ["701", "703", "705"])
    estimator = foldwalk.best_estimator(result)
    assert_allclose(found.fat, estimator.predict((X.values[:6:2] + X.values[1:6:2]) / 2))
    assert_allclose(estimator.predict(tmp_path / "new.csv"), estimator.predict(X[:6]))


def test_the_demo_says_it_is_simulated_and_nears_its_known_error(client, tmp_path):
    study = demo.write("screen", tmp_path)
    result = foldwalk.run(study, backend="cpu", progress=False)
    assert "simulated" in study.name and "simulated, not measured" in study.read_text()
    assert 0.07 < result.validation_rmsep < 0.25 and result.attrs["warnings"] == "[]"
