"""How fits treat coordinate data."""

from ..data.incomplete import Incomplete
from ..data.sparse import Sparse
from . import coordinate_cp, coordinate_mlsvd, coordinate_tucker
from .coordinate_cp import CoordinateSearch
from .plans import Plans

PLANS: dict[type, Plans] = {
    Sparse: Plans(
        coordinate_cp.plan, coordinate_tucker.plan, coordinate_mlsvd.truncate, CoordinateSearch
    ),
    Incomplete: Plans(coordinate_cp.plan, coordinate_tucker.plan, None, CoordinateSearch),
}
