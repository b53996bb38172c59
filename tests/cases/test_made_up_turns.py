"""On every real template: a turn or a result that the model makes up, and mentions of either."""

import pytest

from parsers import Invocation, write_calls
from parsers.markup import MARKER
from parsers.phases import enter_answer, enter_calls
from tests.parsers.reading import Reply, read_any_split
from tests.profiles import EOS, profile_of, prompt_of
from tests.samples import MINT, SHARED_TEMPLATES, TOOLS, called, result, user

pytestmark = pytest.mark.parametrize("path", SHARED_TEMPLATES, ids=lambda path: path.stem)


def between(template, messages, first, last):
    text = prompt_of(template, messages, TOOLS).text
    return text[text.rindex(first) + len(first) : text.rindex(last)]


def reading(template):
    """The format, and a function that reads an answer or, with `enter_calls`, a run of calls."""
    fmt, prompt = profile_of(template).format, prompt_of(template, [user("Hi.")], TOOLS).text

    def read(text, enter=enter_answer):
        reply = read_any_split(fmt, enter(fmt, prompt) + text, prompt=prompt)
        return Reply(reply.text.strip(), reply.calls)

    return fmt, read


def test_only_a_whole_turn_ends_the_reply(path):
    template = path.read_text()
    fmt, read = reading(template)
    history = [user("Hi."), {"role": "assistant", "content": "Qzsaid"}, user("Qznext")]
    boundary = between(template, history, "Qzsaid", "Qznext")
    call = write_calls(fmt, [Invocation("ring", {})])
    assert read(f"Ready.{boundary}Ring.\n{call}") == Reply("Ready.")
    for marker in MARKER.findall(boundary)[:4]:
        for text in (f"Turns have {marker} in them.", f"每轮都有`{marker}`标记。"):
            assert read(text) == Reply(text)
        noted = write_calls(fmt, [Invocation("note", {"text": f"a\n{boundary}b"})])
        assert read(noted, enter_calls) == Reply(calls=[("note", {"text": f"a\n{boundary}b"})])


def test_a_result_of_its_own_ends_the_reply(path):
    template = path.read_text()
    fmt, read = reading(template)
    if profile_of(template).generic:
        pytest.skip("the template has no place for results")
    history = [user("Hi."), called(("abc123XYZ", "note", {"text": "Qzsaid"}))]
    after_value = between(template, [*history, result("abc123XYZ", "Qznext")], "Qzsaid", "Qznext")
    ends = (*fmt.stops, *fmt.turn_headers, *fmt.result_openers, "<tool_response>")
    if not (places := [after_value.index(end) for end in ends if end in after_value]):
        pytest.skip("the template has no marker before a result")
    boundary = after_value[min(places) :]
    first, second = (write_calls(fmt, [Invocation(name, MINT)]) for name in ("brew", "ring"))
    # A model that has not ended its turn has not written the marker for that either.
    for made_up in (boundary, boundary.removeprefix(EOS).removeprefix(next(iter(fmt.stops), ""))):
        if MARKER.match(made_up.lstrip()):
            assert read(f"{first}{made_up}ok\n{second}", enter_calls).calls == [("brew", MINT)]
