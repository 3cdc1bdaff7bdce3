import json
import re

import jsonschema
import pytest
import yaml
from helpers import ROOT, attempt, config, gate

from gate import AgentProfile, DataScope, GateConfig, GateMonitor, PolicyError, ResourceBudget, gateConfig, gateMonitor

HEAD = "agent_profile:\n  agent_id: a\n  allowed_tools: [pay]\n"
RULE = HEAD + "tools:\n  pay:\n    require:\n      small: "


def load(tmp_path, text, name="gate.yaml"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return GateConfig.from_file(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        (HEAD + "on_blok: raise", 4, "did you mean `on_block`?"),
        (HEAD + "  forbiden_tools: [x]", 4, "did you mean `forbidden_tools`?"),
        (HEAD + "mode: observ", 4, "did you mean `observe`?"),
        (HEAD + "enabled_checks:\n- dfa\n- contract", 6, "did you mean `contracts`?"),
        (HEAD + "version: 2\nnew_key: 1", 4, "version 1"),
        (HEAD + "timeout_seconds: -1", 4, "not negative"),
        (HEAD + "timeout_seconds:", 4, "no value"),
        (HEAD + "  resource_budget: {max_steps: true}", 4, "whole number"),
        (HEAD + "  resource_budget: {max_refusals: 0}", 4, "at least 1"),
        (HEAD + "  data_scope:\n    allowed_api_endpoints:\n    - a*.example", 6, "`*` can only stand first"),
        (HEAD + "  data_scope: {allowed_databases: [shop], allowed_tables: {shp: [a]}}", 4, "did you mean `shop`?"),
        (HEAD + "mode: enforce\nmode: observe", 5, "duplicate"),
        (HEAD + "tenant_id: ${GATE_TEST_UNSET}", 4, "GATE_TEST_UNSET` is not set"),
        (HEAD + "workflow:\n  start: a\n  states:\n    a: {pay: bb}\n    bbb: {}", 7, "did you mean `bbb`?"),
        ("agent_profile:\n  agent_id: a\n  allowed_tools: pay", 3, "expected a list"),
        ("agent_profile:\n  agent_id: a", 1, "`allowed_tools` is required"),
        ("", 1, "`agent_profile` is required"),
        (RULE + "arg.amount < 5", 7, "did you mean `args`?"),
        (RULE + "amount < 5", 7, "write `args.amount`"),
        (RULE + "args.a < 5 and args.b", 7, "write `&&` for `and`"),
        (RULE + 'caled("x")', 7, "did you mean `called`?"),
        (RULE + 'args.to.endswith("x")', 7, "did you mean `endsWith`?"),
        (RULE + "size(args.a, 2) > 1", 7, "does not take these arguments"),
        (RULE + "called(args.tool)", 7, "name one tool"),
        (RULE + "result.ok", 7, "move the rule to `ensure`"),
        (RULE + 'args.a.matches("(")', 7, "invalid pattern"),
        (RULE + '{expr: "true", mesage: x}', 7, "did you mean `message`?"),
        (RULE + 'called("x", {"id": args.id})', 7, "single quotes"),
        (RULE + "! args.forced", 7, "quotes"),
        (RULE + "!args.forced && true", 7, "quotes"),
        (RULE + '!called("x")', 7, "quotes"),
    ],
)
def test_an_error_gives_file_line_and_help(tmp_path, text, line, says):
    with pytest.raises(PolicyError) as error:
        load(tmp_path, text)
    assert f"gate.yaml:{line}: " in str(error.value)
    assert says in str(error.value)


@pytest.mark.parametrize("stage", ["approval", "guard", "postcondition"])
def test_a_stage_that_does_not_exist_does_not_load(stage):
    with pytest.raises(PolicyError, match="unknown value"):
        config(enabled_checks=[stage])


SAME = {
    "agent_profile": {"agent_id": "😀", "allowed_tools": ["pay"]},
    "tools": {"pay": {"require": {"r": "args.n < 5"}}},
}


@pytest.mark.parametrize(
    "text",
    [
        yaml.safe_dump(SAME),
        "\ufeff" + yaml.safe_dump(SAME, allow_unicode=True).replace("\n", "\r\n\r\n"),
        json.dumps(SAME),
        json.dumps({"$schema": "policy.schema.json", **SAME}, indent="\t"),
    ],
)
def test_a_file_means_the_same_however_it_is_saved(tmp_path, text):
    guard = GateMonitor(load(tmp_path, text))
    assert guard.config.agent_profile.agent_id == "😀"
    assert attempt(guard, "pay", {"n": 1}) is None
    assert attempt(guard, "pay", {"n": 9}).details["rule"] == "r"


def test_an_unreadable_file_says_why(tmp_path):
    with pytest.raises(PolicyError, match="UTF-8"):
        load(tmp_path, HEAD.encode("utf-16"))
    with pytest.raises(PolicyError, match=r"missing\.yaml: No such file"):
        GateConfig.from_file(tmp_path / "missing.yaml")


def test_python_takes_the_same_keys():
    scope, budget = DataScope(allowed_databases={"shop"}), ResourceBudget(max_steps=0)
    built = gateConfig(
        agent_profile=AgentProfile("a", {"pay"}, data_scope=scope, resource_budget=budget), tenant_id=None
    )
    assert attempt(gateMonitor(built), "pay", {}).code == "STEPS_EXHAUSTED"
    with pytest.raises(PolicyError, match=re.escape("resource_budget.max_step: unknown key")):
        GateConfig(AgentProfile("a", [], resource_budget=ResourceBudget(max_step=1)))
    with pytest.raises(AttributeError):
        built.mode = "observe"


def test_the_environment_is_read_but_never_shown(monkeypatch):
    monkeypatch.setenv("PIN", "4711")
    rules = {"pin": 'args.pin == "${PIN}" || args.pin == "$${PIN}"'}
    guard = GateMonitor(config(budget={"max_steps": "${PIN}"}, tools={"pay": {"require": rules}}))
    assert attempt(guard, "pay", {"pin": "4711"}) is None
    assert attempt(guard, "pay", {"pin": "${PIN}"}) is None
    assert "4711" not in attempt(guard, "pay", {"pin": "0"}).message


def test_the_published_schema_is_current_and_fits_the_example():
    schema = json.loads(gate("schema").stdout)
    assert schema == json.loads((ROOT / "docs/policy.schema.json").read_text()), "run `make schema`"
    example = yaml.safe_load((ROOT / "examples/support/gate.yaml").read_text())
    jsonschema.validate(example, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**example, "on_blok": "raise"}, schema)
