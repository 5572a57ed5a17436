"""Real tensors for the benchmarks."""

import sys
from pathlib import Path

import numpy as np
from scipy.io import loadmat

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
DORRIT_OUTLIERS = [1, 2, 4, 9]


def available(cases):
    """Each (name, loader, setting) with its data loaded, leaving out those that cannot be had."""
    for name, loader, setting in cases:
        try:
            yield name, loader(), setting
        except OSError as error:
            print(f"skipping {name}: {error}", file=sys.stderr)


def amino():
    return loadmat(SHARED / "amino" / "claus.mat")["X"]


def dorrit(outliers=True):
    """Fluorescence with the scatter cut out, and the known concentrations."""
    content = loadmat(SHARED / "dorrit" / "dorrit.mat", squeeze_me=True, struct_as_record=False)
    eem, known = content["EEM"], content["Y"].data.astype(float)
    emission, excitation = (eem.axisscale[mode, 0].astype(float) for mode in (1, 2))
    rows = (emission >= 251) & (emission <= 481)
    columns = (excitation >= 230) & (excitation <= 315)
    em, ex = emission[rows, None], excitation[columns]
    scatter = (em < ex + 20) | (np.abs(em - 2 * ex) < 20)
    tensor = np.where(scatter, np.nan, eem.data[:, rows][:, :, columns])
    dropped = [] if outliers else DORRIT_OUTLIERS
    return np.delete(tensor, dropped, axis=0), np.delete(known, dropped, axis=0)


def taxi():
    return loadmat(SHARED / "taxi" / "tensor.mat")["tensor"].astype(float)


def chromatograms():
    return np.load(SHARED / "hplc" / "solidago.npz")["X"]


def image_stack():
    """Tiles of scikit-image's photographs: 96 × 128 × 128."""
    from skimage import color, data

    grey = [data.camera(), data.moon(), data.brick(), data.grass(), data.gravel()]
    images = np.array([*(image / 255 for image in grey), color.rgb2gray(data.astronaut())])
    return images.reshape(-1, 4, 128, 4, 128).swapaxes(2, 3).reshape(-1, 128, 128)


def convolution_kernel():
    """A trained 128 × 128 × 3 × 3 kernel of ResNet-18."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    return weights["layer2.1.conv1.weight"].astype(float)
