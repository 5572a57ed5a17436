"""Planted tensors for the benchmarks."""

import numpy as np

import tensorcore as tc


def congruent_factor(rng, rows, rank, congruence):
    """Unit columns whose cosines all equal `congruence`, or are near it where rows < rank."""
    mixing = np.linalg.cholesky(congruence + (1 - congruence) * np.eye(rank)).T
    columns = rng.standard_normal((rows, rank))
    factor = (np.linalg.qr(columns)[0] if rows >= rank else columns) @ mixing
    return factor / np.linalg.norm(factor, axis=0)


def add_noise(rng, tensor, level):
    noise = rng.standard_normal(tensor.shape)
    return tensor + noise * (level * np.linalg.norm(tensor) / np.linalg.norm(noise))


def planted(shape, rank, congruence=0.0, noise=0.05, seed=0, spread=1.0):
    """A noisy tensor and its model. The component sizes span a factor of `spread`."""
    rng = np.random.default_rng(seed)
    factors = [congruent_factor(rng, rows, rank, congruence) for rows in shape]
    model = tc.CP(np.geomspace(1, 1 / spread, rank), factors)
    return add_noise(rng, model.full(), noise), model


def planted_nonnegative(shape, rank, noise=0.05, seed=0):
    rng = np.random.default_rng(seed)
    model = tc.CP(None, [rng.random((rows, rank)) for rows in shape])
    return add_noise(rng, model.full(), noise), model


def planted_tucker(shape, ranks, noise=0.05, seed=0):
    rng = np.random.default_rng(seed)
    factors = [rng.standard_normal(sizes) for sizes in zip(shape, ranks, strict=True)]
    return add_noise(rng, tc.Tucker(rng.standard_normal(ranks), factors).full(), noise)


def hide(tensor, share, seed=0):
    return np.where(np.random.default_rng(seed).random(tensor.shape) < share, np.nan, tensor)
