"""Checks of a model: whether the data support it, whether it is unique, and how sensitive it is."""

from .conditioning import condition_number
from .consistency import core_consistency
from .cross_validation import CrossValidation, cross_validate
from .generic import generic_uniqueness
from .halves import Split, SplitHalf, split_half
from .identifiability import uniqueness
from .kruskal import kruskal_rank
from .matching import Match, match
from .outlying import Outliers, outliers
from .rank_evidence import RankEvidence
from .rank_selection import RankSelection, select_rank
from .resampling import Jackknife, jackknife
from .verdict import Uniqueness

__all__ = [
    "CrossValidation",
    "Jackknife",
    "Match",
    "Outliers",
    "RankEvidence",
    "RankSelection",
    "Split",
    "SplitHalf",
    "Uniqueness",
    "condition_number",
    "core_consistency",
    "cross_validate",
    "generic_uniqueness",
    "jackknife",
    "kruskal_rank",
    "match",
    "outliers",
    "select_rank",
    "split_half",
    "uniqueness",
]
