import json
import os
from collections.abc import AsyncIterator, Sequence
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage

from examples.frameworks.shop import POLICY, REQUEST, SCRIPT, Turn, issue_refund
from gate import wrap_agent


def scripted(turns: Sequence[Turn]) -> FunctionModel:
    """Makes the calls for the latest prompt, then answers with all that its tools said."""

    def respond(messages: list[ModelMessage], _: object) -> ModelResponse:
        asked = max(
            n
            for n, message in enumerate(messages)
            if any(p.part_kind == "user-prompt" for p in message.parts)
            and not any(p.part_kind == "tool-return" for p in message.parts)
        )
        taken = sum(isinstance(message, ModelResponse) for message in messages[asked:])
        if taken < len(turns):
            return ModelResponse(
                [ToolCallPart(name, args) for name, args in turns[taken]], usage=RequestUsage(input_tokens=100)
            )
        told = [part for message in messages[asked + 1 :] if message.kind == "request" for part in message.parts]
        return ModelResponse([TextPart("\n".join(str(getattr(part, "content", "")) for part in told) or "nothing")])

    async def stream(messages: list[ModelMessage], info: object) -> AsyncIterator[Any]:
        for n, part in enumerate(respond(messages, info).parts):
            yield (
                part.content
                if isinstance(part, TextPart)
                else {n: DeltaToolCall(part.tool_name, json.dumps(part.args))}
            )

    return FunctionModel(respond, stream_function=stream)


if __name__ == "__main__":
    os.environ.update(PYDANTIC_AI_NO_VERSION_CHECK="1", PYDANTIC_AI_NO_BANNER="1")
    secure = wrap_agent(Agent(scripted(SCRIPT), tools=[issue_refund]), "pydantic-ai", POLICY)
    print(secure.run_sync(REQUEST).output)
