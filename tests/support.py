"""Planted problems and plain NumPy references for the tests."""

from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from tensorcore_backends import Backend, backend_of, map_arrays


class Place(NamedTuple):
    backend: Backend
    device: str

    @property
    def options(self):
        return {"backend": self.backend.name, "device": self.device}

    def put(self, tree):
        return map_arrays(lambda array: self.backend.from_host(array, self.device), tree)

    def holds(self, array):
        return self.backend.owns(array) and self.backend.device_of(array) == self.device

    def computing(self):
        return self.backend.computing(self.device)


def host(tree):
    return map_arrays(lambda array: backend_of(array).to_host(array), tree)


def draw(rng, shape, dtype="float64"):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def outer_sum(factors, weights=1):
    letters = ascii_lowercase[: len(factors)]
    subscripts = ",".join(f"{letter}z" for letter in letters) + "->" + letters
    return np.einsum(subscripts, factors[0] * weights, *factors[1:], optimize=True)


def with_noise(rng, tensor, level):
    noise = draw(rng, tensor.shape, tensor.dtype)
    return tensor + noise * float(level * np.linalg.norm(tensor) / np.linalg.norm(noise))


def planted(shape, rank, noise=0.0, seed=0, dtype="float64", weights=1):
    """A tensor of the given rank plus relative noise, and its factors."""
    rng = np.random.default_rng(seed)
    factors = [draw(rng, (size, rank), dtype) for size in shape]
    return with_noise(rng, outer_sum(factors, weights).astype(dtype), noise), factors


def true_error(tensor, model, weights=1):
    """The relative error over the observed entries, computed entry by entry in double precision."""
    tensor = np.asarray(tensor) * np.float64(1)
    observed = np.where(np.isnan(tensor), 0, weights)
    values = np.where(observed > 0, tensor, 0)
    peak = np.abs(values).max() or 1
    residual = np.abs(values - host(model.full())) / peak
    return np.sqrt(np.sum(observed * residual**2) / np.sum(observed * np.abs(values / peak) ** 2))


def similarity(factors, others):
    """The mean, over best-matched components, of the product of their cosines in all modes."""
    cosines = 1
    for left, right in zip(host(list(factors)), host(list(others)), strict=True):
        norms = np.outer(np.linalg.norm(left, axis=0), np.linalg.norm(right, axis=0))
        cosines = cosines * np.abs(left.conj().T @ right) / np.maximum(norms, 1e-300)
    return cosines[linear_sum_assignment(cosines, maximize=True)].mean()
