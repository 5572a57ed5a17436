"""What is known of one rank, and how the evidence of all ranks leads to a recommendation."""

from collections.abc import Sequence
from dataclasses import dataclass

from .results import Result

NOISE = 1.2
"""The gain, in units of the most that a component can take from noise, that counts as structure."""
CONSISTENT = 50
"""The core consistency from which a model counts as valid."""
ELBOW, CLIFF = 3, 10
"""Ratios of a component's gain to the next one's: one that is notable, and one that is decisive."""


@dataclass(frozen=True)
class RankEvidence(Result):
    """One row of the table of `select_rank`."""

    rank: int
    explained: float
    relative_error: float
    core_consistency: float
    gain: float
    """By how much the last component lowers the loss, over what it could take from white noise."""
    next_gain: float
    """The same for one more component."""
    starts: int
    agreeing_starts: int
    """How many of the starts came within 0.1% of the best objective."""
    degeneracy: float
    """The lowest congruence between two components; near −1 they cancel each other."""
    split_half: float | None
    """The halves' weakest congruence, as in `SplitHalf`. None if the samples were not split."""
    halves_agree: bool
    findings: tuple[str, ...]

    @property
    def cells(self) -> dict[str, str]:
        """As text, by the titles of a table's columns."""
        core = self.core_consistency
        return {
            "explained": f"{self.explained:.3%}",
            "gain": f"{self.gain:.3g}",
            "core consistency": f"{core:.1f}%" if core >= 0 else "< 0",
            "starts agree": f"{self.agreeing_starts} of {self.starts}",
            "split-half": "-" if self.split_half is None else f"{self.split_half:.3f}",
            "findings": ", ".join(self.findings),
        }

    @property
    def leaves_noise(self) -> bool:
        """Whether the structure ends here, and does not merely fade into the noise."""
        return self.next_gain < NOISE and self.gain > 1.5 * self.next_gain

    @property
    def leaves_structure(self) -> bool:
        return self.next_gain >= max(NOISE, self.gain / ELBOW)

    @property
    def is_cliff(self) -> bool:
        return self.gain > CLIFF * self.next_gain


def objection(row: RankEvidence) -> str | None:
    """Why the data do not support this rank, or None if they do.

    No one check decides. Collinear components spoil the core consistency of the right model, few
    samples spoil its halves, and artefacts such as scatter are both above noise and in both halves.
    """
    if row.gain < NOISE:
        return "its last component explains no more than noise could"
    if "degenerate" in row.findings:
        return "two of its components cancel each other"
    if row.leaves_noise or (row.is_cliff and row.halves_agree):
        return None
    if row.core_consistency < CONSISTENT:
        return f"its core consistency is {percent(row.core_consistency)}"
    if row.halves_agree or row.gain > ELBOW * row.next_gain:
        return None
    return "halves of the samples do not confirm it, and its last component does not stand out"


def recommend(rows: Sequence[RankEvidence], half: int) -> tuple[RankEvidence, bool, str]:
    """The highest supported rank, whether there is one, and why. A half has `half` samples."""
    supported = [row for row in rows if objection(row) is None]
    if not supported:
        verdict = f"The data support none of these ranks. Rank {rows[0].rank} is merely the lowest"
        return rows[0], False, f"{verdict}: {objection(rows[0])}."
    best = supported[-1]
    merits = [
        f"it explains {best.explained:.2%}",
        *["what it leaves looks like noise"] * best.leaves_noise,
        *["a further component adds far less than its last"] * (best.gain > ELBOW * best.next_gain),
        *[f"its core consistency is {percent(best.core_consistency)}"]
        * (best.core_consistency >= CONSISTENT),
        *["halves of the samples give the same components"] * best.halves_agree,
    ]
    sentences = [f"Rank {best.rank} is the highest that the data support: {'; '.join(merits)}."]
    if higher := [row for row in rows if row.rank > best.rank]:
        sentences.append(f"Rank {higher[0].rank} is not supported: {objection(higher[0])}.")
    if best.next_gain >= NOISE and not (higher and higher[0].rank == best.rank + 1):
        sentences.append(f"Rank {best.rank + 1} was not tried and may be better.")
    return best, True, " ".join(sentences + _cautions(best, half))


def _cautions(row: RankEvidence, half: int) -> list[str]:
    cautions = []
    if row.leaves_structure:
        cautions.append(f"Rank {row.rank} leaves much structure unexplained.")
    if row.core_consistency < CONSISTENT:
        cautions.append(
            f"The core consistency of rank {row.rank} is {percent(row.core_consistency)}, so its "
            "components may be very alike, or not unique."
        )
    if row.split_half is not None and not row.halves_agree:
        cautions.append(
            f"Halves of {half} sample{'s' * (half > 1)} are too small to confirm it."
            if half <= row.rank
            else f"The halves do not agree on rank {row.rank}, "
            "so check for outliers and read its components with care."
        )
    return cautions


def percent(consistency: float) -> str:
    return f"{consistency:.0f}%" if consistency >= 0 else "below zero"
