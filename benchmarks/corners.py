"""Away from the headline cases: odd inputs, the algebra, growth with size, and cold starts."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pyttb
import tensorly
from tensorly import tenalg

import tensorcore as tc

from . import peers
from .complete import WITHIN
from .problems import add_noise, hide, planted, planted_nonnegative, planted_tucker
from .timing import race_table, table, timed, times_sign


def _planted(shape, rank, noise=0.05):
    return planted(shape, rank, congruence=0.3, noise=noise, seed=3)[0]


def _odd_inputs():
    rng = np.random.default_rng(1)
    waves = [rng.standard_normal((n, 6)) + 1j * rng.standard_normal((n, 6)) for n in (60, 50, 70)]
    yield "float32", _planted((120, 90, 70), 7).astype("float32"), 7
    yield "complex", add_noise(rng, tc.CP(None, [w + 0.7 for w in waves]).full(), 0.05), 6
    yield "Fortran order", np.asfortranarray(_planted((150, 60, 90), 6)), 6
    yield "as much noise as signal", _planted((80, 80, 80), 8, noise=1.0), 8
    yield "made of 4 components", _planted((60, 60, 60), 4), 6
    yield "made of 8 components", _planted((60, 60, 60), 8), 4
    for shape, rank in [
        ((1500, 800), 10),
        ((12, 15, 10, 14, 11), 5),
        ((8, 9, 10, 8, 9, 10), 4),
        ((100_000, 10, 8), 4),
        ((4, 6, 50_000), 3),
        ((600, 700, 3), 5),
        ((60, 60, 60), 40),
        ((30, 30, 30), 50),
        ((120, 120, 120), 100),
        ((10, 10, 10), 3),
    ]:
        yield "", _planted(shape, rank), rank


def odd_inputs():
    def race(name, X, rank):
        model, ours = timed(lambda: tc.cpd(X, rank))
        target = WITHIN * model.report.relative_error
        theirs = peers.tensorly_cp(X, rank, target, limit=min(20 * ours.seconds, 2.0))
        case = ", ".join(filter(None, [times_sign(X.shape), name, f"rank {rank}"]))
        return case, ours, [theirs]

    title = "Default `cpd` on other kinds of input, to within 0.1% of its error"
    return race_table(title, ["TensorLy"], (race(*case) for case in _odd_inputs()))


def algebra(shape=(200, 150, 100), rank=16):
    rng = np.random.default_rng(0)
    X, factors = rng.random(shape), [rng.random((rows, rank)) for rows in shape]
    wide, model, theirs = [f.T.copy() for f in factors], tc.CP(None, factors), pyttb.tensor(X)
    ranks, two = [rank] * len(shape), factors[:2]
    calls = {
        "`unfold`, mode 1": (partial(tc.unfold, X, 1), partial(tensorly.unfold, X, 1)),
        "`khatri_rao` of two": (partial(tc.khatri_rao, two), partial(tenalg.khatri_rao, two)),
        "`mttkrp`, mode 1": (
            partial(tc.mttkrp, X, factors, 1),
            partial(tenalg.unfolding_dot_khatri_rao, X, (None, factors), 1),
        ),
        "`mode_product`, mode 1": (
            partial(tc.mode_product, X, wide[1], 1),
            partial(tenalg.mode_dot, X, wide[1], 1),
        ),
        "`multilinear_product`": (
            partial(tc.multilinear_product, X, wide),
            partial(tenalg.multi_mode_dot, X, wide),
        ),
        "`CP.full`": (model.full, partial(tensorly.cp_to_tensor, (None, factors))),
        "`mlsvd`": (partial(tc.mlsvd, X, rank), partial(pyttb.hosvd, theirs, 0, 0, ranks=ranks)),
    }
    floor = timed(partial(np.matmul, wide[0], X.reshape(shape[0], -1)), repeats=15)[1]
    rows = [[name, *(timed(call, 15)[1] for call in pair)] for name, pair in calls.items()]
    caption = (
        f"{times_sign(shape)} at rank {rank}, beside TensorLy, or for `mlsvd` pyttb. One bare "
        f"matrix product that reads the tensor takes {floor}."
    )
    return table("The algebra", ["call", "tensorcore", "peer"], rows, caption)


def _peak(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth(shapes=((200, 150, 100), (430, 323, 216))):
    cases = {
        "`cpd`": (lambda s: _planted(s, 8), partial(tc.cpd, rank=8)),
        "`cpd`, 30% missing": (lambda s: hide(_planted(s, 8), 0.3), partial(tc.cpd, rank=8)),
        "`cpd`, nonnegative": (
            lambda s: planted_nonnegative(s, 8)[0],
            partial(tc.cpd, rank=8, constraints="nonnegative"),
        ),
        "`tucker`": (lambda s: planted_tucker(s, (8, 8, 8)), partial(tc.tucker, ranks=8)),
        "`mlsvd`": (lambda s: planted_tucker(s, (8, 8, 8)), partial(tc.mlsvd, ranks=8)),
        "`tensor_train`": (lambda s: _planted(s, 8), partial(tc.tensor_train, ranks=8)),
    }
    rows = []
    for name, (make, fit) in cases.items():
        calls = [partial(fit, make(shape)) for shape in shapes]
        small, large = (timed(call, repeats=3)[1] for call in calls)
        memory = _peak(calls[1]) / _peak(calls[0])
        rows.append([name, small, large, f"{large.seconds / small.seconds:.1f}×", f"{memory:.1f}×"])
    header = ["rank 8", *map(times_sign, shapes), "time", "memory"]
    return table("At ten times the entries", header, rows)


def cold_starts():
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "X.npy"), _planted((50, 50, 50), 5))
        load = f"import numpy; X = numpy.load({str(path)!r})"
        programs = {
            "`import numpy`": "import numpy",
            "`import tensorcore`": "import tensorcore",
            "a first `cpd` of 50×50×50": f"{load}; import tensorcore; tensorcore.cpd(X, 5)",
            "the same by TensorLy": f"{load}; import tensorly.decomposition as d; d.parafac(X, 5)",
        }
        commands = {name: ["-c", program] for name, program in programs.items()}
        commands["`tensorcore cpd`"] = ["-m", "tensorcore", "cpd", str(path), "--rank", "5"]
        # With bytecode, as after an install.
        cached = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        run = partial(subprocess.run, env=cached, check=True, capture_output=True)
        rows = [
            [name, timed(partial(run, [sys.executable, *command]), budget=9)[1]]
            for name, command in commands.items()
        ]
    return table("A new process", ["program", "time"], rows)
