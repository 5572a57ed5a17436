"""The names of the hardware and the versions of the software that a benchmark ran on."""

import os
import platform
import re
import sys
from pathlib import Path

from tensorcore_backends import Array, backend_of

_LIBRARIES = ("tensorcore", "numpy", "torch", "jax", "jaxlib", "cupy")
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def describe_machine() -> dict[str, str]:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return {
        "processor": _processor(),
        "cores": str(cores),
        "system": platform.platform(),
        "python": platform.python_version(),
        **{name: os.environ[name] for name in _THREAD_LIMITS if name in os.environ},
    }


def loaded_versions() -> dict[str, str]:
    """Of the array and BLAS libraries that this process has loaded."""
    from threadpoolctl import threadpool_info

    modules = [sys.modules[name] for name in _LIBRARIES if name in sys.modules]
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {
        **{module.__name__: str(module.__version__) for module in modules},
        **{pool["internal_api"]: str(pool["version"]) for pool in pools},
    }


def hardware_of(array: Array) -> str:
    """The name of the processor or the card that holds `array`."""
    backend = backend_of(array)
    device = backend.device_of(array)
    if device == "cpu":
        return _processor()
    match backend.name:
        case "torch":
            return str(sys.modules["torch"].cuda.get_device_name(array.device))
        case "jax":
            return str(array.device.device_kind)
        case "cupy":
            properties = sys.modules["cupy"].cuda.runtime.getDeviceProperties(array.device.id)
            return str(properties["name"].decode())
    return device


def _processor() -> str:
    listing = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    named = re.search(r"model name\s*: (.*)", listing)
    return named[1] if named else platform.processor() or platform.machine()
