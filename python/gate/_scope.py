"""Which run the current thread or task is in."""

from __future__ import annotations

from contextvars import ContextVar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextvars import Token

    from gate._guard import GuardedCall, Pauses
    from gate._monitor import GateMonitor
    from gate._native import AgentState


class Scope:
    __slots__ = ("call", "cleared", "depth", "in_agent", "monitor", "pauses", "siblings", "state")

    def __init__(
        self,
        monitor: GateMonitor,
        state: AgentState,
        depth: int = 0,
        in_agent: bool = False,
        cleared: tuple[object, ...] = (),
        call: GuardedCall | None = None,
    ) -> None:
        self.monitor = monitor
        self.state = state
        self.depth = depth
        """How many tool calls enclose the code that is running."""
        self.in_agent = in_agent
        """Whether a wrapped agent is further up the stack."""
        self.cleared = cleared
        """The call that was just admitted: its name, then the ids of inner layers that must not decide it again."""
        self.call = call
        """The call whose body is running."""
        self.pauses: Pauses | None = None
        """Where the framework can pause for an approval, in place of waiting."""
        self.siblings: dict[str | None, AgentState] | None = None
        """In the host's own run: the runs that were opened beside it for other conversations, and end with it."""

    def clears(self, name: str, layer: object) -> bool:
        return layer is not None and id(layer) in self.cleared and self.cleared[0] == name

    def past(self, name: str, layers: tuple[object, ...]) -> Scope:
        """The same call, one layer further in."""
        return Scope(self.monitor, self.state, self.depth, self.in_agent, (name, *map(id, layers)), self.call)


current: ContextVar[Scope | None] = ContextVar("gate_scope", default=None)
guards_off: ContextVar[bool] = ContextVar("gate_unguarded", default=False)


class entered:
    """Makes a scope the current one for a block."""

    __slots__ = ("_scope", "_token")
    _token: Token[Scope | None]

    def __init__(self, scope: Scope | None) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._token = current.set(self._scope)

    def __exit__(self, *_: object) -> None:
        try:
            current.reset(self._token)
        except ValueError:
            raise RuntimeError(
                "a run must begin and end in the thread or task that calls the agent: open it in the request's handler"
            ) from None


class unguarded(entered):
    """Lets guarded tools be called with no decision, for tests and notebooks. A run opened inside is guarded."""

    __slots__ = ("_off",)

    def __init__(self) -> None:
        super().__init__(None)

    def __enter__(self) -> None:
        super().__enter__()
        self._off = guards_off.set(True)

    def __exit__(self, *_: object) -> None:
        guards_off.reset(self._off)
        super().__exit__()
