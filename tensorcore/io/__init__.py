"""Reading data and models from files, and writing models. Nothing in a file is ever executed."""

from .data_file import load, load_slices
from .model_file import load_model, save_model

__all__ = ["load", "load_model", "load_slices", "save_model"]
