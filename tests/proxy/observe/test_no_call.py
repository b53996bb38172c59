"""The page, the log and the metrics give one cause for a turn with no call."""

import logging

import pytest

from proxy.observe.notes import INTERVENTIONS
from tests.proxy.observe.causes import CASES
from tests.proxy.observe.reading import latest
from tests.samples import MINT, ROOT, hermes

MANUAL = ("inspector.md", "operation.md")


def logged(caplog):
    (fields,) = [record.fields for record in caplog.records if record.message == "turn"]
    return fields


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.cause)
def test_each_cause_is_told_alike_everywhere(proxy, caplog, case):
    caplog.set_level(logging.INFO, "callwright")
    client = case.play(proxy, stream=CASES.index(case) % 2 == 0)
    turn = latest(client)
    assert (turn["title"], turn["no_call"][0]) == ("No tool was called", case.cause)
    assert case.words in turn["reason"]
    assert ("in text." in turn["reason"]) == (case.cause == "answered")
    assert logged(caplog)["no_call"] == case.cause
    assert f'without_call_total{{cause="{case.cause}"}} 1.0' in client.get("/metrics").text


def test_a_turn_with_a_call_has_no_cause_and_names_its_interventions(inspected, caplog):
    caplog.set_level(logging.INFO, "callwright")
    client = inspected(hermes("brew", MINT | {"cups": "2"}))
    client.chat()
    assert latest(client)["no_call"] == []
    assert (logged(caplog)["interventions"], "no_call" in logged(caplog)) == ("repaired:1", False)
    assert 'interventions_total{kind="repaired"} 1.0' in client.get("/metrics").text


def test_the_manual_has_every_cause_and_intervention():
    inspector, operation = ((ROOT / "docs" / page).read_text() for page in MANUAL)
    assert [case.cause for case in CASES if f"`{case.cause}`" not in inspector] == []
    assert [kind for kind in INTERVENTIONS if f"`{kind}`" not in operation] == []
