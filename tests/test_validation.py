"""Core consistency, matching, halves, rank selection, cross-validation, outliers, the jackknife."""

import json
import pickle
import threading
import warnings

import numpy as np
import pytest
import xarray as xr
from scipy.io import loadmat
from support import draw, host, outer_sum, planted, with_noise

import tensorcore as tc
from tensorcore.diagnostics import (
    core_consistency,
    cross_validate,
    jackknife,
    match,
    outliers,
    select_rank,
    split_half,
)
from tensorcore.errors import quietly, warn


def with_holes(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def labelled(X):
    names = [f"s{n}" for n in range(X.shape[1])]
    return xr.DataArray(X, dims=("emission", "sample", "excitation"), coords={"sample": names})


def ragged(rank=2, count=12, noise=0.02):
    rng = np.random.default_rng(0)
    mixing, loadings = np.eye(rank) + 0.2, draw(rng, (9, rank))
    profiles = [np.linalg.qr(draw(rng, (14 + k % 4, rank)))[0] @ mixing for k in range(count)]
    scores = rng.uniform(0.5, 2, (count, rank))
    return [with_noise(rng, s, noise) for s in tc.Parafac2(scores, profiles, loadings).full()]


def as_json(result):
    return json.loads(json.dumps(result.to_dict(), allow_nan=False))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(7, 6, 5), (5, 4, 4, 3)])
def test_core_consistency_is_that_of_the_weighted_least_squares_core(shape, dtype):
    X, factors = planted(shape, 3, noise=0.5, dtype=dtype)
    X, weights = with_holes(X, 0.2), np.random.default_rng(1).uniform(0.2, 2, shape)
    norms = [np.linalg.norm(factor, axis=0) for factor in factors]
    units, sizes = [f / n for f, n in zip(factors, norms, strict=True)], np.prod(norms, axis=0)
    seen = ~np.isnan(X).ravel()
    design = (tc.kron([units[0] * sizes, *units[1:]]) * np.sqrt(weights).reshape(-1, 1))[seen]
    core = np.linalg.lstsq(design, (X * np.sqrt(weights)).ravel()[seen])[0]
    identity = outer_sum([np.eye(3)] * len(shape)).ravel()
    expected = 100 * (1 - np.linalg.norm(core - identity) ** 2 / 3)
    for model in (tc.CP(sizes, units), (None, factors)):
        assert core_consistency(model, X, entry_weights=weights) == pytest.approx(expected)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_match_undoes_order_scale_and_signs(dtype):
    rng = np.random.default_rng(0)
    factors = planted((6, 5, 4), 4, dtype=dtype)[1]
    a = tc.CP(None, factors)
    b = tc.CP(None, [f[:, [2, 0, 3]] * draw(rng, 3, dtype) for f in factors])
    found = match(a, b)
    assert found.score == pytest.approx(1)
    assert found.permutation.tolist() == [1, -1, 0, 2]
    assert match(b, a).permutation.tolist() == [2, 0, 3]
    ratios = b.factors[1][:, 1] * found.signs[0, 1] / factors[1][:, 0]
    np.testing.assert_allclose(ratios, np.abs(ratios))
    assert as_json(found)["permutation"] == [1, -1, 0, 2]


def test_match_takes_bare_factors():
    factors = [np.eye(3)[:, :2] + mode for mode in range(3)]
    assert match(factors, [f[:, ::-1] for f in factors]).permutation.tolist() == [1, 0]


def test_match_scores_by_products_of_cosines():
    a = tc.CP([2.0], [[[1.0], [0]], [[1.0], [0]], [[1.0]]])
    b = tc.CP([1.0], [[[0.6], [0.8]], [[-0.8], [0.6]], [[1.0]]])
    assert match(a, b).score == pytest.approx(0.48)
    assert match(a, b, skip_mode=0).score == pytest.approx(0.8)
    assert match(a, b, weights=True).score == pytest.approx(0.24)


def test_halves_agree_only_on_the_planted_rank():
    X = with_holes(planted((15, 12, 10), 3, noise=0.05)[0], 0.1)
    found = split_half(X, 3)
    assert found.agree
    assert found.score > 0.99
    assert not split_half(X, 4, starts=2, tol=1e-4).agree
    assert len({split.samples[0].tobytes() for split in found.splits}) == 3
    assert as_json(found)["agree"] is True


def test_a_half_is_fitted_to_its_own_samples_and_weights_alone():
    X = planted((9, 11, 8), 2, noise=0.2)[0]
    weights = np.random.default_rng(0).uniform(0.1, 1, (11, 8))
    [split] = split_half(labelled(X), 2, mode="sample", splits=1, entry_weights=weights).splits
    for samples, model in zip(split.samples, split.models, strict=True):
        alone = tc.cpd(X[:, samples], 2, entry_weights=weights[samples])
        np.testing.assert_allclose(model.full(), alone.full(), atol=1e-3)
        assert model.labels["sample"].tolist() == [f"s{n}" for n in samples]


def test_groups_stay_in_one_half():
    groups = np.array(list("aabbbccdddde"))
    for split in split_half(planted((12, 6, 5), 2)[0], 2, groups=groups).splits:
        first, second = (set(groups[samples]) for samples in split.samples)
        assert not first & second
        assert sorted(np.concatenate(split.samples)) == list(range(12))


@pytest.mark.parametrize(
    ("X", "rank"),
    [
        (planted((12, 10, 9), 3)[0], 3),
        (planted((12, 10, 9), 2, dtype="float32")[0], 2),
        (planted((12, 10, 9), 2, noise=0.2, dtype="complex128")[0], 2),
        (planted((12, 10, 9), 2, noise=0.1)[0] * 1e-170, 2),
        (planted((3, 14, 12), 3, noise=0.05, weights=np.array([1, 0.5, 0.1]))[0], 3),
        (with_holes(planted((12, 10, 9), 3, noise=0.2)[0], 0.3), 3),
    ],
    ids=["exact", "single", "complex", "tiny", "few samples", "holes"],
)
def test_select_rank_finds_the_planted_rank(X, rank):
    found = select_rank(X, rank + 1)
    assert (found.rank, found.supported, found.model.rank) == (rank, True, rank)
    assert found.table[rank - 1].agreeing_starts >= 3
    assert as_json(found)["table"][rank - 1]["core_consistency"] > 90
    assert f"Rank {rank + 1} is not supported" in repr(found)


def test_select_rank_admits_that_nothing_fits_or_that_more_might():
    assert not select_rank(draw(np.random.default_rng(0), (12, 10, 9)), 2).supported
    assert not select_rank(np.zeros((4, 4, 4)), 2).supported
    found = select_rank(planted((12, 10, 9), 3, weights=np.array([1, 1, 0.1]))[0], [2])
    assert "Rank 3 was not tried" in found.reason


def test_trouble_in_a_fit_is_a_finding_and_not_a_warning():
    a, b = np.eye(4)[:2]
    X = outer_sum([np.transpose(columns) for columns in ([a, a, b], [a, b, a], [b, a, a])])
    [row] = select_rank(X, [2], splits=0, max_iter=60).table
    assert row.findings == ("degenerate", "not converged")


def test_silence_is_kept_to_one_thread():
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        with quietly():
            warn("inside")
            other = threading.Thread(target=warn, args=("beside",))
            other.start()
            other.join()
        warn("after")
    assert [str(warning.message) for warning in heard] == ["beside", "after"]


def test_held_out_error_is_least_at_the_planted_rank_and_near_the_noise():
    X = with_holes(planted((14, 12, 10), 2, noise=0.2)[0], 0.1)
    results = [cross_validate(X, rank, starts=2) for rank in (1, 2, 3)]
    assert np.argmin(results) == 1
    assert results[1].training_error < 0.196 < results[1].error < 0.21
    assert pickle.loads(pickle.dumps(results[1])).to_dict() == as_json(results[1])


def test_held_out_entries_do_not_leak_into_the_fits():
    noise = draw(np.random.default_rng(0), (8, 7, 6))
    assert cross_validate(noise, 1, folds=3, starts=1) > 1


def test_outliers_are_named_by_label_with_their_cause():
    rng = np.random.default_rng(0)
    factors = planted((10, 30, 9), 2)[1]
    factors[1][4] *= 25
    X = outer_sum(factors) + 0.05 * draw(rng, (10, 30, 9))
    X[:, 17] += 0.2 * draw(rng, (10, 9))
    data = labelled(with_holes(X, 0.1))
    model = tc.cpd(data, 2)
    found = outliers(model, data.transpose("sample", ...), mode="sample")
    assert as_json(found)["flagged"] == ["s4", "s17"]
    assert found.robust_leverage[17] < found.leverage_limit < found.robust_leverage[4]
    assert found.residual_limit < found.robust_residuals[17]
    scores = model.factors[1]
    np.testing.assert_allclose(found.leverage, np.diag(scores @ np.linalg.pinv(scores)))
    np.testing.assert_allclose(found.residuals, np.nansum((data - model.full()) ** 2, axis=(0, 2)))


@pytest.mark.parametrize("fit", [tc.cpd, tc.tucker])
def test_outliers_that_capture_a_component_together_are_found(fit):
    X = planted((30, 10, 9), 2, noise=0.05, weights=np.array([1, 0.3]))[0]
    assert outliers(fit(X, 2), X).flagged == []
    interferent = planted((1, 10, 9), 1, seed=5)[0]
    X[:6] += 3 * interferent / interferent.std()
    found = outliers(fit(X, 2), X)
    assert found.flagged == list(range(6))
    assert found.leverage[:6].max() < 0.3


def test_outliers_that_each_capture_a_component_are_found():
    rng = np.random.default_rng(4)
    X = planted((60, 15, 12), 3, noise=0.05)[0]
    X[:10] += 5 * X.std() * draw(rng, (10, 15, 1)) * draw(rng, (10, 1, 12))
    assert outliers(tc.cpd(X, 3, starts=1), X).flagged == list(range(10))


def test_exact_data_have_no_outliers_and_an_empty_sample_is_none():
    X = planted((20, 6, 5), 2)[0]
    model = tc.cpd(X, 2)
    X[3] = np.nan
    with pytest.warns(UserWarning, match="slice 3 has no observed entry"):
        assert outliers(model, X).flagged == []


def test_jackknife_errors_are_the_spread_over_repeated_experiments():
    clean = planted((40, 8, 7), 2, weights=np.array([2, 1]))[0]
    rng = np.random.default_rng(1)
    repeats = np.stack([with_noise(rng, clean, 0.1) for _ in range(60)])
    models = tc.cpd_batch(repeats, 2)
    found = jackknife(models[0], repeats[0])
    signs = np.sign(np.sum(models.factors[1] * models[0].factors[1], axis=1, keepdims=True))
    spread = (models.factors[1] * signs).std(axis=0)
    ratios = np.linalg.norm(found.standard_errors[1], axis=0) / np.linalg.norm(spread, axis=0)
    np.testing.assert_allclose(ratios, 1, atol=0.25)
    assert list(as_json(found)["standard_errors"]) == ["1", "2"]
    assert sorted(np.concatenate(jackknife(models[0], clean, segments=3).left_out)) == [*range(40)]


def test_parafac2_is_validated_on_ragged_slices():
    slices = ragged()
    slices[0][2, 3] = np.nan
    found = select_rank(slices, 3, model="parafac2", splits=1, starts=2, max_iter=200)
    assert found.rank == 2
    assert core_consistency(found.model, slices) > 99
    assert found.halves[2].agree
    assert cross_validate(slices, 2, model=tc.parafac2, starts=1, tol=1e-4) < 0.05
    assert 0 < jackknife(found.model, slices, segments=3).standard_errors[2].max() < 0.02
    slices[5] = with_noise(np.random.default_rng(1), slices[5], 0.3)
    assert outliers(tc.parafac2(slices, 2, starts=1), slices, starts=1).flagged == [5]


def test_tucker_is_validated_by_its_spans_and_predictions():
    rng = np.random.default_rng(0)
    model = tc.Tucker(draw(rng, (3, 2, 2)), [draw(rng, s) for s in ((14, 3), (9, 2), (8, 2))])
    X = with_noise(rng, model.full(), 0.05)
    assert match(model, tc.tucker(X, (3, 2, 2))).score > 0.99
    assert split_half(X, (3, 2, 2), model="tucker").agree
    assert not split_half(X, (3, 4, 2), model="tucker").agree
    assert cross_validate(X, (3, 2, 2), model="tucker") < 0.06
    for undefined in (core_consistency, jackknife):
        with pytest.raises(TypeError, match="Tucker"):
            undefined(model, X)


def test_models_come_back_in_the_library_of_the_data(place):
    X = planted((8, 6, 5), 2, noise=0.05)[0]
    data = place.put(X)
    found = select_rank(data, [2], backend="numpy", device="cpu")
    assert place.holds(found.model.weights)
    assert place.holds(found.halves[2].splits[0].models[0].factors[0])
    expected = core_consistency(tc.CP(*host(tuple(found.model))), X)
    assert core_consistency(found.model, data) == pytest.approx(expected)
    assert outliers(found.model, data, backend="numpy", device="cpu").flagged == []


def test_data_in_coordinates_count_as_their_dense_array():
    X = with_holes(planted((8, 6, 5), 2, noise=0.3)[0], 0.3)
    model, seen = tc.cpd(X, 2), ~np.isnan(X)
    for kind, dense in ((tc.IncompleteTensor, X), (tc.SparseTensor, np.nan_to_num(X))):
        data = kind(np.argwhere(seen), X[seen], X.shape)
        assert core_consistency(model, data) == pytest.approx(core_consistency(model, dense))
    with pytest.raises(ValueError, match="too large"):
        split_half(tc.SparseTensor([[0, 0, 0]], [1.0], (10**4,) * 3), 1)


X = planted((6, 5, 4), 2)[0]
MODEL = tc.CP(None, planted((6, 5, 4), 2)[1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: core_consistency(X, MODEL), TypeError, "model must be a CP"),
        (lambda: core_consistency(MODEL, X[1:]), ValueError, "must be the model's"),
        (lambda: core_consistency(MODEL, X * np.inf), ValueError, "infinity"),
        (lambda: match(MODEL, tc.cpd(X[1:], 2)), ValueError, "skip_mode"),
        (lambda: split_half(X[:1], 1), ValueError, "at least 2 samples"),
        (lambda: split_half(X, 2, groups=[0, 1]), ValueError, "one label for each of the 6"),
        (lambda: split_half(X, 2, init=MODEL), TypeError, "not independent"),
        (lambda: split_half(X, 2, model="pca"), ValueError, "model must be one of"),
        (lambda: split_half(X, 2, checkpoint="fit"), TypeError, "checkpoint is not an option"),
        (lambda: select_rank(X, []), ValueError, "ranks is empty"),
        (lambda: select_rank(X, [0, 1]), ValueError, "at least 1"),
        (lambda: select_rank(X, 2, model="tucker"), ValueError, "cross_validate"),
        (lambda: cross_validate(X, 2, folds=1), ValueError, "folds must be at least 2"),
        (lambda: outliers(MODEL, X, significance=1), ValueError, "between 0 and 1"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_amino_acids_have_three_components(shared_data):
    X = loadmat(shared_data / "amino" / "claus.mat")["X"]
    assert select_rank(X, range(2, 5), constraints="nonnegative").rank == 3


def test_dorrit_has_four_components_once_its_outliers_are_out(shared_data):
    path = shared_data / "dorrit" / "dorrit.mat"
    eem = loadmat(path, squeeze_me=True, struct_as_record=False)["EEM"]
    X = xr.DataArray(eem.data, [np.arange(1, 28), *eem.axisscale[1:, 0]], ("sample", "em", "ex"))
    X = X.assign_coords(em=X.em * 1.0, ex=X.ex * 1.0).sel(em=slice(251, 481), ex=slice(230, 315))
    X = X.where((X.em >= X.ex + 20) & (abs(X.em - 2 * X.ex) >= 20))
    assert outliers(tc.cpd(X, 4, constraints="nonnegative"), X).flagged == [2, 3, 5]
    found = select_rank(X.drop_sel(sample=[2, 3, 5, 10]), [3, 4, 5], constraints="nonnegative")
    assert found.rank == 4
    assert found.halves[4].agree
    assert found.table[1].core_consistency > 90
    assert found.table[2].core_consistency < 50
