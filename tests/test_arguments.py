import collections
import dataclasses
import datetime
import enum
import pathlib
import threading
import types
import uuid
from decimal import Decimal

import pydantic
import pytest
from helpers import attempt, monitor

from gate import ToolCall


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    price: Decimal


class Order(pydantic.BaseModel):
    lines: list[Line]
    _lock: object = pydantic.PrivateAttr(default_factory=threading.Lock)
    site: pydantic.HttpUrl = pydantic.HttpUrl("https://example.com/")


@dataclasses.dataclass
class Session:
    user: str
    lock: object


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def cyclic():
    value = {}
    value["self"] = [value, value]
    return value


def doubling():
    value = []
    for _ in range(100):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("value", "expr"),
    [
        (
            Order(lines=[Line(Decimal("9.99"))]),
            'args.x.lines[0].price == 9.99 && args.x.site == "https://example.com/"',
        ),
        (datetime.datetime(2027, 1, 2, tzinfo=datetime.UTC), "timestamp(args.x).getFullYear() == 2027"),
        (datetime.date(2027, 1, 2), 'args.x == "2027-01-02"'),
        (datetime.timedelta(minutes=10), 'duration(args.x) == duration("10m")'),
        ([Colour.RED, Level.HIGH], 'args.x == ["red", 3]'),
        (b"\xff", 'args.x == b"\\xff"'),
        (None, "args.x == null"),
        ({2, 1}, "args.x == [1, 2]"),
        ({1: (2,)}, 'args.x["1"] == [2]'),
        (collections.OrderedDict(a=1), "args.x.a == 1"),
        (collections.namedtuple("Point", "x y")(1, 2), "args.x.y == 2"),
        (uuid.UUID(int=0), 'args.x.startsWith("0000")'),
        (pathlib.PurePosixPath("/a/b"), 'args.x == "/a/b"'),
        (Session("me", threading.Lock()), 'args.x.user == "me"'),
        (threading.Lock(), "has(args.x)"),
        (nested(127), "size(args.x) == 1"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_rules_read_real_types_and_the_body_gets_them(value, expr):
    guard = monitor(tools={"echo": {"require": {"rule": expr}}})
    with guard.run():
        received = guard.tool(lambda x: x, name="echo")(value)
    assert (type(received), received) == (type(value), value)


@pytest.mark.parametrize("checks", [["privilege", "dfa", "contracts"], []])
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: {"price": [float("nan")]}, "args.x.price[0] is NaN"),
        (lambda: Decimal("NaN"), "args.x is NaN"),
        (lambda: Decimal("1e999999999"), "too many digits"),
        (lambda: 10**5000, "too many digits"),
        (lambda: "\ud800", "not valid Unicode"),
        (lambda: {1: "a", "1": "b"}, "two keys"),
        (lambda: types.MappingProxyType({}), "cannot be copied"),
        (cyclic, "cyclic"),
        (lambda: nested(128), "128 levels"),
        (lambda: nested(100_000), "128 levels"),
        (lambda: "x" * (16 << 20), "16 MiB"),
        (doubling, "16 MiB"),
    ],
)
def test_bad_arguments_are_blocked_with_their_cause(make, cause, checks):
    verdict = attempt(monitor(enabled_checks=checks), "pay", {"x": make()})
    assert verdict.code == "INVALID_ARGUMENTS" and cause in verdict.reason


@pytest.mark.parametrize("args", ['{"amount": 1', [1], 7])
def test_malformed_arguments_are_not_read_as_empty(args):
    guard = monitor()
    with guard.run() as state:
        assert "not a map" in guard.validate_action(ToolCall("pay", args), state).reason


@pytest.mark.parametrize("items", [[1], collections.deque([1]), bytearray([1])])
def test_arguments_cannot_change_after_the_check(items):
    guard = monitor()
    with guard.run() as state:
        verdict = guard.validate_action(ToolCall("pay", {"items": items}), state)
    items.append(2)
    verdict.tool_args["items"].append(3)
    assert list(verdict.tool_args["items"]) == [1]


@pytest.mark.parametrize(
    "result", [object(), cyclic(), float("nan"), nested(500)], ids=lambda value: type(value).__name__
)
def test_an_unreadable_result_passes_unchanged_unless_a_rule_reads_it(result):
    guard = monitor(tools={"checked": {"ensure": {"rule": "result != 1"}}}, on_block="tell_model")
    with guard.run():
        assert guard.tool(lambda: result, name="free")() is result
        assert "POSTCONDITION_ERROR" in guard.tool(lambda: result, name="checked")()
