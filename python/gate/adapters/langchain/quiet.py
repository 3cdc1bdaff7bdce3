"""Keeps a tool's inner workings out of streams and callbacks while its result may still be withheld.

A retriever, chain or agent inside the tool would report the very text that the tool returns. So they run without the
caller's callbacks, and what the tool streams itself is held until the result has passed.
"""

import dataclasses
import sys
from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Any, cast

from langchain_core.callbacks import BaseCallbackManager, CallbackManager
from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

Writer = Callable[[Any], None]


class Quiet:
    def __init__(self) -> None:
        self._held: list[tuple[Writer, object]] = []
        self._tokens: list[Token[Any]] = []

    def __enter__(self) -> None:
        if config := var_child_runnable_config.get():
            self._tokens.append(var_child_runnable_config.set(self._config(config)))
        deltas: ContextVar[Writer | None] | None = getattr(
            sys.modules.get("langgraph.pregel._tools"), "_tool_call_writer", None
        )
        if deltas and (writer := deltas.get()):
            self._tokens.append(deltas.set(self._holding(writer)))

    def __exit__(self, *_: object) -> None:
        for token in self._tokens:
            token.var.reset(token)

    def arguments(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """The body's arguments, with quiet stand-ins for those that lead to the caller."""
        return {name: self._argument(value) for name, value in kwargs.items()}

    def finish(self, deliver: bool) -> None:
        held, self._held = self._held, []
        for writer, chunk in held if deliver else ():
            writer(chunk)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, BaseRunManager):
            return type(value)(run_id=value.run_id, handlers=[], inheritable_handlers=[])
        if isinstance(value, dict) and "callbacks" in value and "configurable" in value:
            return self._config(cast(RunnableConfig, value))
        if dataclasses.is_dataclass(value) and hasattr(value, "stream_writer"):
            return self._runtime(value)
        return value

    def _config(self, config: RunnableConfig) -> RunnableConfig:
        configurable = {key: value for key, value in config.get("configurable", {}).items() if key != "__pregel_stream"}
        if runtime := configurable.get("__pregel_runtime"):
            configurable["__pregel_runtime"] = self._runtime(runtime)
        # Custom events need a parent run, even with nobody listening.
        callbacks = config.get("callbacks")
        parent = callbacks.parent_run_id if isinstance(callbacks, BaseCallbackManager) else None
        return {**config, "configurable": configurable, "callbacks": CallbackManager([], parent_run_id=parent)}

    def _runtime(self, runtime: Any) -> Any:
        changes: dict[str, Any] = {"stream_writer": self._holding(runtime.stream_writer)}
        if hasattr(runtime, "config"):
            changes["config"] = self._config(runtime.config)
        return dataclasses.replace(runtime, **changes)

    def _holding(self, writer: Writer) -> Writer:
        return lambda chunk: self._held.append((writer, chunk))
