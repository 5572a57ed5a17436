"""Compressing a trained ResNet-18: one kernel against TensorLy, then the whole network."""

import copy
import itertools
import time
from functools import partial

import numpy as np
import tensorly
import torch
from tensorly.decomposition import partial_tucker
from torch import nn

import tensorcore as tc

from . import peers
from .timing import table, timed, times_sign

KERNEL = "layer2.1.conv1"
TUCKER_RANKS, TUCKER_ERROR = (64, 64), 0.5724
CP_RANK, CP_ERROR = 128, 0.566
TRAINING_STEPS = 8
PATIENCE = 5.0
"""The seconds after which a start of TensorLy's is cut off."""


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = normalized_convolution(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = normalized_convolution(outputs, outputs, 3, 1)
        shortcut = normalized_convolution(inputs, outputs, 1, stride) if stride > 1 else ()
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x):
        hidden = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(hidden)) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    """With the names of timm's checkpoint."""

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = normalized_convolution(3, 64, 7, 2)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(inputs, outputs), Block(outputs, outputs))
            for inputs, outputs in itertools.pairwise((64, 64, 128, 256, 512))
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def normalized_convolution(inputs, outputs, size, stride):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


def trained_network():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    network = ResNet18()
    network.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    return network.eval()


def fewest_iterations(fit, error_of, target):
    """The error and timing of `fit(iterations)`, with just enough of them to reach the target."""
    for iterations in range(1, 100):
        if (error := error_of(fit(iterations))) <= target:
            return error, timed(partial(fit, iterations), repeats=15)[1]
    raise RuntimeError(f"the fit ended at error {error}, above {target}")


def our_error(model):
    return model.report.relative_error


def tensorly_tucker(kernel, target):
    def fit(iterations):
        return partial_tucker(kernel, TUCKER_RANKS, modes=[0, 1], n_iter_max=iterations, tol=0)[0]

    def error_of(model):
        residual = tensorly.tenalg.multi_mode_dot(*model, modes=[0, 1]) - kernel
        return np.linalg.norm(residual) / np.linalg.norm(kernel)

    return fewest_iterations(fit, error_of, target)[1]


def tensorly_cp(kernel, target):
    return peers.tensorly_cp(kernel, CP_RANK, target, PATIENCE)


def race_tucker(kernel):
    def fit(iterations):
        return tc.tucker(kernel, (*TUCKER_RANKS, None, None), starts=1, tol=0, max_iter=iterations)

    error, ours = fewest_iterations(fit, our_error, TUCKER_ERROR)
    case = f"`tucker` to {times_sign(TUCKER_RANKS)}, stopped at {TUCKER_ERROR}"
    return case, error, ours, tensorly_tucker(kernel, TUCKER_ERROR)


def race_cp(kernel):
    def fit(iterations):
        return tc.cpd(kernel, CP_RANK, starts=1, tol=0, max_iter=iterations)

    error, ours = fewest_iterations(fit, our_error, CP_ERROR)
    case = f"`cpd` of {times_sign(kernel.shape)} at rank {CP_RANK}, stopped at {CP_ERROR}"
    return case, error, ours, tensorly_cp(kernel, CP_ERROR)


def race_compress(layer, method, rank, bound, peer):
    """Our whole call, against the peer's bare fit to the same error."""
    small, ours = timed(lambda: tc.nn.compress(layer, rank, method=method))
    error = small.compression_report.layers[""].relative_error
    if error > bound:
        raise RuntimeError(f"{method} ended at error {error}, above {bound}")
    return f'`compress(layer, {rank}, method="{method}")`', error, ours, peer(error)


def kernel_table(layer):
    kernel = layer.weight.detach().numpy()
    merged = kernel.reshape(*kernel.shape[:2], -1)
    races = [
        race_tucker(kernel),
        race_cp(kernel),
        race_cp(merged),
        race_compress(
            layer, "tucker", TUCKER_RANKS, TUCKER_ERROR, partial(tensorly_tucker, kernel)
        ),
        race_compress(layer, "cp", CP_RANK, CP_ERROR, partial(tensorly_cp, merged)),
    ]
    rows = [
        [case, f"{error:.4f}", ours, theirs, ratio(ours, theirs)]
        for case, error, ours, theirs in races
    ]
    title = f"ResNet-18's `{KERNEL}` in float32, both libraries to the same error"
    return table(title, ["case", "error", "tensorcore", "TensorLy", "ratio"], rows)


def ratio(ours, theirs):
    return f"{'' if theirs.reached else '> '}{theirs.seconds / ours.seconds:.1f}×"


@torch.no_grad()
def mismatch(network, small, images):
    """The relative distance of the outputs from the original's with reconstructed weights."""
    reference = copy.deepcopy(network)
    for name in small.compression_report.ranks:
        reference.get_submodule(name).weight.copy_(small.get_submodule(name).weight)
    expected = reference(images)
    return float((small(images) - expected).norm() / expected.norm())


def distil(small, images, targets):
    """The loss before and after a few steps toward the original's outputs."""
    optimizer, losses = torch.optim.Adam(small.parameters(), lr=1e-4), []
    for _ in range(TRAINING_STEPS + 1):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(small(images), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[0], losses[-1]


def network_row(network, **options):
    started = time.perf_counter()
    small = tc.nn.compress(network, **options)
    seconds, report = time.perf_counter() - started, small.compression_report
    images = torch.randn(4, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    distance = mismatch(network, small, images)
    before, after = distil(small, images, network(images).detach())
    if distance > 1e-4 or after >= before:
        raise RuntimeError(f"{options}: outputs differ by {distance}, loss {before} to {after}")
    return [
        ", ".join(f"`{name}={value!r}`" for name, value in options.items()),
        f"{seconds:.1f} s",
        f"{len(report.ranks)} of {len(report.layers)}",
        f"{report.parameters_after / report.parameters_before:.1%}",
        f"{max(row.relative_error for row in report.layers.values()):.3f}",
        f"{distance:.0e}",
        f"{before:.3g} → {after:.3g}",
    ]


def network_table(network):
    goals = [{"budget": 0.25}, {"max_error": 0.5}, {"method": "cp", "rank": CP_RANK}]
    header = [
        "goal", "time", "layers replaced", "parameters left", "worst layer's error",
        "output against reconstructed weights", f"loss over {TRAINING_STEPS} training steps",
    ]  # fmt: skip
    return table("The whole of ResNet-18", header, [network_row(network, **goal) for goal in goals])


def tables():
    network = trained_network()
    return kernel_table(network.get_submodule(KERNEL)) + "\n" + network_table(network)
