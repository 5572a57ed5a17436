import copy
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import planted

import tensorcore as tc

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

from tensorcore.nn import Factorized, compress
from tensorcore.nn.ladder import Ladder, allocate, lowest_passing


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["tucker", "cp"])
def method(request):
    return request.param


def network():
    stages = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.ReLU()]
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(64, 10))


def images():
    return torch.randn(8, 3, 6, 6)


def size(module):
    return sum(parameter.numel() for parameter in module.parameters())


def error(replacement, original):
    exact = original.weight.detach().double()
    found = copy.deepcopy(replacement).double().weight.detach()
    return float((found - exact).norm() / exact.norm())


def of_rank(rank, noise=0.0, seed=0):
    layer = nn.Conv2d(12, 16, 3)
    kernel = planted((16, 12, 9), rank, noise, seed, "float32")[0]
    layer.weight.data = torch.tensor(kernel).reshape(16, 12, 3, 3)
    return layer


LAYERS = {
    "linear": lambda: nn.Linear(12, 16),
    "complex linear": lambda: nn.Linear(12, 16, dtype=torch.cdouble),
    "complex": lambda: nn.Conv1d(12, 16, 3, dtype=torch.cdouble),
    "strided": lambda: nn.Conv1d(12, 16, 5, stride=2, padding=3, dilation=2),
    "uneven": lambda: nn.Conv2d(12, 16, (3, 2), stride=(2, 1), padding=(0, 2), bias=False),
    "same": lambda: nn.Conv2d(12, 16, (2, 3), padding="same", dilation=2, padding_mode="reflect"),
    "valid": lambda: nn.Conv2d(12, 16, 3, padding="valid"),
    "circular": lambda: nn.Conv3d(12, 16, (2, 3, 1), padding=1, padding_mode="circular"),
    "pointwise": lambda: nn.Conv2d(12, 16, 1, stride=2, padding=1),
    "one input": lambda: nn.Conv2d(1, 16, 5, padding=2, padding_mode="replicate"),
    "few outputs": lambda: nn.Conv2d(12, 2, 3),
}


@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("name", LAYERS)
def test_a_replacement_acts_as_the_layer_with_its_reconstructed_weight(name, method, rank):
    layer = LAYERS[name]()
    small = compress(layer, rank, method=method)
    assert isinstance(small, Factorized)
    row = small.compression_report.layers[""]
    assert row.parameters_after == size(small) < size(layer) == row.parameters_before
    residual = (small.weight - layer.weight).norm() / layer.weight.norm()
    assert row.relative_error == pytest.approx(residual.item(), abs=1e-5)
    assert row.relative_error < 1
    layer.weight.data = small.weight.detach()
    _, inputs, *kernel = layer.weight.shape
    x = torch.randn(2, inputs, *[7] * len(kernel), dtype=layer.weight.dtype)
    assert_close(small(x), layer(x))


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_a_kernel_of_low_rank_is_recovered(method, scale):
    layer = of_rank(3)
    layer.weight.data *= scale
    assert error(compress(layer, 3, method=method), layer) < 1e-5


def test_a_matrix_gets_its_best_approximation():
    layer = nn.Linear(12, 16)
    values = torch.linalg.svdvals(layer.weight.detach())
    assert error(compress(layer, (5, 4)), layer) == pytest.approx(values[4:].norm() / values.norm())


def test_a_pair_is_outputs_then_inputs_and_a_full_side_has_no_stage():
    assert compress(nn.Conv2d(12, 16, 3), (5, 4)).core.weight.shape == (5, 4, 3, 3)
    small = compress(nn.Conv2d(3, 16, 3), 5)
    assert (small.reduce, small.compression_report.ranks) == (None, {"": (5, 3)})
    assert (small.in_channels, small.out_channels, small.kernel_size) == (3, 16, (3, 3))


def test_cp_components_stay_bounded_and_balanced_where_a_free_fit_diverges():
    layer, (a, b) = nn.Conv1d(8, 8, 8), torch.eye(8)[:2]
    terms = [(a, a, b), (a, b, a), (b, a, a)]  # of rank 3, but a limit of tensors of rank 2
    layer.weight.data = sum(torch.einsum("i,j,k", *term) for term in terms)
    layer.weight.data += 0.02 * torch.randn(8, 8, 8)
    small = compress(layer, 2, method="cp")
    stages = small.reduce.weight, small.core.weight, small.expand.weight.transpose(0, 1)
    norms = torch.stack([stage.flatten(1).norm(dim=1) for stage in stages])
    assert_close(norms, norms[:1].expand(3, 2))
    assert norms.prod(0).max() < 3 * layer.weight.norm()
    assert error(small, layer) < 0.3


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.double], ids=str)
def test_dtype_mode_and_frozen_weights_are_kept(method, dtype):
    layer = of_rank(3).to(dtype).eval()
    layer.weight.requires_grad = False
    small = compress(layer, 3, method=method)
    assert not any(part.training for part in small.modules())
    for name, parameter in small.named_parameters():
        assert (parameter.dtype, parameter.requires_grad) == (dtype, name.endswith("bias"))
    assert small.compression_report.layers[""].relative_error == pytest.approx(
        error(small, layer), abs=1e-12
    )
    assert small(torch.ones(1, 12, 4, 4, dtype=dtype)).dtype == dtype


def test_the_result_trains_and_the_original_is_untouched(method):
    original, x, labels = network(), images(), torch.arange(8)
    before, generator = copy.deepcopy(original.state_dict()), torch.get_rng_state()
    small = compress(original, 4, method=method)
    assert torch.equal(generator, torch.get_rng_state())
    optimizer, losses = torch.optim.Adam(small.parameters(), lr=0.02), []
    for _ in range(20):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(small(x), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]
    assert all(parameter.grad is not None for parameter in small.parameters())
    assert_close(original.state_dict(), before, rtol=0, atol=0)
    assert not hasattr(original, "compression_report")


def test_the_result_survives_copies_and_state_dicts(method):
    small, x = compress(network(), budget=0.4, method=method).eval(), images()
    rebuilt = compress(network(), small.compression_report.ranks, method=method).eval()
    rebuilt.load_state_dict(small.state_dict())
    for twin in (copy.deepcopy(small), pickle.loads(pickle.dumps(small)), rebuilt):
        assert torch.equal(twin(x), small(x))
        assert twin.compression_report.ranks == small.compression_report.ranks


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")
def test_the_result_compiles_and_scripts(method):
    small, x = compress(network(), 4, method=method).eval(), images()
    assert_close(torch.compile(small, backend="eager", fullgraph=True)(x), small(x))
    assert_close(torch.jit.script(small)(x), small(x))


@pytest.mark.parametrize("bound", [0.3, 0.7])
def test_max_error_is_met_closely(method, bound):
    original = network()
    small = compress(original, max_error=bound, method=method)
    replaced = small.compression_report.ranks
    assert replaced
    for name in replaced:
        assert 0.7 * bound < error(small[int(name)], original[int(name)]) <= bound


def test_max_error_finds_a_planted_rank_or_leaves_the_layer(method):
    ranks = compress(of_rank(3, noise=0.01), max_error=0.02, method=method).compression_report.ranks
    assert ranks == {"": 3 if method == "cp" else (3, 3)}
    rounded = compress(of_rank(3).bfloat16(), max_error=1e-4, method=method)
    assert "would not shrink" in rounded.compression_report.skipped[""]


@pytest.mark.parametrize(("budget", "allowed"), [(0.5, 1725), (900, 900)])
def test_a_budget_is_nearly_spent(method, budget, allowed):
    small = compress(network(), budget=budget, method=method)
    assert 0.95 * allowed < size(small) == small.compression_report.parameters_after <= allowed


def test_a_budget_goes_to_the_layer_that_needs_it(method):
    pair = nn.ModuleList([of_rank(2, noise=0.01), of_rank(40)])
    easy, hard = compress(pair, budget=0.3, method=method).compression_report.layers.values()
    assert hard.parameters_after > 4 * easy.parameters_after
    assert easy.relative_error < 0.05


def test_allocation_is_close_to_the_best():
    rng, ranks = np.random.default_rng(0), np.arange(1, 13)
    ladders = [
        Ladder.of(ranks, n * ranks, rng.uniform(0.5, 0.9) ** ranks, 11 * n) for n in (3, 5, 8)
    ]

    def total(field, rungs):
        return sum(getattr(ladder, field)[r] for ladder, r in zip(ladders, rungs, strict=True))

    for allowed in (16, 60, 120, 176):
        choices = [
            r for r in itertools.product(range(11), repeat=3) if total("costs", r) <= allowed
        ]
        found = tuple(allocate(ladders, allowed))
        assert found in choices
        assert total("losses", found) <= 1.2 * min(total("losses", r) for r in choices)


def test_the_search_ends_near_the_lowest_passing_rung_from_any_guess():
    for lowest, guess in itertools.product([0, 1, 17, 150, 199, 200], [0, 20, 199, 200]):
        assert lowest <= lowest_passing(lowest.__le__, guess, 200) <= 1.04 * lowest


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rank": 4, "layers": "body"}, {"body.0", "body.3", "body.6"}),
        ({"rank": 4, "layers": ["*.3", "head"]}, {"body.3", "head"}),
        ({"rank": 4, "layers": lambda _, layer: isinstance(layer, nn.Linear)}, {"body.6", "head"}),
        ({"rank": {"body.3": (4, 2), "head": 1}}, {"body.3", "head"}),
    ],
)
def test_only_the_selected_layers_are_replaced(options, expected):
    small = compress(nn.ModuleDict({"body": network(), "head": nn.Linear(10, 10)}), **options)
    assert {name for name, m in small.named_modules() if isinstance(m, Factorized)} == expected
    assert set(small.compression_report.skipped.values()) == {"it was not selected"}


def test_a_layer_used_twice_stays_shared():
    layer = nn.Linear(12, 12)
    small = compress(nn.Sequential(layer, nn.ReLU(), layer), {"2": 2})
    assert isinstance(small[0], Factorized)
    assert small[0] is small[2]


class Doubling(nn.Linear):
    def forward(self, input):
        return 2 * super().forward(input)


def altered(change):
    layer = nn.Linear(12, 12)
    with torch.no_grad():
        change(layer)
    return layer


def tied():
    pair = nn.Sequential(nn.Embedding(12, 12), nn.Linear(12, 12))
    pair[1].weight = pair[0].weight
    return pair


LEFT = [
    (lambda: nn.Conv2d(12, 12, 3, groups=2), "2 groups"),
    (lambda: nn.ConvTranspose2d(12, 12, 3), "transposed"),
    (lambda: Doubling(12, 12), "own forward"),
    (lambda: parametrizations.weight_norm(nn.Linear(12, 12)), "parametrized"),
    (lambda: prune.l1_unstructured(nn.Linear(12, 12), "weight", 0.5), "parametrized"),
    (lambda: altered(lambda layer: layer.register_forward_hook(print)), "hooks"),
    (lambda: altered(lambda layer: layer.register_buffer("mask", torch.ones(1))), "holds more"),
    (lambda: altered(lambda layer: layer.weight.zero_()), "only zeros"),
    (lambda: altered(lambda layer: layer.weight[0].fill_(torch.nan)), "NaN"),
    (lambda: nn.Linear(12, 12, device="meta"), "no values"),
    (lambda: nn.LazyLinear(12), "not initialized"),
    (tied, "tied"),
    (lambda: nn.MultiheadAttention(12, 2), "reads its weight"),
    (lambda: nn.Linear(4, 4), "would not shrink at rank 2"),
    (lambda: compress(nn.Linear(24, 24), 8), "part of a compressed layer"),
]


@pytest.mark.parametrize(("build", "reason"), LEFT, ids=[reason for _, reason in LEFT])
def test_what_cannot_be_handled_is_left_with_the_reason(build, reason):
    module = build()
    result = compress(module, 2)
    report = result.compression_report
    assert result is not module
    assert list(result.state_dict()) == list(module.state_dict())
    assert report.layers
    assert all(reason in row.reason for row in report.layers.values())
    assert reason in str(report)


@pytest.mark.filterwarnings("ignore:.*nested tensors:UserWarning")
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_a_transformer_runs_its_feed_forward_layers_compressed(training, padded, monkeypatch):
    layer = nn.TransformerEncoderLayer(12, 2, 48, dropout=0, activation="gelu", batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2).train(training)
    small, x = compress(encoder, budget=0.7), torch.randn(3, 5, 12)
    padding = torch.arange(5) >= torch.tensor([[5], [3], [4]]) if padded else None
    assert len(small.compression_report.ranks) == 4
    with torch.no_grad():
        for name in small.compression_report.ranks:
            encoder.get_submodule(name).weight.copy_(small.get_submodule(name).weight)
        expected = encoder(x, src_key_padding_mask=padding)
        monkeypatch.delattr(torch, "_transformer_encoder_layer_fwd")
        assert_close(small(x, src_key_padding_mask=padding), expected)


def test_a_parent_that_reads_the_weight_still_works_and_trains():
    small, x = compress(nn.Linear(12, 16), 3), torch.randn(2, 12)
    output = nn.functional.linear(x, small.weight, small.bias)
    assert_close(output, small(x))
    assert all(slope.any() for slope in torch.autograd.grad(output.sum(), [*small.parameters()]))


def test_the_report_is_a_table():
    report = compress(nn.Sequential(of_rank(3), nn.Linear(2, 2)), 3).compression_report
    assert str(report).splitlines() == [
        "layer         rank  before  after   error",
        "0              3×3   1,744    181  0.0000",
        "1                        6      6          left: it would not shrink at rank 3",
        "whole module         1,750    187",
    ]


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({}, ValueError, "exactly one of rank, max_error and budget; got none"),
        ({"rank": 2, "budget": 0.5}, ValueError, "got rank and budget"),
        ({"rank": 0.5}, TypeError, "rank must be an integer"),
        ({"rank": (2, 2, 2)}, ValueError, "or a pair"),
        ({"rank": (2, 2), "method": "cp"}, ValueError, "takes one integer"),
        ({"rank": {"1": 2}}, ValueError, r"rank names \['1'\]"),
        ({"rank": 2, "method": "tt"}, ValueError, "method must be one of"),
        ({"rank": 2, "layers": "stem"}, ValueError, "'stem', which matches no"),
        ({"rank": 2, "layers": 3}, TypeError, "layers must be names"),
        ({"max_error": -1}, ValueError, "max_error must be finite"),
        ({"budget": 1.5}, ValueError, "a share up to 1.0"),
        ({"budget": 100}, ValueError, "needs at least"),
    ],
)
def test_bad_arguments_are_named(options, kind, message):
    with pytest.raises(kind, match=message):
        compress(network(), **options)


def test_optional_modules_load_on_first_use_or_say_what_to_install():
    program = """
import sys, tensorcore as tc
assert not {"torch", "sklearn"} & set(sys.modules)
sys.modules.update(torch=None, sklearn=None)
for name in ("nn", "sklearn"):
    try:
        getattr(tc, name)
    except ImportError as error:
        print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "pip install torch" in output
    assert "pip install scikit-learn" in output
    assert tc.nn.compress is compress
    assert not hasattr(tc, "networks")
