"""Process-wide settings that several threads may need at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


class SharedSetting:
    """Holds a process-wide setting while anyone needs it, and restores it after the last.

    `apply(level)` is a context that makes the setting. Of the levels wanted at one time, the
    highest is in force.
    """

    def __init__(self, apply: Callable[[int], AbstractContextManager[object]]) -> None:
        self._apply = apply
        self._lock = threading.Lock()
        self._wanted: list[int] = []
        self._in_force: int | None = None
        self._undo = ExitStack()

    @contextmanager
    def hold(self, level: int = 0) -> Iterator[None]:
        try:
            self._change(self._wanted.append, level)
            yield
        finally:
            self._change(self._wanted.remove, level)

    def _change(self, edit: Callable[[int], None], level: int) -> None:
        with self._lock:
            edit(level)
            highest = max(self._wanted, default=None)
            if highest != self._in_force:
                self._undo.close()
                self._in_force = highest
                if highest is not None:
                    self._undo.enter_context(self._apply(highest))
