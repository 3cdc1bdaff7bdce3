"""`HumanApprovalQueue`, and waiting on it."""

import asyncio
import concurrent.futures.thread  # noqa: F401
import contextlib
import functools
import inspect
import logging
import os
import threading
from collections.abc import Callable, Collection, Generator, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from gate._native import Queue, StoreError, ValidationResult

if TYPE_CHECKING:
    from gate._monitor import GateMonitor

Callback = TypeVar("Callback", bound=Callable[..., object])

# Unlike `atexit`, this runs while thread pools still take work, since they were imported, and so registered, first.
threading._register_atexit(Queue.finish_callbacks)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class ApprovalRequest:
    request_id: str
    status: Literal["pending", "approved", "used", "rejected", "expired", "cancelled"]
    agent_id: str
    tenant_id: str
    conversation: str | None
    tool_name: str
    tool_args: dict[str, Any]
    reason: str
    rules: list[str]
    request: str | None
    """What the user asked for."""
    context: dict[str, Any]
    recent_calls: list[dict[str, Any]]
    created_at: datetime
    expires_at: datetime
    approver_id: str | None
    note: str | None
    approved_by: list[str]


def _request(fields: dict[str, Any]) -> ApprovalRequest:
    fields.update({key: datetime.fromisoformat(fields[key]) for key in ("created_at", "expires_at")})
    return ApprovalRequest(**fields)


class HumanApprovalQueue:
    """The calls that wait for a person.

    Without `store`, it uses the store of the monitor that it is given to, or else memory. With one, it can decide
    another process's requests.
    """

    def __init__(
        self, store: str | os.PathLike[str] | None = None, *, key: str | os.PathLike[str] | None = None
    ) -> None:
        self._native = None if store is None else Queue(os.fspath(store), None if key is None else os.fspath(key))
        self._agents: set[str] = set()
        self._callbacks: list[tuple[Callable[[ApprovalRequest], object], set[str] | None]] = []

    def get_pending_requests(self, tenant_id: str | None = None) -> list[ApprovalRequest]:
        """Oldest first, with their exact arguments."""
        return [_request(fields) for fields in self._native.pending(tenant_id)] if self._native else []

    def get_request(self, request_id: str) -> ApprovalRequest | None:
        fields = self._native.get(request_id) if self._native else None
        return _request(fields) if fields else None

    def approve(self, request_id: str, approver_id: str, note: str | None = None, *, remember: bool = False) -> bool:
        """Let the call run, once. False if the request is no longer pending.

        With `remember`, its values have provenance for the rest of the conversation.
        """
        return self._open().answer(request_id, True, approver_id, note, remember)

    def reject(self, request_id: str, approver_id: str, note: str | None = None) -> bool:
        """Refuse the call; the model is told the note. False if the request is no longer pending."""
        return self._open().answer(request_id, False, approver_id, note, False)

    def cancel(self, request_id: str) -> bool:
        """Withdraw a request, or an approval that has not been used."""
        return self._open().cancel(request_id)

    def subscribe(self, callback: Callback, tenants: Collection[str] | None = None) -> Callback:
        """Call back, on another thread, when a request is made and when it is decided, expires or is cancelled."""
        self._callbacks.append(
            (callback, None if tenants is None else {tenants} if isinstance(tenants, str) else set(tenants))
        )
        self._listen()
        return callback

    def _attach(self, native: Queue, agent_id: str) -> None:
        self._native = native
        self._agents.add(agent_id)
        self._listen()

    def _listen(self) -> None:
        for agent_id in self._agents if self._callbacks else ():
            self._open().listen(agent_id, self._announce)

    def _announce(self, fields: dict[str, Any]) -> None:
        request, failures = _request(fields), []
        for callback, tenants in list(self._callbacks):
            try:
                if (tenants is None or request.tenant_id in tenants) and inspect.iscoroutine(work := callback(request)):
                    asyncio.run(work)
            except Exception as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def _open(self) -> Queue:
        if self._native is None:
            raise StoreError("this queue has no requests yet: give it to a monitor, or open it with a store")
        return self._native


def wait(monitor: "GateMonitor", verdict: ValidationResult) -> ValidationResult:
    while verdict._held:
        woken = threading.Event()
        with _waiting(monitor, verdict, woken.set) as seconds:
            woken.wait(seconds)
        verdict = monitor.validate_action(*verdict._held, verdict.request_id)
    return verdict


async def await_(monitor: "GateMonitor", verdict: ValidationResult) -> ValidationResult:
    loop = asyncio.get_running_loop()
    while verdict._held:
        woken = asyncio.Event()
        wake = functools.partial(loop.call_soon_threadsafe, woken.set)
        with _waiting(monitor, verdict, wake) as seconds, contextlib.suppress(TimeoutError):
            await asyncio.wait_for(woken.wait(), seconds)
        again = functools.partial(monitor.validate_action, *verdict._held, verdict.request_id)
        verdict = await asyncio.to_thread(again) if monitor._may_block(verdict.tool_name) else again()
    return verdict


@contextlib.contextmanager
def _waiting(monitor: "GateMonitor", verdict: ValidationResult, wake: Callable[[], object]) -> Iterator[float]:
    """Gives the longest time to wait. If the wait is cancelled or interrupted, nobody should still be asked."""
    queue, request_id = monitor._queue(), verdict.request_id
    assert queue and request_id and verdict._held
    logging.getLogger("gate").warning("Waiting for a person to answer request %s (see `gate approvals`)", request_id)
    try:
        seconds = queue.watch(request_id, wake)
    except StoreError:
        seconds = 1  # Deciding again reports the store's trouble.
    run_ends = monitor._time_limit(verdict._held[1])
    try:
        yield min(seconds, seconds if run_ends is None else run_ends, threading.TIMEOUT_MAX - 1) + 0.001
    except BaseException:
        with contextlib.suppress(StoreError):
            queue.cancel(request_id)
        raise


class PendingVerdict:
    """What `wait_for_approval` gives inside an event loop. Await it; any other use blocks for the verdict."""

    def __init__(self, monitor: "GateMonitor", verdict: ValidationResult) -> None:
        self._monitor = monitor
        self._verdict = verdict

    def __await__(self) -> Generator[Any, None, ValidationResult]:
        self._verdict = yield from await_(self._monitor, self._verdict).__await__()
        return self._verdict

    def __bool__(self) -> bool:
        return bool(self.is_allowed)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._verdict = wait(self._monitor, self._verdict)
        return getattr(self._verdict, name)
