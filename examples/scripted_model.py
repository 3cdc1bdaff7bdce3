"""A chat model that plays back a script, so that examples and tests need no key."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult

Turn = Sequence[tuple[str, dict[str, Any]]]
"""Tool calls that the model makes at once."""


class ScriptedModel(BaseChatModel):
    """Makes the script's calls for the user's latest message, then answers with the last thing that it was told."""

    script: Callable[[str], Sequence[Turn]]

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        asked = max(n for n, message in enumerate(messages) if isinstance(message, HumanMessage))
        taken = sum(isinstance(message, AIMessage) for message in messages[asked:])
        turns = self.script(messages[asked].text)
        if taken < len(turns):
            calls = [{"name": name, "args": args, "id": uuid.uuid4().hex} for name, args in turns[taken]]
            reply = AIMessage("", tool_calls=calls)
        else:
            reply = AIMessage(messages[-1].text)
        reply.usage_metadata = {"input_tokens": 90, "output_tokens": 10, "total_tokens": 100}
        return ChatResult(generations=[ChatGeneration(message=reply)])
