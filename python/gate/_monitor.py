"""`GateMonitor` and the runs that it opens."""

from __future__ import annotations

from gate._config import GateConfig
from gate._errors import ToolExecutionBlocked, timed_out
from gate._native import AgentState, Monitor, Queue, ValidationResult
from gate._scope import Scope, entered
from gate.security.smart_contracts import ContractRegistry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import Timeout
    from collections.abc import Callable, Collection, Mapping
    from types import TracebackType
    from typing import Any, Self, TypeVar, overload
    from uuid import UUID

    from gate._approvals import HumanApprovalQueue

    Function = TypeVar("Function", bound=Callable[..., Any])
    Id = str | int | UUID


class GateMonitor(Monitor):
    """Enforces one policy, for any number of concurrent runs."""

    def __new__(cls, config: GateConfig, approval_queue: HumanApprovalQueue | None = None) -> Self:
        if not isinstance(config, GateConfig):
            raise TypeError("GateMonitor takes a GateConfig, such as GateConfig.from_file('gate.yaml')")
        queue = None
        if approval_queue is not None:
            queue = approval_queue._native or (None if config._policy.has_store else Queue(None, None))
        return super().__new__(cls, config._policy, ContractRegistry(), queue)

    def __init__(self, config: GateConfig, approval_queue: HumanApprovalQueue | None = None) -> None:
        self.config = config
        self.contract_registry._set_builtin = self._register
        self.approval_queue: HumanApprovalQueue | None = None
        """Where escalated calls wait. With a store there always is one; with no queue they are refused."""
        if queue := self._queue():
            from gate._approvals import HumanApprovalQueue

            self.approval_queue = approval_queue or HumanApprovalQueue()
            self.approval_queue._attach(queue, config._policy.agent_id)

    def add_barrier(self, name: str, function: Callable[[AgentState], object], kappa: float = 1) -> None:
        """The state is safe while `function` is not negative. No call may take more than `kappa` of its value."""
        if not isinstance(name, str) or not callable(function) or not 0 < kappa <= 1:
            raise ValueError("add_barrier takes a name, a function of the state, and a kappa above 0 and at most 1")
        self._barriers[:] = [*(other for other in self._barriers if other[0] != name), (name, function, kappa)]

    def wait_for_approval(self, verdict: ValidationResult) -> Any:
        """Wait until an escalated call is decided, and give its final verdict. Inside an event loop, await it."""
        import asyncio

        from gate._approvals import PendingVerdict, wait

        return PendingVerdict(self, verdict) if asyncio._get_running_loop() else wait(self, verdict)

    def run(
        self,
        request: str | None = None,
        conversation: Id | None = None,
        tenant_id: Id | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Run:
        """One user request, for `with` or `async with`. Rules read `context`, and share history by `conversation`."""
        return Run(self, lambda: self._open(request, id_text(conversation), id_text(tenant_id), context, None))

    if TYPE_CHECKING:

        @overload
        def tool(self, function: Function, /, *, name: str | None = ..., ignore: Collection[str] = ...) -> Function: ...
        @overload
        def tool(self, *, name: str | None = ..., ignore: Collection[str] = ...) -> Callable[[Function], Function]: ...
        def tool(self, *args: Any, **options: Any) -> Any: ...

    else:

        def tool(self, function=None, /, *, name=None, ignore=()):
            """Guard a sync or async function. Parameters in `ignore` are passed on unseen and uncopied."""
            from gate._functions import guard_function

            if function is None:
                return lambda function: guard_function(self, function, name, ignore)
            return guard_function(self, function, name, ignore)

    def __deepcopy__(self, memo: object) -> Self:
        # A copy of a guarded tool answers to the same monitor.
        return self


class Run:
    def __init__(self, monitor: GateMonitor, open_state: Callable[[], AgentState]) -> None:
        self._monitor = monitor
        self._open_state = open_state
        self._timeout: Timeout | None = None

    def __enter__(self) -> AgentState:
        self._state = self._open_state()
        scope = Scope(self._monitor, self._state)
        self._siblings: dict[str | None, AgentState] = {}
        scope.siblings = self._siblings
        self._entered = entered(scope)
        self._entered.__enter__()
        return self._state

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for state in (self._state, *self._siblings.values()):
            end_run(state, error)
        self._entered.__exit__()

    async def __aenter__(self) -> AgentState:
        state = self.__enter__()
        if (seconds := self._monitor._time_limit(state)) is not None:
            import asyncio

            self._timeout = await asyncio.timeout(seconds).__aenter__()
        return state

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if self._timeout is not None:
                await self._timeout.__aexit__(kind, error, traceback)
        except TimeoutError:
            error = timed_out()
            raise error from None
        finally:
            self.__exit__(kind, error, traceback)


def end_run(state: AgentState, error: BaseException | None) -> None:
    if isinstance(error, TimeoutError) and state.seconds_left == 0:
        state._end("EXHAUSTED")
    else:
        state._end("REJECTED" if isinstance(error, ToolExecutionBlocked) else "ANSWERING")


def id_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    from uuid import UUID

    if isinstance(value, bool) or not isinstance(value, int | UUID):
        raise TypeError(f"a tenant's or a conversation's id is a str, an int or a UUID, not {type(value).__name__}")
    return str(value)
