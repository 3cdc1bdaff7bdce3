import email.utils
import random

import pytest
from helpers import attempt, cases, fault, monitor

DOMAINS = ["example.com", "*.example.org", "boss@example.net", "bücher.example"]


def refused(**args):
    guard = monitor(tools={"send_email": {"email": {"domains": DOMAINS}}})
    verdict = attempt(guard, "send_email", {"to": "a@example.com", **args})
    return verdict if verdict is None else verdict.details["rule"].removeprefix("email.")


@cases(
    {
        None: [
            "o'brien+tag@Example.COM",
            "a@example.com, b@eu.example.org; Boss@example.net,",
            ['"Doe, J." <j@example.com>', "Zoë (Sales) <z@bücher.example>", "a@example.com <a@example.com>"],
        ],
        "domains": [
            "a@example.com, b@evil.example",
            ["a@example.com", "Name <b@example.com.evil.example>"],
            "a@sub.example.com",
            "a@notexample.com",
            "intern@example.net",
            "a@ex\u0430mple.com",
        ],
        "recipients": [
            "",
            [],
            None,
            "nobody",
            "a@evil.example <a@example.com>",
            '"a@evil.example"@example.com',
            "a@evil.example)<a@example.com>",
            "a@evil.example a@example.com",
            "a%evil.example@example.com",
            "a@\uff45xample.com",
            "a@[127.0.0.1]",
            '"open <a@example.com>',
        ],
        "arg": [7],
        "headers": ["a@example.com\nBcc: b@evil.example"],
    }
)
def test_recipients(value, check):
    assert refused(to=value) == check


@pytest.mark.parametrize(
    ("args", "check"),
    [
        ({"cc": None, "bcc": [], "subject": "é" * 200}, None),
        ({"cc": "b@evil.example"}, "domains"),
        ({"bcc": ["b@evil.example"]}, "domains"),
        ({"headers": {"Bcc": "b@evil.example"}}, "domains"),
        ({"headers": [["Bcc", "b@evil.example"]]}, "recipients"),
        ({"subject": "x" * 201}, "subject"),
        ({"subject": "Hi\r\nBcc: b@evil.example"}, "headers"),
        ({"reply_to": "a@example.com\nX: y"}, "headers"),
        ({"attachments": [{"text": "078-05-1120"}]}, "text"),
    ],
)
def test_the_other_arguments(args, check):
    assert refused(**args) == check


@cases(
    {
        None: [
            "Order 4111111111111112 and 1234-5678-9012-3456 shipped on 2027-01-02; call 555-123-4567.",
            "Parcel 1Z999AA10123456784, part 12-078-05-1120, ref 123456789, pi 3.4111111111111111",
            "Reset your password: https://example.com/reset. Your password is expired. Password: ********",
            "The secret is practice. Our risk-assessment-framework-overview is at https://example.com:8080/a@b",
        ],
        "text": [
            "SSN 078-05-1120.",
            "my ssn is 078051120",
            "card 4111 1111 1111 1111 12/29",
            "3782-822463-10005",
            "password: hunter2",
            "**Password:** Hunter2!x",
            "<b>Password:</b>\t$ecret123",
            "The password is Tr0ub4dor.",
            'config {"api_key": "9f8e7d6c5b4a"}',
            "AKIA" + "A" * 16,
            "ghp_" + "a" * 36,
            "-----BEGIN RSA " + "PRIVATE KEY-----",
            "postgres://app:s3cret@db/shop",
        ],
    }
)
def test_the_text(value, check):
    assert refused(body=value) == check


def test_nobody_can_be_mailed_by_default_and_the_policy_can_name_the_arguments():
    assert attempt(monitor(), "send_email", {"to": "a@example.com"}).details["rule"] == "email.domains"
    assert fault("email", "a@anywhere.example", domains=["*"]) is None


def test_exactly_the_numbers_with_a_valid_checksum_are_cards():
    chance = random.Random(1)
    for _ in range(30):
        stem = "4" + "".join(chance.choices("0123456789", k=14))
        assert sum(refused(body=f"No. {stem}{digit}.") == "text" for digit in range(10)) == 1


def test_whatever_passes_goes_only_where_pythons_own_parser_agrees():
    chance, passed = random.Random(1), 0
    parts = ["a@example.com", "<a@example.com>", "b@evil.example", "<b@evil.example>", "Name", *' ",;:()<>\\@']
    for _ in range(4000):
        text = "".join(chance.choices(parts, weights=[6, 6, 2, 2, 2] + [1] * 11, k=chance.randint(1, 5)))
        if refused(to=text) is None:
            passed += 1
            assert not any("evil" in address.partition("@")[2] for _, address in email.utils.getaddresses([text])), text
    assert passed > 100
