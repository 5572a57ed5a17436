"""The settings of randomized block sampling."""

from dataclasses import dataclass
from typing import ClassVar

from ..errors import check_integer


@dataclass(frozen=True)
class Stochastic:
    """Alternating steps on random blocks, which grow fourfold whenever the fit has settled on them.

    Growing blocks do what shrinking steps would, with nothing to tune. `first` and `last` bound how
    many observed entries the blocks hold for each unknown. A sample of n for each raises the loss
    by about 1/n, which sweeps over all the data then remove.
    """

    first: int = 25
    last: int = 400

    name: ClassVar[str] = "stochastic"

    def __post_init__(self) -> None:
        check_integer("last", self.last, minimum=check_integer("first", self.first))
