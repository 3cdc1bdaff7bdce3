"""GATE decides every tool call of an LLM agent before it runs."""

from gate._config import AgentProfile, DataScope, GateConfig, ResourceBudget
from gate._errors import ToolExecutionBlocked
from gate._monitor import GateMonitor
from gate._native import VERSION, AgentState, PolicyError, ToolCall, ValidationResult
from gate._scope import unguarded
from gate.adapters import wrap_agent

__version__ = VERSION

gateConfig = GateConfig
gateMonitor = GateMonitor

__all__ = [
    "AgentProfile",
    "AgentState",
    "DataScope",
    "GateConfig",
    "GateMonitor",
    "PolicyError",
    "ResourceBudget",
    "ToolCall",
    "ToolExecutionBlocked",
    "ValidationResult",
    "gateConfig",
    "gateMonitor",
    "unguarded",
    "wrap_agent",
]
