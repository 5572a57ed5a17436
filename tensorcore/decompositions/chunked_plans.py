"""How fits treat a tensor in blocks: on a core as far as possible, since passes are dear."""

from ..data.streamed import Streamed, StreamedWeighted
from . import chunked_cp, chunked_tucker
from .chunked_cp import StreamedSearch
from .plans import Plans

PLANS: dict[type, Plans] = {
    Streamed: Plans(
        chunked_cp.complete, chunked_tucker.plan, chunked_tucker.truncate, StreamedSearch
    ),
    StreamedWeighted: Plans(chunked_cp.weighted, chunked_tucker.plan, None, StreamedSearch),
}
