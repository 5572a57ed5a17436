"""What holds for every fit, on seeded draws of fit × method × constraint × form × loss × dtype.

`TENSORCORE_CASES=5000 pytest tests/test_properties.py` draws more; `=2000:3000` takes a range.
"""

import os
import re
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytest
from support import Place, draw, host, outer_sum, true_error, with_noise

import tensorcore as tc
from tensorcore import constraints as c
from tensorcore.data import reduction, structured_intake
from tensorcore_backends import HOST, map_arrays, resolve_placement

CASES = range(*map(int, os.environ.get("TENSORCORE_CASES", "100").split(":")))
SHAPES = [(31, 24), (12, 10, 9), (12, 10, 9), (7, 19, 6), (6, 7, 6, 5)]
FORMS = ["dense", "missing", "weighted", "sparse", "incomplete", "cp", "tucker", "train"]
FORMS += ["streamed", "streamed missing", "streamed weighted"]
METHODS = {
    "cpd": ["auto"] * 4 + ["als", "gauss-newton", "lbfgs", "stochastic", "algebraic"],
    "tucker": [None],
    "mlsvd": ["auto", "svd", "randomized"],
}
LOSSES = {
    "squared": lambda x, m: np.abs(x - m) ** 2,
    "huber": None,  # its threshold follows from the fit
    "absolute": lambda x, m: np.abs(x - m),
    "poisson": lambda x, m: m - x + x * np.log(np.maximum(x, 1e-300) / np.maximum(m, 1e-300)),
    "gamma": lambda x, m: x / m - np.log(x / m) - 1,
    "bernoulli": lambda x, m: np.logaddexp(0, m) - x * m,
}


def cosines(factor):
    unit = factor / np.maximum(np.linalg.norm(factor, axis=0), 1e-30)
    return np.abs(np.triu(unit.conj().T @ unit, 1)).max()


def outside(basis, factor):
    return np.abs(factor - basis @ np.linalg.lstsq(basis, factor)[0]).max()


def dips(factor):
    """How far an entry lies below both an earlier and a later one."""
    before, after = np.maximum.accumulate(factor), np.maximum.accumulate(factor[::-1])[::-1]
    return (np.minimum(before, after) - factor).max()


def constraint_on(truth):
    """By name, a constraint on a factor like `truth`, and by how much a factor violates it."""
    rows, rank = truth.shape
    mask = np.eye(rows, rank, dtype=bool)
    atoms = np.hstack([truth, np.random.default_rng(0).random((rows, 1))])
    return {
        "nonnegative": ("nonnegative", lambda f: -f.min()),
        "unimodal": (["nonnegative", "unimodal"], lambda f: max(-f.min(), dips(f))),
        "monotone": ("monotone", lambda f: -np.diff(f, axis=0).min()),
        "bounded": (c.Bounded(0.25, 40), lambda f: max(0.25 - f.min(), f.max() - 40)),
        "simplex": ("simplex", lambda f: max(-f.min(), np.abs(f.sum(axis=1) - 1).max())),
        "orthogonal": ("orthogonal", cosines),
        "coherence": (c.Coherence(0.5), lambda f: cosines(f) - 0.5),
        "zeros": (c.Zeros(mask), lambda f: np.abs(f[mask]).max()),
        "fixed": (c.Fixed(truth), lambda f: np.abs(f - truth).max()),
        "basis": (c.Basis(atoms), partial(outside, atoms)),
        "spline": (c.BSpline(4), partial(outside, c.BSpline(4).matrix(rows))),
        "dictionary": (
            c.Dictionary(atoms),
            lambda f: max(min(outside(atom[:, None], own) for atom in atoms.T) for own in f.T),
        ),
        "exponential": ("exponential", lambda f: np.abs(f[1:-1] ** 2 - f[2:] * f[:-2]).max()),
        "smooth": (c.Smooth(0.01), lambda f: 0),
        "l1": (c.L1(0.01), lambda f: 0),
        "ridge": (c.Ridge(0.001), lambda f: 0),
    }


CONSTRAINTS = list(constraint_on(np.eye(5, 2)))
REAL_ONLY = {"nonnegative", "unimodal", "monotone", "bounded", "simplex"}
PENALTIES = {"smooth", "l1", "ridge"}
CONVEX = {None, "nonnegative", "fixed", "basis", "ridge"}
"""Those that the planted model (nearly) meets, so that the optimum is beyond doubt."""


class Case(NamedTuple):
    seed: int
    fit: str
    form: str
    method: str | None
    constraint: str | None
    loss: str
    backend: str
    dtype: str
    shape: tuple[int, ...]
    rank: int

    @classmethod
    def drawn(cls, seed):
        rng = np.random.default_rng(seed)

        def one(options):
            return options[rng.integers(len(options))]

        fit = one(["cpd"] * 6 + ["tucker"] * 3 + ["mlsvd"])
        return cls(
            seed,
            fit,
            one(FORMS),
            one(METHODS[fit]),
            None if fit == "mlsvd" else one([None] * 12 + ["nonnegative"] * 3 + CONSTRAINTS),
            one(["squared"] * 14 + list(LOSSES)) if fit == "cpd" else "squared",
            one(["numpy"] * 56 + ["torch"] * 4 + ["strict"] * 3 + ["jax"]),
            one(["float64"] * 4 + ["float32"] * 2 + ["complex128", "complex64"]),
            one(SHAPES),
            one([1, 2, 2, 3]),
        )

    def __str__(self):
        return "-".join(str(part) for part in self[:8] if part)

    @property
    def is_complex(self):
        return self.dtype.startswith("complex")

    @property
    def is_uneven(self):
        return self.form.endswith(("missing", "weighted", "incomplete"))

    @property
    def slack(self):
        """Within which the relative error is reported."""
        eps = float(np.finfo(self.dtype).eps)
        return eps**0.5 if self.form in ("sparse", "cp", "tucker", "train") else 100 * eps

    @property
    def may_be_refused(self):
        """The limits that the manual states."""
        listed = self.form in ("sparse", "incomplete")
        implicit = not listed and self.form not in ("dense", "missing", "weighted")
        positive, own_loss = self.loss in ("poisson", "gamma"), self.loss != "squared"
        return (
            (self.fit == "mlsvd" and self.is_uneven)
            or (self.is_complex and (own_loss or self.constraint in REAL_ONLY))
            or (self.constraint and self.method in ("gauss-newton", "lbfgs", "algebraic"))
            or (own_loss and self.method in ("gauss-newton", "algebraic"))
            or (positive and (self.method == "lbfgs" or self.constraint == "coherence"))
            or (implicit and (own_loss or self.method == "stochastic"))
            or (self.method == "algebraic" and (self.is_uneven or listed or len(self.shape) == 2))
            or (positive and self.constraint == "zeros" and self.rank == 1)  # an infinite loss
            or (self.loss == "gamma" and self.form == "sparse")
        )


HARD = [
    Case(
        508, "cpd", "streamed missing", "auto", None, "squared", "torch", "complex128", (31, 24), 2
    ),
    # Columns escape their shape by growing alike, until the terms cancel beyond single precision.
    Case(687, "tucker", "missing", None, "unimodal", "squared", "numpy", "float32", SHAPES[1], 3),
    Case(2888, "tucker", "streamed", None, "monotone", "squared", "numpy", "float32", SHAPES[0], 2),
    Case(1681, "cpd", "train", "auto", "unimodal", "squared", "numpy", "float32", SHAPES[1], 3),
]


class Problem(NamedTuple):
    """A tensor as an array, with NaN for what is missing, and how a case's form is made of it."""

    values: Any
    weights: Any
    model: Any
    truth: list

    @classmethod
    def planted(cls, case):
        rng, rank = np.random.default_rng(case.seed), case.rank
        truth = [rng.random((rows, rank)) ** 2 + 0.05 for rows in case.shape]
        for factor in truth:
            factor += np.arange(len(factor))[:, None] % rank == np.arange(rank)
        if case.is_complex:
            truth = [f * np.exp(2j * np.pi * rng.random((len(f), 1))) for f in truth]
        if case.form in ("cp", "tucker", "train"):
            weak = [np.hstack([f, draw(rng, (len(f), 4), f.dtype)]) for f in truth]
            model = tc.CP(np.repeat([1, 0.01], [rank, 4]), weak)
            return cls(model.full(), None, model, truth)
        values = with_noise(rng, outer_sum(truth), 0.03)
        if case.loss != "squared" and not case.is_complex:
            values = np.abs(values)
            values = {"poisson": rng.poisson(9 * values), "bernoulli": values / values.max()}.get(
                case.loss, values
            )
        if case.form == "sparse":
            values = np.where(np.abs(values) < np.quantile(np.abs(values), 0.2), 0, values)
        if case.form.endswith(("missing", "incomplete")):
            values = np.where(rng.random(case.shape) < 0.2, np.nan, values)
        uneven = rng.uniform(0.3, 3, case.shape) * (rng.random(case.shape) > 0.1)
        return cls(values, uneven if case.form.endswith("weighted") else None, None, truth)

    def changed(self, scale, order):
        """The same problem in other units, with its modes in another order and layout."""
        values, weights = map_arrays(lambda a: a.transpose(order), (self.values, self.weights))
        model = self.model and tc.CP(
            scale * self.model.weights, [self.model.factors[mode] for mode in order]
        )
        return Problem(scale * values, weights, model, [self.truth[mode] for mode in order])

    def as_form(self, form, dtype):
        """A function that makes the data, and the arrays that it takes."""
        values = self.values.astype(dtype)
        if form in ("sparse", "incomplete"):
            coords = np.argwhere(values != 0 if form == "sparse" else ~np.isnan(values))[::-1]
            kind = tc.SparseTensor if form == "sparse" else tc.IncompleteTensor
            return partial(kind, coords, shape=values.shape), values[tuple(coords.T)]
        if form == "cp":
            return lambda parts: tc.CP(*parts), map_arrays(
                lambda a: a.astype(dtype), (*self.model,)
            )
        if form == "tucker":
            return lambda parts: tc.Tucker(*parts), (*tc.mlsvd(values),)
        if form == "train":
            return tc.TensorTrain, tc.tensor_train(values).cores
        return lambda array: array, values


def fitted(case, problem, place, mode, **more):
    """The model, having checked that the call left its arguments alone."""
    build, arrays = problem.as_form(case.form, case.dtype)
    before, options = map_arrays(np.copy, (arrays, problem.weights)), dict(more)
    if case.constraint:
        options["constraints"] = {mode: constraint_on(problem.truth[mode])[case.constraint][0]}
    if problem.weights is not None and case.fit != "mlsvd":
        options["entry_weights"] = problem.weights
    if case.form.startswith("streamed"):
        options["memory_limit"] = 4000
    options |= {"method": case.method} if case.method else {}
    options |= {"loss": case.loss} if case.fit == "cpd" else {}
    placed = place.put(arrays)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tc.ConvergenceWarning)
        warnings.simplefilter("ignore", tc.DegeneracyWarning)
        model = getattr(tc, case.fit)(build(placed), case.rank, **options)
    np.testing.assert_equal((host(placed), problem.weights), before)
    assert all(map(place.holds, model.factors))
    assert ("over blocks" in model.report.stages[0].name) == case.form.startswith("streamed")
    return model.to("numpy")


@pytest.fixture
def case(request, monkeypatch):
    """Small models would be expanded: lower the limits, so that each kind of core is met."""
    case = request.param
    monkeypatch.setattr(structured_intake, "SMALL_CORE", 0)
    if case.seed % 3:
        monkeypatch.setattr(reduction, "_is_small", lambda core: False)
    if case.seed % 3 == 2:
        monkeypatch.setattr(reduction, "FEW_TERMS", 0)
    return case


def check_report(case, problem, model):
    report, weights = model.report, 1 if problem.weights is None else problem.weights
    eps = float(np.finfo(case.dtype).eps)
    error = true_error(problem.values, model, weights)
    assert report.relative_error == pytest.approx(error, 1e-3, case.slack)
    assert np.all(np.diff(report.history) <= 0)
    assert not report.history or report.history[-1] == pytest.approx(report.objective, 1e-3)
    if loss := LOSSES[case.loss]:
        seen = ~np.isnan(problem.values)
        entries = loss(problem.values[seen], model.full()[seen] * np.float64(1))
        total = np.sum(np.broadcast_to(weights, seen.shape)[seen] * entries)
        slack = 100 * eps * np.nansum(np.abs(problem.values) ** 2)
        if case.constraint in PENALTIES:
            assert report.objective >= total * (1 - 2e-3) - slack
        else:
            assert report.objective == pytest.approx(total, 2e-3, slack)


def check_form(case, problem, model, mode):
    tolerance = 1000 * float(np.finfo(case.dtype).eps)
    assert model.factors[0].dtype == case.dtype
    if case.constraint:
        violation = constraint_on(problem.truth[mode])[case.constraint][1]
        assert violation(model.factors[mode]) <= tolerance
    for factor in model.factors[:mode] + model.factors[mode + 1 :]:
        if case.fit == "cpd" or case.constraint in {*PENALTIES, "bounded"}:
            assert np.linalg.norm(factor, axis=0) == pytest.approx(1, abs=tolerance)
        else:
            assert factor.conj().T @ factor == pytest.approx(np.eye(case.rank), abs=tolerance)
    if case.fit == "cpd":
        assert model.weights.min() >= 0
        assert case.constraint in ("fixed", "zeros") or np.all(np.diff(model.weights) <= tolerance)


@pytest.mark.parametrize("case", [*map(Case.drawn, CASES), *HARD], ids=str, indirect=True)
def test_properties(case, tmp_path):
    try:
        place = Place(*resolve_placement(HOST, "cpu", case.backend, "cpu"))
    except ValueError as error:
        pytest.skip(str(error))
    problem, mode = Problem.planted(case), case.seed % len(case.shape)
    if case.fit == "mlsvd" and problem.weights is not None:
        problem = problem._replace(values=np.where(problem.weights > 0, problem.values, np.nan))
    try:
        model = fitted(case, problem, place, mode)
    except (ValueError, TypeError) as error:
        if not (case.may_be_refused and re.search("[;:] ", str(error))):  # with advice
            raise
        return
    check_report(case, problem, model)
    check_form(case, problem, model, mode)

    model.save(tmp_path / "model")
    loaded = tc.load_model(tmp_path / "model")
    np.testing.assert_equal((*loaded, loaded.parameters), (*model, model.parameters))
    assert loaded.report == model.report

    if case.constraint in CONVEX:
        order = np.random.default_rng(case.seed).permutation(len(case.shape)).tolist()
        has_units = case.loss in ("poisson", "bernoulli") or (
            case.constraint == "ridge" and case.loss in ("absolute", "gamma")
        )
        scale = 1 if has_units else 3 * 10.0 ** (case.seed % 41 - 20)
        dense = case._replace(form="dense")
        other = fitted(dense, problem.changed(scale, order), Place(HOST, "cpu"), order.index(mode))
        again = fitted(case, problem.changed(scale, order), place, order.index(mode))
        roughly = case.method in ("algebraic", "stochastic") or case.loss in ("huber", "absolute")
        rel = 1 if case.method == "algebraic" else 0.02 if roughly else 3e-3
        for twin in (other.report, again.report):
            assert twin.relative_error == pytest.approx(
                model.report.relative_error, rel, case.slack
            )
