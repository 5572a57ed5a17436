"""Fast tensor decompositions on NumPy, PyTorch, JAX and CuPy."""

import lazy_loader

__version__ = "0.2.0"

# The names are listed in __init__.pyi. Each loads on first use, so that importing stays light.
_load, _, _names = lazy_loader.attach_stub(__name__, __file__)
_NEEDED = {"nn": "torch", "sklearn": "scikit-learn"}
__all__ = [name for name in _names if name not in _NEEDED]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> object:
    try:
        return _load(name)
    except ModuleNotFoundError as error:
        if (package := _NEEDED.get(name)) is None:
            raise
        raise ImportError(
            f"tensorcore.{name} needs {package} ({error}); install it: pip install {package}"
        ) from error
