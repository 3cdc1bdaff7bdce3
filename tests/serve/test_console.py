"""The console, in a real browser."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from servers import serving
from stores import LARGE, eventually, output, process, records, sql

AGENT = """
    from graphs import ASK, answers, handmade, payer, paying
    from gate import GateConfig, wrap_agent

    ran = []
    agent = wrap_agent(handmade([payer(ran)], paying(500)), "langgraph", GateConfig.from_file(args[0]))
    print(answers(agent.invoke(ASK))[0].content, ran)
"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("it needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    complaints = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda message: complaints.extend([message.text] * ("Content Security" in message.text)))
        yield page
    assert complaints == []


def sign_in(page, server, path="/"):
    page.goto(server.url + path)
    page.keyboard.type(server.token("grace", "approver,auditor"))
    with page.expect_navigation():
        page.keyboard.press("Enter")


def tab_to(page, locator):
    for _ in range(20):
        page.keyboard.press("Tab")
        if locator.evaluate("element => element === document.activeElement"):
            return page.keyboard
    pytest.fail("the keyboard does not reach it")


@pytest.mark.parametrize(
    ("button", "banner", "ending"),
    [
        ("Approve", "Approved by grace, and taken up", r"paid 500 \[500\]"),
        ("Reject", "Rejected by grace", r"a person rejected this call.*see the ticket.* \[\]"),
        (None, "Expired", r"nobody approved this call in time.* \[\]"),
    ],
)
def test_a_langgraph_agent_is_answered_by_keyboard(tmp_path, page, button, banner, ending):
    with serving(tmp_path, on_block="tell_model", approvals={"expires": 60 if button else 6}) as server:
        sign_in(page, server)
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        agent = process(AGENT, None, str(server.policy))
        expect(card := page.get_by_role("link", name="amount: 500")).to_be_visible(timeout=25_000)
        with page.expect_navigation():
            tab_to(page, card).press("Enter")
        if button:
            tab_to(page, page.get_by_label("Note")).type("see the ticket\n")
            tab_to(page, page.get_by_role("button", name=button)).press("Enter")
        expect(page.get_by_role("status")).to_contain_text(banner, timeout=15_000)
        assert re.search(ending, output(agent))


def test_the_first_link_signs_in(tmp_path, page):
    with serving(tmp_path) as server:
        page.goto(server.process.stdout.readline().split()[-1])
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Your token")).to_be_visible()


def test_what_a_model_wrote_stays_text_and_hides_nothing(tmp_path, page):
    html = '"><img src=x onerror=alert(1)><script>alert(1)</script><b>bold</b>'
    with serving(tmp_path, tools={"*": {"escalate_if": {"always": "true"}}}) as server:
        agent = server.agent().open(request=html, conversation=html, context={html: html})
        args = {html: [html], "to": "p\u0430ypal.test", "memo": "a\u202eb\U000e0041", "plain": "Привет, Zoë"}
        request = agent.call("1", html, **args)["request_id"]
        sign_in(page, server, f"/requests/{request}")
        assert page.locator("mark").all_inner_texts() == ["\u0430U+0430", "U+202E", "U+E0041"]
        eventually(lambda: "onerror" in page.request.get(f"{server.url}/log").text())
        for link in ("The whole conversation", "Log", "Inbox", None):
            assert (
                page.locator("main img, main script, main b").count() == 0 and html in page.locator("main").inner_text()
            )
            page.set_viewport_size({"width": 360, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            if link:
                with page.expect_navigation():
                    page.get_by_role("link", name=link, exact=True).click()


def test_activity_shows_what_observe_mode_would_have_stopped(tmp_path, store, page):
    with serving(tmp_path, store=store, mode="observe") as server:
        agent = server.agent().open(request="Pay the rent")
        for n in range(70):
            agent.call(str(n), amount=500 if n < 3 else 5, memo=f"invoice{n}")
        sign_in(page, server, "/activity")
        eventually(lambda: page.reload() and page.locator(".tile strong").all_inner_texts() == ["67", "3", "0", "0"])
        page.get_by_role("link", name="large 3 would be stopped").click()
        expect(page.locator(".record")).to_have_count(3)

        page.goto(f"{server.url}/log?q=RENT")
        expect(page.locator(".record")).to_have_count(50)
        page.get_by_role("link", name="Older records").click()
        expect(page.locator(".record")).to_have_count(20)
        page.get_by_label("Words").fill("invoice7 rent")
        page.get_by_role("button", name="Search").click()
        expect(page.locator(".record")).to_have_count(1)


def test_activity_says_when_the_chain_breaks(tmp_path, store, page):
    with serving(tmp_path, store=store, tools=LARGE) as server:
        server.agent().open().call("1", amount=1)
        sign_in(page, server, "/activity")
        expect(page.get_by_role("status")).to_contain_text("The audit log verifies")
        sql(store, f"UPDATE gate_log SET time = time + 1 WHERE seq = {records(store)[1]['seq']}")
        page.get_by_role("button", name="Check now").click()
        expect(page.get_by_role("status")).to_contain_text("does not verify. At record 2")
