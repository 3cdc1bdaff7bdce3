"""`wrap_agent`, and one adapter for each framework. Adapters translate; they never decide."""

from __future__ import annotations

from gate._monitor import GateMonitor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from gate._approvals import HumanApprovalQueue
    from gate._config import GateConfig

# Each framework's adapter module, and the package that must be installed for it.
_ADAPTERS = {
    "langgraph": ("langchain", "langgraph"),
    "langchain": ("langchain", "langchain_core"),
}


def wrap_agent(
    agent: Any,
    framework: str,
    config: GateConfig | None = None,
    *,
    tools: Iterable[Any] = (),
    monitor: GateMonitor | None = None,
    approval_queue: HumanApprovalQueue | None = None,
) -> Any:
    """Guard an agent that is already built. Give a `config`, or a `monitor` to share.

    Every tool that the agent calls in a run is decided. Tools that are found in the agent or listed in `tools` are
    also refused outside a run.
    """
    from importlib import import_module, util

    if framework not in _ADAPTERS:
        raise ValueError(f"unknown framework {framework!r}; expected one of: {', '.join(_ADAPTERS)}")
    if (config is None) == (monitor is None):
        raise TypeError("wrap_agent takes either a config or monitor=, and not both")
    if monitor is not None and approval_queue not in (None, monitor.approval_queue):
        raise TypeError("a shared monitor keeps its own queue: pass approval_queue to GateMonitor")
    adapter, package = _ADAPTERS[framework]
    if util.find_spec(package) is None:
        raise ImportError(f"{package} is not installed; install gate-guard with its [{framework}] extra")
    if monitor is None:
        assert config is not None
        monitor = GateMonitor(config, approval_queue)
    return import_module(f"gate.adapters.{adapter}").wrap(agent, monitor, list(tools))
