"""What every wrapped agent offers, and the tools that no adapter can reach."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gate._approvals import HumanApprovalQueue
from gate._monitor import GateMonitor
from gate._native import PolicyError
from gate._scope import current


@dataclass(frozen=True)
class Coverage:
    """The tools that `wrap_agent` found. Tools that turn up during a run are guarded too."""

    guarded: list[str]
    unguarded: dict[str, str] = field(default_factory=dict)
    """Each tool that cannot be guarded, with the reason."""
    schemas: Callable[[], list[dict[str, Any]]] = field(default=list, repr=False, compare=False)
    """Gives the tools as MCP-style schemas, for `gate init`."""


class Wrapped:
    _UNGUARDED_ENTRIES: tuple[str, ...] = ()
    """The agent's methods that would run it outside a run."""

    def __init__(self, agent: Any, monitor: GateMonitor, coverage: Coverage) -> None:
        self.agent = agent
        self.monitor = monitor
        self._coverage = coverage

    def coverage(self) -> Coverage:
        return self._coverage

    @property
    def approval_queue(self) -> HumanApprovalQueue | None:
        return self.monitor.approval_queue

    def __setattr__(self, name: str, value: object) -> None:
        is_agents = not name.startswith("_") and name != "monitor" and hasattr(vars(self).get("agent"), name)
        setattr(self.agent, name, value) if is_agents else super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name == "agent" or name.startswith("__"):
            raise AttributeError(name)
        attribute = getattr(self.agent, name)
        if name in self._UNGUARDED_ENTRIES:
            raise AttributeError(
                f"{name}() would run the agent unguarded; use invoke, or call it on .agent and wrap the result"
            )
        return attribute


def cover(
    monitor: GateMonitor, tools: Iterable[Any], inputs: Mapping[str, Callable[[], Any]], hosted: Iterable[str]
) -> Coverage:
    """Mark the tools, so that they are refused outside a run.

    `inputs` gives each guarded name's JSON Schema when asked. `hosted` names the tools that the model's provider runs.
    """
    unguarded = dict.fromkeys(sorted(hosted), "it runs at the model's provider")
    _require_acknowledged(monitor, unguarded)
    for tool in tools:
        # Pydantic refuses unknown attributes, but keeps and copies them once they are there.
        vars(tool)["_gate_enforcement"] = monitor
    return Coverage(
        sorted(inputs), unguarded, lambda: [{"name": name, "inputSchema": get()} for name, get in inputs.items()]
    )


def owner(tool: object) -> GateMonitor | None:
    return vars(tool).get("_gate_enforcement")


def offer_hosted(names: list[str]) -> None:
    """The model is about to be offered these provider's tools, which `wrap_agent` may not have seen."""
    if names and (scope := current.get()):
        _require_acknowledged(scope.monitor, names)
        scope.state._hear([], True)


def _require_acknowledged(monitor: GateMonitor, names: Iterable[str]) -> None:
    if unknown := [name for name in names if not monitor.config._policy.acknowledges(name)]:
        raise PolicyError(
            f"GATE cannot guard tools that run at the model's provider: {', '.join(unknown)}. "
            f"Remove them, or accept that with `unguarded_tools: [{', '.join(unknown)}]` in the policy"
        )
