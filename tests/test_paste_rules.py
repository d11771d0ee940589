"""What pasted parameters may change in the page's controls."""

import pytest

from lib_prss.hosts.webui.page.paste_rules import merge

DEFAULTS = {
    "enabled": True,
    "on_risk": "protect",
    "method": "auto",
    "signal": "auto",
    "false_alarms": 0.01,
    "threshold": 0,
    "candidates": 25,
}


def pasted(current, offered):
    return merge({**DEFAULTS, **current}, {"enabled": True, **offered})


def test_parameters_without_prss_change_nothing():
    paste = merge({**DEFAULTS, "on_risk": "block"}, {"enabled": False, "threshold": "1"})
    assert (paste.changed, paste.lines) == ({}, [])


@pytest.mark.parametrize(
    ("current", "offered"),
    [
        ({"on_risk": "block"}, {}),
        ({}, {"on_risk": "report"}),
        ({}, {"method": "paper"}),
        ({}, {"signal": "magnitude"}),
        ({}, {"false_alarms": "0.0001"}),
        ({}, {"threshold": "1"}),
        ({"threshold": 0.05}, {"threshold": "0.06"}),
        ({"threshold": 0.05}, {}),
        ({"threshold": 5, "signal": "magnitude"}, {"threshold": "4"}),
    ],
    ids=str,
)
def test_nothing_is_loosened(current, offered):
    paste = pasted(current, offered)
    assert paste.changed == {}
    assert "could protect less" in paste.lines[0]


@pytest.mark.parametrize(
    ("current", "offered", "changed"),
    [
        ({"enabled": False}, {}, {"enabled": True}),
        ({}, {"on_risk": "block"}, {"on_risk": "block"}),
        ({"on_risk": "report"}, {}, {"on_risk": "protect"}),
        ({"method": "pe", "signal": "masked"}, {}, {"method": "auto", "signal": "auto"}),
        ({"false_alarms": None}, {"false_alarms": "0.02"}, {"false_alarms": 0.02}),
        ({"threshold": 0.05}, {"threshold": "0.04"}, {"threshold": 0.04}),
        ({}, {"candidates": "12"}, {"candidates": 12}),
    ],
    ids=str,
)
def test_what_is_as_strict_is_taken_and_told(current, offered, changed):
    paste = pasted(current, offered)
    assert (paste.changed, len(paste.lines)) == (changed, 1)


@pytest.mark.parametrize("value", ["nan", "inf", "-1", "1e400", "9999999999", "<b>", "", [], float("inf")], ids=str)
def test_values_that_are_not_valid_are_ignored(value):
    keys = [key for key in DEFAULTS if key != "enabled"]
    paste = pasted({}, dict.fromkeys(keys, value))
    assert (paste.changed, paste.invalid) == ({}, keys)
