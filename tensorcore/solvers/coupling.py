"""One letter of a coupled model: how data sets read its block, and how their equations add up.

A block holds all the letter's lines. Under exact coupling that is one factor. A component that is
not shared, or only softly, has a line for each data set.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array, namespace

from ..algebra.arrays import at_least, conj, identity, matmul, real, total
from ..algebra.equations import NormalEquations, multiply_rows
from ..algebra.krylov import conjugate_gradient
from ..constraints.rule import Free, Rule

GRADIENT_STEPS = 25
MAJORIZED_STEPS = 4
"""For a block that is read through a map: the iterations without, and with, constraints."""


class Sampling(NamedTuple):
    """A linear map H from a block's rows to a data set's. It ties the block's rows together."""

    matrix: Array
    spread: Array
    """S for which Hᴴ·diag(g)·H ≤ diag(g·S), whatever g ≥ 0 (De Pierro's bound)."""
    ceiling: Array
    """c for which Hᴴ·H ≤ diag(c): one number, or one for each row."""

    @classmethod
    def of(cls, matrix: Array, dtype: str) -> "Sampling":
        spread = np.abs(matrix) * np.abs(matrix).sum(axis=1, keepdims=True)
        uniform = np.array([np.linalg.norm(matrix, 2) ** 2])
        ceiling = min(uniform, spread.sum(axis=0), key=lambda bound: float(bound.mean()))
        return cls(*(np.asarray(part, dtype) for part in (matrix, spread, ceiling)))

    def majorizer(self, gram: Array) -> Array:
        """Gram matrices for the block's rows, each by itself, that overstate the curvature."""
        return gram * self.ceiling if gram.shape[-1] == 1 else gram @ self.spread


class Link(NamedTuple):
    """One mode of one data set, as a reader of a block."""

    dataset: int
    mode: int
    pick: Array | None = None
    """(rank, the block's lines) of zeros and ones; None takes all lines."""
    sampling: Sampling | None = None

    def picked(self, lines: Array) -> Array:
        return lines if self.pick is None else self.pick @ lines

    def placed(self, lines: Array) -> Array:
        """The adjoint of `picked`."""
        return lines if self.pick is None else self.pick.mT @ lines

    def read(self, block: Array) -> Array:
        """The data set's factor."""
        lines = self.picked(block)
        return lines if self.sampling is None else matmul(lines, self.sampling.matrix.mT)

    def back(self, lines: Array) -> Array:
        """The adjoint of `read`."""
        if self.sampling is not None:
            lines = matmul(lines, conj(self.sampling.matrix))
        return self.placed(lines)

    def block_gram(self, gram: Array) -> Array:
        """The data set's Gram matrices in the block's terms; through a map, an upper bound."""
        if self.sampling is not None:
            gram = self.sampling.majorizer(gram)
        if self.pick is None:
            return gram
        xp = namespace(gram)
        by_row = self.pick.mT @ xp.permute_dims(gram, (0, 3, 1, 2)) @ self.pick
        return xp.permute_dims(by_row, (0, 2, 3, 1))


class Pooled(NamedTuple):
    """The sum of several data sets' normal equations for one block."""

    rhs: Array
    grams: tuple[tuple[Link, Array], ...]

    @classmethod
    def of(cls, links: Sequence[Link], equations: Sequence[NormalEquations]) -> "Pooled":
        pairs = list(zip(links, equations, strict=True))
        rhs = total([link.back(part.rhs) for link, part in pairs])
        return cls(rhs, tuple((link, part.gram) for link, part in pairs))

    def plus(self, gram: Array, rhs: Array | float = 0.0) -> "Pooled":
        """With further equations, which are in the block's own terms."""
        gram = namespace(gram).astype(gram, self.rhs.dtype, copy=False)
        return Pooled(self.rhs + rhs, (*self.grams, (_WHOLE, gram)))

    def apply(self, block: Array) -> Array:
        return total([at.back(multiply_rows(gram, at.read(block))) for at, gram in self.grams])

    def descent(self, block: Array) -> Array:
        return self.rhs - self.apply(block)

    def on_sphere(self, block: Array) -> "Pooled":
        """With the Lagrange terms that hold the lines of `block` at their norm of 1."""
        multipliers = real(namespace(block).vecdot(block, self.descent(block)))[..., None]
        # A negative multiplier would make the equations indefinite; its gradient alone will do.
        stiffness = at_least(multipliers, 0.0)
        return self.plus(diagonal_gram(stiffness), (stiffness - multipliers) * block)

    def solve(self, rule: Rule, block: Array, memory: Any) -> tuple[Array, Any]:
        """As `rule.update`."""
        by_row = NormalEquations(total([at.block_gram(gram) for at, gram in self.grams]), self.rhs)
        if all(link.sampling is None for link, _ in self.grams):
            return rule.update(by_row, block, memory)
        if isinstance(rule, Free):
            descent, inverse = self.descent(block), by_row.inverse()
            step = conjugate_gradient(self.apply, inverse, descent, GRADIENT_STEPS, 1e-2)
            return block + step, memory
        for _ in range(MAJORIZED_STEPS):
            touching = by_row._replace(rhs=by_row.apply(block) + self.descent(block))
            block, memory = rule.update(touching, block, memory)
        return block, memory


_WHOLE = Link(-1, -1)


class Letter(NamedTuple):
    """A block's readers and its rule."""

    links: tuple[Link, ...]
    rule: Rule
    tie: Array | None = None
    """For soft coupling, the T with penalty ‖T·block‖². The lines then have norm 1."""
    private: bool = False
    """One data set reads it, and it has no penalty: that set's precision does not matter."""
    normalized: bool = False
    """Its lines hand their lengths to the weights, where a penalty or a limit applies to them."""
    shrinks: bool = False
    """It has a penalty, which falls as its lines get shorter."""


def diagonal_gram(values: Array) -> Array:
    """(members, rank, 1) values as Gram matrices that all rows share."""
    return values[..., None] * identity(values.shape[1], values)[..., None]
