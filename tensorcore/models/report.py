"""How good a fit is, and how it was reached."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Stage:
    """One part of a fit: what ran, where and for how long."""

    name: str
    backend: str
    device: str
    seconds: float
    iterations: int = 0


@dataclass(frozen=True, repr=False)
class Report:
    """The quality and the course of a fit."""

    relative_error: float
    """√(Σw|x − m|² / Σw|x|²) over the observed entries."""
    objective: float
    """The loss, by default Σw|x − m|², plus any penalties."""
    converged: bool
    iterations: int
    """Iterations on the caller's objective. Those that prepare starts count only in `stages`."""
    history: tuple[float, ...]
    """The lowest objective among the starts after each of those iterations."""
    starts: tuple[float, ...]
    """The objective at which each start ended."""
    stages: tuple[Stage, ...]

    @property
    def explained(self) -> float:
        """The share of the data's sum of squares that the model accounts for."""
        return 1 - self.relative_error**2

    def to_dict(self) -> dict[str, Any]:
        """The report as plain values, ready for JSON."""
        return {"relative_error": self.relative_error, "explained": self.explained, **asdict(self)}

    def __repr__(self) -> str:
        return (
            f"Report(relative_error={self.relative_error:.6g}, explained={self.explained:.6g}, "
            f"converged={self.converged}, iterations={self.iterations}, starts={len(self.starts)})"
        )
