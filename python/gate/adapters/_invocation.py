"""One call of a wrapped agent: its run, its deadline, and the way out for a refusal."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Self, TypeVar

from gate._errors import Abort, ToolExecutionBlocked, timed_out
from gate._guard import Pauses
from gate._monitor import GateMonitor, end_run, id_text
from gate._native import AgentState
from gate._scope import Scope, current, entered
from gate.adapters._wrapped import Coverage

T = TypeVar("T")
_END: Any = object()


class Invocation:
    """Joins the enclosing run where it can. Otherwise it opens one, with that run's tenant, context and deadline."""

    def __init__(self, monitor: GateMonitor, request: str | None, conversation: object, coverage: Coverage) -> None:
        self._has_hosted_tools = bool(coverage.unguarded)
        self._monitor = monitor
        self._request = request and _encodable(request)
        self._conversation = id_text(conversation)
        # Read now: a stream may be consumed after the block that made it has ended.
        self._outer = current.get()
        self._worker: ThreadPoolExecutor | None = None
        self.resumes: str | None = None
        """The approval request whose paused run this call takes up."""
        self.said: list[str] = []
        """The user's messages in the input, oldest first."""
        self.has_history = False
        """The model will be shown earlier turns, which may hold tool output that GATE never saw."""
        self.make_pauses: Callable[[AgentState], Pauses] | None = None

    @property
    def is_nested(self) -> bool:
        return _is_inside_agent(self._outer)

    def __enter__(self) -> Self:
        outer = self._outer or current.get()
        depth = outer.depth if outer else 0
        # Inside a tool or another agent, the input was written by a model.
        is_nested = _is_inside_agent(outer)
        request = None if is_nested else self._request
        host = outer if outer and outer.monitor is self._monitor else None
        if self.resumes:
            state: AgentState | None = self._monitor._resume(self.resumes)
            joined = host.state if host and state and host.state._become(state) else None
        else:
            state, joined = None, self._joinable(host, request) if host else None
        self._owns_run = joined is None
        self._is_outermost = not (outer and outer.in_agent)
        self.scope = Scope(self._monitor, joined or state or self._open(outer, request), depth, in_agent=True)
        self.scope.pauses = self.make_pauses(self.scope.state) if self.make_pauses else None
        is_apart = is_nested and joined is None
        if outer and is_apart:
            # Text passes between the two conversations unseen.
            outer.state._hear([], True)
        said = self.said if not is_nested and self.scope.state.request == self._request else []
        is_exposed = self.has_history or self._has_hosted_tools or is_apart
        if said[1:] or is_exposed:
            self.scope.state._hear([_encodable(text) for text in said], is_exposed)
        return self

    def _joinable(self, outer: Scope, request: str | None) -> AgentState | None:
        if outer.siblings is None:
            return outer.state if outer.depth or self._conversation in (None, outer.state.conversation) else None
        if outer.state._has_ended():
            return None
        if outer.state._adopt(self._conversation, request):
            return outer.state
        return outer.siblings.get(self._conversation) or outer.siblings.setdefault(
            self._conversation, self._open(outer, request)
        )

    def _open(self, outer: Scope | None, request: str | None) -> AgentState:
        inherited = outer.state.conversation if outer and outer.in_agent else None
        conversation = inherited if self._conversation is None else self._conversation
        return self._monitor._open(request, conversation, None, None, outer.state if outer else None)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._worker:
            self._worker.shutdown(wait=False)
        refusal = _refusal(error)
        if self.scope.pauses:
            self.scope.pauses.close(refusal or error)
        if self._owns_run:
            end_run(self.scope.state, refusal or error)
        if refusal and self._is_outermost:
            raise refusal from None

    def call(self, step: Callable[[], T]) -> T:
        """With a deadline, the step runs on another thread, so that the wait can end without a signal."""
        with entered(self.scope):
            seconds = self._monitor._time_limit(self.scope.state)
            if seconds is None:
                return step()
            if self._worker is None:
                self._worker = ThreadPoolExecutor(1, "gate-run")
                self._context = contextvars.copy_context()
        if seconds > 0:
            future = self._worker.submit(self._context.run, step)
            if wait([future], seconds).done:
                return future.result()
        raise timed_out()

    async def acall(self, step: Callable[[], Awaitable[T]]) -> T:
        async with self.active():
            return await step()

    @contextlib.asynccontextmanager
    async def active(self) -> AsyncIterator[None]:
        """Inside the run, until its deadline."""
        seconds = self._monitor._time_limit(self.scope.state)
        if seconds == 0:
            raise timed_out()
        try:
            async with asyncio.timeout(seconds) as timeout:
                with entered(self.scope):
                    yield
        except TimeoutError:
            if timeout.expired():
                raise timed_out() from None
            raise

    @contextlib.contextmanager
    def unwrapping_refusals(self) -> Iterator[None]:
        """For code that reads the outcome of a run after `__exit__`."""
        try:
            yield
        except BaseException as error:
            if (refusal := _refusal(error)) and self._is_outermost:
                raise refusal from None
            raise

    def stream(self, start: Callable[[], Iterator[T]]) -> Generator[T, None, None]:
        """The scope is current only while the agent works, so the consumer's own code is never inside the run."""
        with self:
            items = self.call(lambda: iter(start()))
            try:
                while (item := self.call(lambda: next(items, _END))) is not _END:
                    yield item
            finally:
                self._close(getattr(items, "close", lambda: None))

    async def astream(self, start: Callable[[], AsyncIterator[T]]) -> AsyncGenerator[T, None]:
        with self:
            async with contextlib.aclosing(self.items(start)) as items:
                async for item in items:
                    yield item

    async def items(self, start: Callable[[], AsyncIterator[T]]) -> AsyncGenerator[T, None]:
        with entered(self.scope):
            items = aiter(start())
        try:
            while (item := await self.acall(lambda: anext(items, _END))) is not _END:
                yield item
        finally:
            if close := getattr(items, "aclose", None):
                with entered(self.scope):
                    await close()

    def _close(self, close: Callable[[], None]) -> None:
        if self._worker:
            # After a timeout the worker is still inside the stream, so closing has to queue behind it.
            with contextlib.suppress(RuntimeError):
                self._worker.submit(self._context.run, close)
        else:
            with entered(self.scope):
                close()


def _is_inside_agent(scope: Scope | None) -> bool:
    return scope is not None and (scope.in_agent or scope.depth > 0)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _refusal(error: BaseException | None) -> ToolExecutionBlocked | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_refusal, error.exceptions)), None)
    return error.refusal if isinstance(error, Abort) else None
