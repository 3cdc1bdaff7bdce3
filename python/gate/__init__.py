"""GATE decides every tool call of an LLM agent before it runs."""

import os

from gate import _native
from gate._config import AgentProfile, DataScope, GateConfig, ResourceBudget
from gate._errors import ToolExecutionBlocked
from gate._monitor import GateMonitor
from gate._native import VERSION, AgentState, PolicyError, StoreError, ToolCall, ValidationResult
from gate._scope import unguarded
from gate.adapters import wrap_agent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gate._approvals import ApprovalRequest, HumanApprovalQueue
else:

    def __getattr__(name):
        # These bring asyncio with them, which would slow down every `import gate`.
        if name not in ("ApprovalRequest", "HumanApprovalQueue"):
            raise AttributeError(f"module 'gate' has no attribute {name!r}")
        from gate import _approvals

        return getattr(_approvals, name)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=lambda: _native.after_fork(False),
        after_in_child=lambda: _native.after_fork(True),
    )

__version__ = VERSION

gateConfig = GateConfig
gateMonitor = GateMonitor

__all__ = [
    "AgentProfile",
    "AgentState",
    "ApprovalRequest",
    "DataScope",
    "GateConfig",
    "GateMonitor",
    "HumanApprovalQueue",
    "PolicyError",
    "ResourceBudget",
    "StoreError",
    "ToolCall",
    "ToolExecutionBlocked",
    "ValidationResult",
    "gateConfig",
    "gateMonitor",
    "unguarded",
    "wrap_agent",
]
