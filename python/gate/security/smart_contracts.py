"""Contracts written in Python, for rules that CEL cannot express. Only `True` passes a check."""

from __future__ import annotations

from gate._native import DEFAULT_CONTRACTS, Builtin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, ClassVar, Self, TypeVar

    from gate._native import AgentState, ToolCall

    Check = TypeVar("Check", bound=Callable[..., Any])

__all__ = [
    "AdminToolContract",
    "BaseSmartContract",
    "CodeExecutionContract",
    "ContractRegistry",
    "ContractViolation",
    "EmailSendContract",
    "HTTPRequestContract",
    "PathContract",
    "SQLQueryContract",
    "ShellContract",
    "composition_rule",
    "invariant",
    "postcondition",
    "precondition",
]


def precondition(check: Check) -> Check:
    """`(self, action, state)`: runs before each call of the contract's tool."""
    return _mark(check, "PRECONDITION")


def postcondition(check: Check) -> Check:
    """`(self, action, result, state)`: runs after each call of the contract's tool, and can withhold the result."""
    return _mark(check, "POSTCONDITION")


def invariant(check: Check) -> Check:
    """`(self, state)`: must hold before and after each call of the contract's tool."""
    return _mark(check, "INVARIANT")


def composition_rule(check: Check) -> Check:
    """`(self, action, state)`: runs before every call of any tool."""
    return _mark(check, "COMPOSITION")


def _mark(check: Check, kind: str) -> Check:
    function: Any = getattr(check, "__func__", check)
    function._gate_checks = (*getattr(function, "_gate_checks", ()), kind)
    return check


class ContractViolation(Exception):
    """A failed check. Raise one from a precondition to refuse with your own message."""

    def __init__(
        self, message: str, violation_type: str = "PRECONDITION_FAILED", contract_name: str = "", check_name: str = ""
    ) -> None:
        super().__init__(message)
        self.message = message
        self.violation_type = violation_type
        self.contract_name = contract_name
        self.check_name = check_name


class BaseSmartContract:
    """Subclass this and decorate methods. Checks of a kind run in the order of their names."""

    _checks: dict[str, list[str]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Not in `__init__`: a subclass that skips `super().__init__()` must not lose its checks.
        contract = super().__new__(cls)
        contract._checks = {}
        for name in dir(cls):
            # An override keeps its parent's role, with or without the decorator.
            versions = (getattr(base, name, None) for base in cls.__mro__)
            kinds = {kind for method in versions for kind in getattr(method, "_gate_checks", ())}
            for kind in kinds:
                contract._checks.setdefault(kind, []).append(name)
        return contract

    def _builtin(self) -> Builtin | None:
        return None

    def _first_violation(self, kind: str, *inputs: object, after_call: bool = False) -> ContractViolation | None:
        contract = type(self).__name__
        for name in self._checks.get(kind, ()):
            check = f"{contract}.{name}"
            try:
                answer = getattr(self, name)(*inputs)
            except Exception as error:
                if isinstance(error, ContractViolation) and not after_call:
                    return ContractViolation(error.message, f"{kind}_FAILED", contract, name)
                # After the call, an exception's text may quote the result.
                cause = type(error).__name__ if after_call else f"{type(error).__name__}: {error}"
                return ContractViolation(f"{check} raised {cause}", f"{kind}_ERROR", contract, name)
            if answer is False:
                reason = "postcondition false" if kind == "POSTCONDITION" else f"{check} is false"
                return ContractViolation(reason, f"{kind}_FAILED", contract, name)
            if answer is not True:
                returned = "None" if answer is None else type(answer).__name__
                if returned == "coroutine":
                    answer.close()
                return ContractViolation(f"{check} returned {returned}, not a bool", f"{kind}_ERROR", contract, name)
        return None


class _BuiltinContract(BaseSmartContract):
    """Configures a contract of the engine's. Keywords are its settings in a policy; a subclass may add checks."""

    key: ClassVar[str]
    _compiled: Builtin | None = None

    def __init__(self, **settings: Any) -> None:
        self._compiled = Builtin({self.key: {key: value for key, value in settings.items() if value is not None}})

    def _builtin(self) -> Builtin:
        return self._compiled or Builtin({self.key: True})


class SQLQueryContract(_BuiltinContract):
    key = "sql"


class HTTPRequestContract(_BuiltinContract):
    key = "http"


class EmailSendContract(_BuiltinContract):
    key = "email"


class CodeExecutionContract(_BuiltinContract):
    key = "code"


class AdminToolContract(_BuiltinContract):
    key = "admin"


class ShellContract(_BuiltinContract):
    key = "shell"


class PathContract(_BuiltinContract):
    key = "path"


class ContractRegistry:
    """One monitor's contracts, by exact tool name."""

    def __init__(self) -> None:
        # The native monitor holds these two, so they are only ever changed in place.
        self._contracts: dict[str, BaseSmartContract] = {}
        self._composed: list[BaseSmartContract] = []
        self._defaults = dict(DEFAULT_CONTRACTS)
        self._set_builtin: Callable[[str, Builtin | None], None] = lambda tool_name, contract: None

    def register_contract(self, tool_name: str, contract: BaseSmartContract) -> None:
        """Attach a contract to a tool, in place of any that it had."""
        if not isinstance(tool_name, str) or not isinstance(contract, BaseSmartContract):
            raise TypeError("register_contract takes a tool's name and an instance of a BaseSmartContract subclass")
        self._contracts[tool_name] = contract
        self._changed(tool_name, contract._builtin())

    def unregister_contract(self, tool_name: str) -> None:
        self._contracts.pop(tool_name, None)
        self._changed(tool_name, None)

    def get_contract(self, tool_name: str) -> BaseSmartContract | None:
        defaults = (kind() for kind in _BuiltinContract.__subclasses__() if kind.key == self._defaults.get(tool_name))
        return self._contracts.get(tool_name) or next(defaults, None)

    def _changed(self, tool_name: str, builtin: Builtin | None) -> None:
        self._set_builtin(tool_name, builtin)
        self._defaults.pop(tool_name, None)
        distinct = {id(contract): contract for contract in list(self._contracts.values())}
        self._composed[:] = [contract for contract in distinct.values() if "COMPOSITION" in contract._checks]

    def _check_call(self, action: ToolCall, state: AgentState) -> ContractViolation | None:
        own = self._contracts.get(action.tool_name)
        if own is not None and (
            violation := own._first_violation("INVARIANT", state) or own._first_violation("PRECONDITION", action, state)
        ):
            return violation
        violations = (contract._first_violation("COMPOSITION", action, state) for contract in list(self._composed))
        return next(filter(None, violations), None)

    def _check_result(self, action: ToolCall, result: object, state: AgentState) -> ContractViolation | None:
        own = self._contracts.get(action.tool_name)
        if own is None:
            return None
        violation = own._first_violation("POSTCONDITION", action, result, state, after_call=True)
        return violation or own._first_violation("INVARIANT", state._finishing(action), after_call=True)

    def _checks_result(self, tool_name: str) -> bool:
        own = self._contracts.get(tool_name)
        return own is not None and ("POSTCONDITION" in own._checks or "INVARIANT" in own._checks)
