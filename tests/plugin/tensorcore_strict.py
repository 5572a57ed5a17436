"""A backend added by entry point, which allows nothing beyond the array API standard.

Its arrays live on a pretend accelerator, so a stray trip through NumPy raises.
"""

import array_api_strict as xp
import numpy as np

from tensorcore_backends import HOST, Backend

DEVICE = xp.Device("device1")


class StrictBackend(Backend):
    name = "strict"
    xp = xp

    def owns(self, array):
        return type(array).__module__.startswith("array_api_strict")

    def from_host(self, array, device):
        return xp.asarray(np.array(array), device=DEVICE)

    def to_host(self, array):
        return np.from_dlpack(array.to_device(xp.Device("CPU_DEVICE")), copy=True)

    def solve(self, matrices, rhs):
        return self.call_on_host(HOST.solve, rhs, matrices, rhs)

    def invert(self, matrices):
        return self.call_on_host(HOST.invert, matrices, matrices)

    def computing(self, device, precision="highest", *, double=True):
        return np.errstate(all="ignore")
