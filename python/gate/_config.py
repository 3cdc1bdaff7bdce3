"""A policy, from a file or from Python. The schema is in Rust; these classes only carry keys to it."""

from __future__ import annotations

from gate._native import Policy

# Importing `typing` would take longer than the rest of `import gate`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from os import PathLike
    from typing import Any


class _Section(dict[str, "Any"]):
    """Settings that can be read as attributes. `None` means that the key is left out."""

    def __init__(self, **settings: Any) -> None:
        super().__init__((key, value) for key, value in settings.items() if value is not None)

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"{key} is not set")
        return _Section(**self[key]) if type(self[key]) is dict else self[key]

    def __setattr__(self, key: str, value: object) -> None:
        raise AttributeError(f"{key} cannot be changed here; pass it when you build the policy")


class DataScope(_Section):
    """The databases, tables and endpoints that arguments may name."""

    def __init__(
        self,
        allowed_databases: Iterable[str] | None = None,
        allowed_tables: Mapping[str, Iterable[str]] | None = None,
        allowed_api_endpoints: Iterable[str] | None = None,
        **other: Any,
    ) -> None:
        super().__init__(
            allowed_databases=allowed_databases,
            allowed_tables=allowed_tables,
            allowed_api_endpoints=allowed_api_endpoints,
            **other,
        )


class ResourceBudget(_Section):
    """Limits on one run: `max_steps`, `max_loops_per_phase`, `max_refusals` and `max_cost_usd`."""


class AgentProfile(_Section):
    """What an agent may use. Other keys: `forbidden_tools`, `data_scope` and `resource_budget`."""

    def __init__(self, agent_id: str, allowed_tools: Iterable[str], **other: Any) -> None:
        super().__init__(agent_id=agent_id, allowed_tools=allowed_tools, **other)


class GateConfig:
    """A compiled policy, which never changes. Its keywords are a policy file's keys. Raises `PolicyError`."""

    __slots__ = ("_policy",)

    def __init__(self, agent_profile: Mapping[str, Any] | None = None, **settings: Any) -> None:
        self._policy = Policy.from_dict(_Section(agent_profile=agent_profile, **settings))

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> GateConfig:
        """Load a YAML or JSON policy."""
        return cls._of(Policy.from_file(path))

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> GateConfig:
        return cls._of(Policy.from_dict(settings))

    @classmethod
    def _of(cls, policy: Policy) -> GateConfig:
        config = object.__new__(cls)
        config._policy = policy
        return config

    def to_dict(self) -> dict[str, Any]:
        """The policy as written, with `${NAME}` not filled in."""
        return self._policy.to_dict()

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        return getattr(_Section(**self.to_dict()), key)

    def __repr__(self) -> str:
        return f"<GateConfig for {self.agent_profile.agent_id!r}>"
