"""The three ways to factorize a weight: as a matrix, by Tucker-2 and by CP."""

import math
import warnings
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tensorcore_backends import Array

from ..constraints import Ridge
from ..decompositions.cpd import cpd
from ..decompositions.mlsvd import mlsvd
from ..decompositions.tucker import tucker
from ..errors import ConvergenceWarning, DegeneracyWarning
from ..models import CP
from .factorized import Stages
from .ladder import Ladder
from .report import Rank

TOLERANCE = 3e-4
"""Trained weights are not of low rank: fits crawl on from here, for gains that training dwarfs."""
MOST_SWEEPS = 200
TRIAL_SWEEPS = 12
"""Enough to tell roughly what error a CP rank will reach."""
RIDGE = 8e-3
"""The penalty's strength, in units of the loss, for components of typical size."""


class Fit(NamedTuple):
    rank: Rank
    stages: Stages
    """In the weight's dtype."""
    relative_error: float


class Form(ABC):
    """A weight, and the ranks at which it can be factorized in one way."""

    def __init__(self, weight: Tensor, seed: int) -> None:
        self.weight = weight.detach()
        self.outputs, self.inputs, *self.kernel = weight.shape
        self.taps = math.prod(self.kernel)
        self._options: dict[str, Any] = {
            "seed": seed,
            "backend": None if weight.is_cuda else "numpy",
        }

    @abstractmethod
    def attainable(self, rank: Rank) -> Rank:
        """`rank` as this form counts it, and no higher than it can use."""

    @abstractmethod
    def cost(self, rank: Any) -> Any:
        """The number of weights at a rank, or at arrays of them."""

    @abstractmethod
    def ladder(self) -> Ladder: ...

    @abstractmethod
    def _stages(self, tensor: Tensor, rank: Any, norm: float) -> Stages:
        """The stages for `norm` times an (outputs, inputs, taps) tensor of norm one."""

    def corrected(self, ladder: Ladder, rung: int) -> Ladder:
        """A ladder that is more accurate around `rung`, where the first was only a bound."""
        return ladder

    def fit(self, rank: Rank) -> Fit:
        reduce, core, expand = self._stages(self._unit(), rank, self._norm)
        core = core.reshape(*core.shape[:2], *self.kernel)
        stages = Stages(reduce, core, expand).to(self.weight.device, self.weight.dtype)
        exact = self._exact()
        residual = stages.to(exact.device, exact.dtype).composed() - exact
        return Fit(rank, stages, float(residual.norm()) / self._norm)

    def _exact(self) -> Tensor:
        """The weight in double precision, on a device that fits can use."""
        weight = self.weight if self.weight.is_cuda else self.weight.cpu()
        return weight.to(torch.promote_types(weight.dtype, torch.double))

    @cached_property
    def _norm(self) -> float:
        return float(self._exact().norm())

    def _unit(self, precision: torch.dtype = torch.float) -> Tensor:
        """The weight as (outputs, inputs, taps) with norm one, in at least the given precision."""
        tensor = self._exact().reshape(self.outputs, self.inputs, self.taps) / self._norm
        return tensor.to(torch.promote_types(self.weight.dtype, precision))

    def _ladder_of_terms(self, losses: Array) -> Ladder:
        """From the losses at ranks 1, 2 and so on."""
        ranks = np.arange(1, len(losses) + 1)
        return Ladder.of(ranks, self.cost(ranks), losses, self.weight.numel())


class MatrixForm(Form):
    """Where the kernel is a single point, Tucker and CP both come down to the truncated SVD."""

    def attainable(self, rank: Rank) -> int:
        return int(min(np.min(rank), self.outputs, self.inputs))

    def cost(self, rank: Any) -> Any:
        return rank * (self.outputs + self.inputs)

    def ladder(self) -> Ladder:
        return self._ladder_of_terms(_tails(torch.linalg.svdvals(self._unit(torch.double)[..., 0])))

    def _stages(self, tensor: Tensor, rank: int, norm: float) -> Stages:
        core, (left, right) = mlsvd(tensor[..., 0], rank, **self._options)
        inner_left, strengths, inner_right = torch.linalg.svd(core)
        expand, rows = _balanced(strengths, norm, left @ inner_left, right @ inner_right.T)
        return Stages(None, rows.T, expand)


class TuckerForm(Form):
    """A full kernel between fewer channels. A side that keeps all its channels has no stage."""

    def attainable(self, rank: Rank) -> tuple[int, int]:
        rows, columns = rank if isinstance(rank, tuple) else (rank, rank)
        rows, columns = min(rows, self.outputs), min(columns, self.inputs)
        return (
            rows if rows == self.outputs else min(rows, columns * self.taps),
            columns if columns == self.inputs else min(columns, rows * self.taps),
        )

    def cost(self, rank: Any) -> Any:
        rows, columns = rank
        expand = (rows < self.outputs) * rows * self.outputs
        reduce = (columns < self.inputs) * columns * self.inputs
        return reduce + rows * columns * self.taps + expand

    def ladder(self) -> Ladder:
        # A corner of the untruncated core holds what its pair of ranks keeps, before any sweep.
        core = mlsvd(self._unit(torch.double), **self._options).core
        energies = np.zeros((self.outputs, self.inputs))
        energies[: len(core), : core.shape[1]] = core.abs().square().sum(2).cpu().numpy()
        losses = 1 - energies.cumsum(0).cumsum(1).ravel()
        ranks = 1 + np.indices(energies.shape).reshape(2, -1)
        return Ladder.of(ranks.T, self.cost(ranks), losses, self.weight.numel())

    def _stages(self, tensor: Tensor, rank: tuple[int, int], norm: float) -> Stages:
        rows, columns = (
            r if r < size else None for r, size in zip(rank, tensor.shape, strict=False)
        )
        core, (expand, reduce, _) = tucker(
            tensor, (rows, columns, None), starts=1, tol=TOLERANCE, **self._options
        )
        return Stages(reduce.T if columns else None, core * norm, expand if rows else None)


class CPForm(Form):
    """One filter for each channel between two mixers.

    The taps are one mode, not one for each spatial axis: that costs few weights, lowers the error
    and leaves a single depthwise convolution.
    """

    def attainable(self, rank: Rank) -> int:
        if isinstance(rank, tuple):
            raise ValueError(f"rank is the pair {rank}, but method='cp' takes one integer")
        return rank

    def cost(self, rank: Any) -> Any:
        return rank * (self.outputs + self.inputs + self.taps)

    def ladder(self) -> Ladder:
        return self._ladder_of_terms(self._bounds)

    def corrected(self, ladder: Ladder, rung: int) -> Ladder:
        """A short fit shows how many orthogonal terms one free component is worth."""
        rank = ladder.ranks[min(rung, ladder.top - 1)]
        if not isinstance(rank, int):
            return ladder
        _, loss = self._sweep(self._unit(), rank, "auto", self._bounds[rank - 1], TRIAL_SWEEPS)
        worth = max((1 + np.sum(self._bounds > loss)) / rank, 1)
        terms = np.arange(1, len(self._bounds) + 1)
        return self._ladder_of_terms(np.interp(worth * terms, terms, self._bounds))

    @cached_property
    def _bounds(self) -> Array:
        """The losses of the strongest orthogonal terms: SVDs of the taps' principal slices."""
        taps = self._unit(torch.double).flatten(0, 1)
        slices = taps @ torch.linalg.eigh(taps.mH @ taps).eigenvectors
        return _tails(torch.linalg.svdvals(slices.T.reshape(-1, self.outputs, self.inputs)))

    def _stages(self, tensor: Tensor, rank: int, norm: float) -> Stages:
        expected = 0.3
        model, loss = self._sweep(tensor, rank, "auto", expected, MOST_SWEEPS)
        # The penalty follows the loss down, so that it does not spoil a nearly exact fit.
        while torch.finfo(tensor.dtype).eps ** 2 < loss < expected / 10:
            expected = loss
            model, loss = self._sweep(tensor, rank, model, expected, MOST_SWEEPS)
        expand, reduce, filters = _balanced(model.weights, norm, *model.factors)
        return Stages(reduce.T, filters.T[:, None], expand)

    def _sweep(
        self, tensor: Tensor, rank: int, init: str | CP, expected: float, sweeps: int
    ) -> tuple[CP, float]:
        """A fit and its loss, under a penalty that keeps components from growing and cancelling."""
        ridge = Ridge(RIDGE * expected / rank ** (2 / 3))
        with warnings.catch_warnings():
            # The limit on sweeps is deliberate, and the remedy for degeneracy is in place.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.simplefilter("ignore", DegeneracyWarning)
            model = cpd(
                tensor, rank, constraints=ridge, init=init, starts=1, tol=TOLERANCE,
                max_iter=sweeps, **self._options,
            )  # fmt: skip
        assert model.report is not None
        return model, model.report.relative_error**2


def form_of(weight: Tensor, method: str, seed: int) -> Form:
    if math.prod(weight.shape[2:]) == 1:
        return MatrixForm(weight, seed)
    return (TuckerForm if method == "tucker" else CPForm)(weight, seed)


def _tails(strengths: Tensor) -> Array:
    """The sum of squares that is left after the strongest term, the strongest two, and so on."""
    ascending = np.sort(strengths.cpu().numpy().ravel()) ** 2
    return np.append(0, ascending[:-1].cumsum())[::-1]


def _balanced(sizes: Tensor, norm: float, first: Tensor, *others: Tensor) -> list[Tensor]:
    """Unit columns scaled alike in each stage, so that one learning rate suits all of them.

    A vanished component is zero in `first` alone: zero in two stages, it would get no gradient.
    """
    sizes = sizes * norm
    share = sizes.clamp(min=1e-3 * float(sizes.max())) ** (1 / (1 + len(others)))
    return [first * (sizes / share ** len(others)), *(other * share for other in others)]
