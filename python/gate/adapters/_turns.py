"""One call at a time works on a conversation that can pause, in any process.

Otherwise a resume could overtake the call that is still pausing, and run its finished tools again.
"""

import asyncio
import contextlib
import threading
import time
from collections.abc import Iterator

from gate._monitor import GateMonitor
from gate._native import Lease

_POLL_SECONDS = 0.02
# Who has each turn. A stream's reader may call the agent again before the stream has ended.
_holders: dict[tuple[int, str], object] = {}


class Turn:
    def __init__(self, monitor: GateMonitor, conversation: str | None) -> None:
        self._monitor, self._conversation = monitor, conversation
        self._lease: Lease | None = None

    def __enter__(self) -> "Turn":
        while not self._take(threading.get_ident()):
            time.sleep(_POLL_SECONDS)
        return self

    async def __aenter__(self) -> "Turn":
        while not self._take(asyncio.current_task()):
            await asyncio.sleep(_POLL_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        if self._lease:
            _holders.pop(self._key, None)
            self._lease.release()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    @contextlib.contextmanager
    def idle(self) -> Iterator[None]:
        """While a stream waits for its reader."""
        if self._lease:
            self._lease.set_idle(True)
        yield
        if self._lease:
            self._lease.set_idle(False)

    def _take(self, holder: object) -> bool:
        queue = self._monitor._queue()
        if queue is None or self._conversation is None:
            return True
        self._key = id(self._monitor), self._conversation
        if _holders.get(self._key) == holder:
            return True
        if lease := queue.lease(self._monitor.config._policy.agent_id, self._conversation):
            self._lease, _holders[self._key] = lease, holder
        return lease is not None
