"""Products, factors and moments against plain NumPy and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import Ridge

from foldwalk_kernels import linalg, moments
from foldwalk_kernels.linalg import gpu as linalg_gpu
from foldwalk_kernels.operators import gpu as operators_gpu
from foldwalk_kernels.regression import gpu as regression_gpu
from foldwalk_kernels.runtime import arrays, to_host
from tests.kernels.nvrtc import compile_cubin


@pytest.mark.parametrize("major", [12, 13])
@pytest.mark.parametrize("family", [linalg_gpu, operators_gpu, regression_gpu])
def test_kernels_compile_without_spills(family, major):
    binary, log = compile_cubin(family.source(), major)
    assert binary.startswith(b"\x7fELF")
    assert log.count(" 0 bytes spill stores") == log.count("spill stores") > 0


@pytest.mark.parametrize("rows, inner, columns", [(5, 7, 3), (1, 7, 3), (5, 1, 3), (5, 7, 1)])
def test_products_read_slices_and_transposes_in_place(backend, rows, inner, columns):
    host = np.random.default_rng(0).normal(size=(4, 16, 16))
    views = [
        lambda x, r, c: x[:, 1 : r + 1, 2 : c + 2],
        lambda x, r, c: x[:, :c, :r].swapaxes(1, 2),
        lambda x, r, c: x[:1, : 2 * r : 2, : 2 * c : 2],
    ]
    device = arrays(backend).asarray(host)
    for left in views:
        for right in views:
            whole = device.copy()
            out = whole[:, 3 : 3 + rows, 4 : 4 + columns]
            linalg.product(left(device, rows, inner), right(device, inner, columns), out, -2.0, 1.0)
            expected = host.copy()
            expected[:, 3 : 3 + rows, 4 : 4 + columns] -= (
                2 * left(host, rows, inner) @ right(host, inner, columns)
            )
            assert_allclose(to_host(whole), expected, atol=1e-13)


@pytest.mark.parametrize("size", [1, 9, 17, 64, 65, 200])
@pytest.mark.parametrize("stable", [False, True])
def test_inverse_factors_and_a_matrix_without_one(backend, size, stable):
    x = np.random.default_rng(size).normal(size=(3, size, 2 * size))
    squares = x @ x.swapaxes(1, 2)
    squares[1, -1, -1] = -1
    found = to_host(
        linalg.inverse_factors(arrays(backend).asarray(squares.copy()), backend, stable)
    )
    assert np.isnan(found[1]).any()
    assert_allclose(found[::2], np.linalg.inv(np.linalg.cholesky(squares[::2])), atol=1e-12)


def test_factors_by_panels_and_long_products_in_pieces(backend, monkeypatch):
    monkeypatch.setattr(linalg_gpu, "_LEAST_WORK", 0)
    x, xp = np.random.default_rng(0).normal(size=(2, 650, 700)), arrays(backend)
    square = x @ x.swapaxes(1, 2)
    monkeypatch.setattr(linalg, "_MUCH_WORK", 0)
    for rows in (xp.asarray(x), xp.asarray(x.swapaxes(1, 2).copy()).swapaxes(1, 2)):
        assert_allclose(to_host(linalg.squared(rows)), square, atol=1e-10)
    monkeypatch.setattr(linalg, "_LARGE", 0)
    found = to_host(linalg.penalised_factors(xp.asarray(square), xp.zeros((2, 1)), backend))
    assert_allclose(found, np.linalg.inv(np.linalg.cholesky(square)), atol=1e-11)
    solved = linalg.solve(xp.asarray(found), xp.asarray(square[:, :3].copy()))
    assert_allclose(to_host(solved)[0], np.eye(650)[:3], atol=1e-10)
    rows = xp.asarray(x.reshape(-1, 7))
    assert_allclose(to_host(linalg._in_pieces(rows.T, rows))[0], to_host(rows).T @ to_host(rows))


def assert_moments(found, sets):
    for count, mean, scatter, rows in zip(*map(to_host, found), sets, strict=True):
        centred = rows - rows.mean(axis=0)
        assert count == len(rows)
        assert_allclose(mean, rows.mean(axis=0), rtol=1e-13)
        assert_allclose(scatter, centred.T @ centred, atol=1e-10)


def test_moments_and_gram_equal_plain_products_with_more_points_than_rows(backend):
    host = np.random.default_rng(0).normal(size=(20, 50 + 3)) + 1000
    xp = arrays(backend)
    data, bounds = xp.asarray(host), np.array([(0, 12), (4, 16), (8, 20), (19, 20)])
    parts = moments.of_ranges(data, bounds, backend)
    assert_moments(parts, [host[a:b] for a, b in bounds])
    rest = moments.without(moments.of_rows(data[None], backend), parts)
    assert_moments(rest, [np.delete(host, slice(a, b), axis=0) for a, b in bounds])
    odd = np.arange(20) % 2 == 1
    assert_moments(moments.of_rows(data[None], backend, xp.asarray(odd[None])), [host[odd]])
    gram = linalg.product(data[None, :, :50], linalg.transposed(data[None, :, :50]))
    assert_allclose(to_host(gram)[0], host[:, :50] @ host[:, :50].T, rtol=1e-14)


def test_rows_outside_a_range_do_not_touch_its_moments(backend):
    host, bounds = np.random.default_rng(0).normal(size=(30, 4)), np.array([(0, 20), (10, 30)])
    before = moments.of_ranges(arrays(backend).asarray(host), bounds, backend)
    host[20:] = np.nan
    after = moments.of_ranges(arrays(backend).asarray(host), bounds, backend)
    assert_array_equal(to_host(after.scatter)[0], to_host(before.scatter)[0])


def test_solvers_on_moments_equal_scikit_learn(backend):
    rng, xp = np.random.default_rng(0), arrays(backend)
    x = rng.normal(size=(300, 6)) * np.arange(1, 7) + 50
    y = x @ rng.normal(size=(6, 3)) + rng.normal(size=(300, 3))
    data, starts, alphas = xp.asarray(np.c_[x, y]), (0, 100), (0.1, 500.0)
    train = moments.of_ranges(data, np.array([(s, s + 150) for s in starts]), backend)
    test = moments.of_ranges(data, np.array([(s + 150, s + 200) for s in starts]), backend)
    for coefficients, peers in (
        (
            moments.pls(train, 3, 8, backend).coefficients,
            [PLSRegression(min(k, 6), scale=False) for k in range(1, 9)],
        ),
        (
            moments.ridge(train, 3, xp.asarray([alphas] * 2), backend),
            [Ridge(alpha, solver="svd") for alpha in alphas],
        ),
    ):
        intercepts = to_host(moments.intercepts(train, coefficients))
        squares, sums = map(to_host, moments.errors(train, test, coefficients))
        for cell in np.ndindex(squares.shape):
            start, observed = starts[cell[0]], y[:, cell[1]]
            peer = peers[cell[2]].fit(x[start : start + 150], observed[start : start + 150])
            errors = (peer.predict(x) - observed)[start + 150 : start + 200]
            assert_allclose(to_host(coefficients)[cell], peer.coef_.ravel(), atol=1e-11)
            assert_allclose(intercepts[cell], peer.predict(np.zeros((1, 6)))[0], atol=1e-9)
            assert_allclose([squares[cell], sums[cell]], [errors @ errors, errors.sum()], rtol=1e-9)
