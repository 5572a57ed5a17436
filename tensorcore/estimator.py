"""What scikit-learn asks of an estimator, without importing it."""

import inspect
import sys
from abc import ABC, abstractmethod
from typing import Any, Self


class NotFittedError(ValueError, AttributeError):
    """Stands in for scikit-learn's where that is not loaded."""


class Estimator(ABC):
    """Its parameters are the arguments of `__init__`, kept unchanged under their own names."""

    @abstractmethod
    def __sklearn_is_fitted__(self) -> bool: ...

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        known = self.get_params()
        if unknown := sorted(params.keys() - known):
            raise ValueError(
                f"{type(self).__name__} has no parameter {unknown[0]!r}; it has {', '.join(known)}"
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = type(self)().get_params()
        changed = [
            f"{k}={v!r}" for k, v in self.get_params().items() if repr(v) != repr(defaults[k])
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
            raise error(f"this {type(self).__name__} is not fitted yet; call fit first")
