"""The models and the algebra under the transformations of PyTorch and JAX."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import draw

import tensorcore as tc
from tensorcore_backends import namespace

COORDS = [[0, 1, 3], [1, 2, 0], [0, 1, 3]]
X, A, B, C = (2, 3, 4), (2, 2), (3, 2), (4, 2)

OPERATIONS = {
    "CP.full": (lambda w, *factors: tc.CP(w, factors).full(), [(2,), A, B, C]),
    "CP.at": (
        lambda w, *factors: tc.CP(w, factors).at(namespace(w).asarray(COORDS)),
        [(2,), A, B, C],
    ),
    "Tucker.full": (lambda core, *factors: tc.Tucker(core, factors).full(), [(2, 2, 2), A, B, C]),
    "unfold": (lambda x: tc.unfold(x, 1), [X]),
    "fold": (lambda matrix: tc.fold(matrix, 1, X), [(3, 8)]),
    "khatri_rao": (lambda *matrices: tc.khatri_rao(matrices), [A, B, C]),
    "kron": (lambda a, b: tc.kron(a, b), [A, B]),
    "mode_product": (lambda x, matrix: tc.mode_product(x, matrix, 1), [X, (5, 3)]),
    "multilinear_product": (
        lambda x, a, c: tc.multilinear_product(x, [a, None, c]),
        [X, (3, 2), (2, 4)],
    ),
    "mttkrp": (lambda x, a, c: tc.mttkrp(x, [a, None, c], 1), [X, A, C]),
    "contract": (lambda x, b, c: tc.contract("ijk,jr,kr->ir", x, b, c), [X, B, C]),
}


@pytest.fixture(params=OPERATIONS)
def case(request):
    return OPERATIONS[request.param]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        yield jax


def drawn(shapes, dtype="float64", stack=()):
    rng = np.random.default_rng(0)
    return [draw(rng, (*stack, *shape), dtype) for shape in shapes]


def one_by_one(operation, stacks):
    return np.stack([operation(*members) for members in zip(*stacks, strict=True)])


# PyTorch's forward mode loads its own rules through torch.jit, which it has deprecated.
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")
def test_torch_derivatives_of_both_modes_and_orders(torch, case):
    operation, shapes = case
    inputs = [torch.tensor(array, requires_grad=True) for array in drawn(shapes, "complex128")]
    assert torch.autograd.gradcheck(operation, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(operation, inputs, fast_mode=True)


def test_torch_vmap_equals_a_loop(torch, case):
    operation, shapes = case
    stacks = drawn(shapes, stack=(3,))
    found = torch.vmap(operation)(*map(torch.tensor, stacks))
    assert_allclose(found, one_by_one(operation, stacks))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
@pytest.mark.filterwarnings("ignore:Dynamo detected a call to a `functools.lru_cache`")
@pytest.mark.parametrize("name", OPERATIONS)
def test_torch_compiles_values_and_gradients(torch, name):
    operation, shapes = OPERATIONS[name]
    inputs = [torch.tensor(array, requires_grad=True) for array in drawn(shapes)]
    # The tracer cannot follow the planning of a dimension tree.
    found = torch.compile(operation, backend="aot_eager", fullgraph=name != "mttkrp")(*inputs)
    expected = operation(*inputs)
    torch.testing.assert_close(found, expected)
    slopes = [torch.autograd.grad(result.square().sum(), inputs) for result in (found, expected)]
    torch.testing.assert_close(*slopes)


def test_torch_compiles_before_any_other_call(torch):
    program = """
import tensorcore as tc, torch
full = torch.compile(lambda a: tc.CP(None, [a, a]).full(), backend="eager", fullgraph=True)
print(full(torch.nn.Parameter(torch.ones(2, 3))).tolist())
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.strip() == "[[3.0, 3.0], [3.0, 3.0]]"


def test_torch_compiles_around_operands_that_are_lists(torch):
    model = tc.CP(None, drawn([A, B, C]))
    found = torch.compile(lambda m: m.at(COORDS), backend="eager")(model.to("torch"))
    assert_allclose(found, model.at(COORDS))


def test_jax_derivatives_under_jit(jax, case):
    from jax.test_util import check_grads

    operation, shapes = case
    check_grads(jax.jit(operation), [*map(jax.numpy.asarray, drawn(shapes, "complex128"))], order=1)


def test_jax_vmap_equals_a_loop(jax, case):
    operation, shapes = case
    stacks = drawn(shapes, stack=(3,))
    assert_allclose(jax.jit(jax.vmap(operation))(*stacks), one_by_one(operation, stacks))
