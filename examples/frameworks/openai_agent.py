import uuid
from collections.abc import Sequence
from typing import Any

from agents import Agent, Usage, function_tool, set_tracing_disabled
from agents.testing import ModelCall, ModelStep, ScriptedModel, assistant_message, function_call

from examples.frameworks.shop import POLICY, REQUEST, SCRIPT, Turn, issue_refund
from gate import wrap_agent


def scripted(turns: Sequence[Turn], requests: int = 100) -> ScriptedModel:
    """Makes the calls for the latest message, then answers with all that its tools said."""

    def respond(call: ModelCall) -> Any:
        items = call.input[max(n for n, item in enumerate(call.input) if item.get("role") == "user") :]
        told = [str(item["output"]) for item in items if "output" in item]
        answered = len(told)
        for turn in turns:
            if answered <= 0:
                return [function_call(name, args, call_id=uuid.uuid4().hex) for name, args in turn]
            answered -= len(turn)
        return [assistant_message("\n".join(told))]

    return ScriptedModel([ModelStep.respond(respond)] * requests, default_usage=Usage(requests=1, total_tokens=100))


if __name__ == "__main__":
    set_tracing_disabled(True)
    secure = wrap_agent(
        Agent("support", model=scripted(SCRIPT), tools=[function_tool(issue_refund)]), "openai-agents", POLICY
    )
    print(secure.run_sync(REQUEST).final_output)
