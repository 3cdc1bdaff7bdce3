"""`wrap_agent`, and one adapter for each framework. Adapters translate; they never decide."""

from __future__ import annotations

from _thread import RLock

from gate._monitor import GateMonitor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from gate._approvals import HumanApprovalQueue
    from gate._config import GateConfig

# Each framework's adapter module, the package that it needs, and the versions that it is tested with.
_ADAPTERS = {
    "langgraph": ("langchain", "langgraph", "langgraph 1.3 and langchain-core 1.9"),
    "langchain": ("langchain", "langchain_core", "langchain-core 1.9"),
    "openai-agents": ("openai_agents", "agents", "openai-agents 0.30"),
    "crewai": ("crewai", "crewai", "crewai 1.15"),
    "pydantic-ai": ("pydantic_ai", "pydantic_ai", "pydantic-ai-slim 2.85"),
}
_installed: dict[str, Exception | None] = {}
_installing = RLock()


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
    from importlib import util

    from gate.adapters._wrapped import Wrapped

    if framework not in _ADAPTERS:
        raise ValueError(f"unknown framework {framework!r}; expected one of: {', '.join(_ADAPTERS)}")
    if (config is None) == (monitor is None):
        raise TypeError("wrap_agent takes either a config or monitor=, and not both")
    if monitor is not None and approval_queue not in (None, monitor.approval_queue):
        raise TypeError("a shared monitor keeps its own queue: pass approval_queue to GateMonitor")
    adapter, package, tested = _ADAPTERS[framework]
    if util.find_spec(package) is None:
        raise ImportError(f"{package} is not installed; install gate-guard with its [{framework}] extra")
    module = _proven(adapter, tested)
    if monitor is None:
        assert config is not None
        monitor = GateMonitor(config, approval_queue)
    return module.wrap(agent.agent if isinstance(agent, Wrapped) else agent, monitor, list(tools))


def _proven(adapter: str, tested: str) -> Any:
    """The adapter, installed once for the process, and seen to stop a call."""
    from importlib import import_module

    from gate.adapters._canary import prove

    name = f"gate.adapters.{adapter}"
    with _installing:
        if adapter not in _installed:
            try:
                (module := import_module(name)).install()
                prove(module.CANARIES)
                _installed[adapter] = None
            except Exception as error:
                _installed[adapter] = error
    if cause := _installed[adapter]:
        raise ImportError(
            f"GATE cannot guard this version of the framework ({cause}); it is tested with {tested}"
        ) from cause
    return import_module(name)
