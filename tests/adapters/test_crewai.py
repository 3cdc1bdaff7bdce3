import asyncio

import pytest
from drivers import DRIVERS, SMALL, payer, paying
from helpers import config, refusal

from examples.frameworks.crew import Crew, Task, tool, worker
from gate import wrap_agent

TELL = {"on_block": "tell_model"}
INPUTS = {"request": "go"}


@pytest.fixture(params=DRIVERS)
def driver(request):
    return DRIVERS[request.param]


def secured(agent, **settings):
    return wrap_agent(agent, "crewai", config(**{"tools": SMALL, **settings}))


async def read(output):
    return [chunk async for chunk in await output]


async def inside_a_loop(agent):
    return await agent.kickoff("go")


KICKOFFS = {
    "one agent, in a loop": lambda crew: asyncio.run(inside_a_loop(secured(crew.agents[0]))),
    "kickoff_async": lambda crew: asyncio.run(crew.kickoff_async(INPUTS)),
    "kickoff_for_each": lambda crew: crew.kickoff_for_each([INPUTS]),
    "kickoff_for_each_async": lambda crew: asyncio.run(crew.kickoff_for_each_async([INPUTS])),
    "akickoff_for_each": lambda crew: asyncio.run(crew.akickoff_for_each([INPUTS])),
    "one agent": lambda crew: secured(crew.agents[0]).kickoff("go"),
    "one agent, async": lambda crew: asyncio.run(secured(crew.agents[0]).kickoff_async("go")),
    "stream": lambda crew: list(crew.kickoff(INPUTS)),
    "stream, akickoff": lambda crew: asyncio.run(read(crew.akickoff(INPUTS))),
    "stream, kickoff_async": lambda crew: asyncio.run(read(crew.kickoff_async(INPUTS))),
}


@pytest.mark.parametrize("way", KICKOFFS)
def test_every_kickoff(driver, ran, way):
    crew = driver.agent([tool(payer(ran))], [paying(5), paying(900)], stream=way.startswith("stream"))
    assert refusal(KICKOFFS[way], secured(crew)).code == "PRECONDITION_FAILED" and ran == [5]


def test_each_input_has_its_own_budget(driver, ran):
    secured(driver.agent([tool(payer(ran))], [paying(5)]), budget={"max_steps": 1}).kickoff_for_each([INPUTS] * 2)
    assert ran == [5, 5]


def test_refusals_leave_no_event_scope_open(driver, ran):
    from crewai.events.event_context import get_current_parent_id

    refusal(secured(driver.agent([tool(payer(ran))], [paying(900)])).kickoff, INPUTS)
    assert get_current_parent_id() is None and ran == []


def test_an_async_task(driver, ran):
    crew = driver.agent([tool(payer(ran))], [paying(5), paying(900)], task={"async_execution": True})
    assert refusal(secured(crew).kickoff, INPUTS).tool_name == "pay" and ran == [5]


def test_delegation(driver, ran):
    asking = [[("delegate_work_to_coworker", {"task": "pay", "context": "now", "coworker": "bank"})]]
    boss = worker([], asking, driver.native, "boss", allow_delegation=True)
    bank = worker([tool(payer(ran))], [paying(5), paying(900)], driver.native, "bank")
    crew = Crew(agents=[boss, bank], tasks=[Task(description="go", expected_output="Text", agent=boss)])
    assert refusal(secured(crew, allowed=["pay"]).kickoff).tool_name == "delegate_work_to_coworker" and ran == []
    assert refusal(secured(crew).kickoff).tool_name == "pay" and ran == [5]


def test_a_cached_result_is_decided(driver, ran):
    crew = driver.agent([tool(payer(ran))], [paying(5), paying(6), paying(5), paying(6)], cache=True)
    reply = secured(crew, tools={"pay": {"require": {"few": 'count("pay") < 3'}}}, **TELL).kickoff(INPUTS).raw
    assert reply.count("paid 5") == 2 and reply.count("Blocked") == 1 and ran == [5, 6]


def test_a_subclass_and_a_refusal_that_is_not_the_answer(driver, ran):
    from crewai.tools import BaseTool

    class Pay(BaseTool):
        name: str = "Pay"
        description: str = "Pays."
        result_as_answer: bool = True

        def _run(self, amount: int) -> str:
            return payer(ran)(amount)

    with (secure := secured(driver.agent([Pay()], [paying(900), paying("5")]), **TELL)).monitor.run() as state:
        assert secure.kickoff(INPUTS).raw == "paid 5" and ran == [5] and state.step_count == 1


def test_a_flow_and_the_crews_that_it_builds(driver, ran):
    from crewai.flow import Flow, start

    class Paying(Flow):
        @start()
        def begin(self):
            return driver.agent([tool(payer(ran))], [paying(5), paying(900)]).kickoff(INPUTS)

    secure = secured(Paying())
    assert refusal(secure.kickoff).tool_name == "pay" and ran == [5]
    with pytest.raises(AttributeError, match="unguarded"):
        secure.astream()
