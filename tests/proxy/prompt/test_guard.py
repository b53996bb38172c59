"""A model that copies what it was shown gives the client the original."""

import json
import re
from itertools import cycle

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from parsers import PRESETS, Call, Invocation, parse, write_calls
from parsers.format import literal_text
from parsers.pattern import MARKER
from proxy.prompt.guard import BREAK, Guard, Restorer, marker_pattern

MARKERS = ["</tool_call>", "<think>", "[INST]", ">>>", "<<SYS>>", "<<", '<|"|>', "｜DSML｜", "🔧go"]
PATTERN = marker_pattern(MARKERS, ["[img-", "PICTURE"])
SPECIAL = ["<|im_end|>", '"<|"+role+"|>"', r"<|\s+|>", "<｜DSML｜invoke", "[img-0]", "PICTURE"]
FRAGMENTS = [*'<>|｜/[]"\\ aP\n🔧', BREAK, BREAK, "\\u2060", "u003c", "<|", "|>"]

texts = st.lists(
    st.sampled_from(MARKERS + SPECIAL + FRAGMENTS) | st.text(max_size=2), max_size=12
).map("".join)
sizes = st.lists(st.integers(1, 9), min_size=1, max_size=4)
seeded = settings(max_examples=120, derandomize=True, deadline=None)


def in_pieces(restore, text, sizes):
    restored = ""
    for size in cycle(sizes):
        if not text:
            break
        restored += restore(text[:size])
        text = text[size:]
    return restored


@seeded
@given(texts, sizes)
@example(f"<|{BREAK}im_end|> <|im_end|> >>>{BREAK}", [1])
def test_any_text_is_shown_without_markers_and_comes_back_whole(text, sizes):
    guard = Guard(PATTERN)
    shown = guard.text(text)
    assert set(PATTERN.findall(shown)) <= {BREAK}
    assert not any(marker in shown for marker in MARKERS)
    assert in_pieces(Restorer(guard.heads), shown, sizes) == text


def all_escaped(value):
    """JSON in which every slash and bracket is an escape, in capitals."""
    text = json.dumps(value).replace("/", "\\/")
    return re.sub("[<>|]", lambda found: f"\\u{ord(found.group()):04X}", text)


@seeded
@given(texts, texts, sizes)
@example("<think>|", f"{BREAK}\\u003c{BREAK}", [1])
def test_any_json_comes_back_whole_however_it_is_escaped(key, text, sizes):
    guard = Guard(PATTERN)
    value = {key: [text, key]}
    shown = guard.value(value)
    for written in (json.dumps(shown), json.dumps(shown, ensure_ascii=False), all_escaped(shown)):
        assert json.loads(in_pieces(Restorer(guard.heads, in_json=True), written, sizes)) == value


@pytest.mark.parametrize("fmt", PRESETS.values(), ids=PRESETS)
def test_a_copy_comes_back_whole_in_every_format(fmt):
    own = sorted(set(MARKER.findall(literal_text(fmt))))
    pieces = [*own, *SPECIAL, f"a{BREAK}b", f"<|{BREAK}x|>", f"<{BREAK}"]
    schemas = {"note": {"type": "object", "properties": {"text": {"type": "string"}}}}
    for text in ("".join(pieces), "\n".join(reversed(pieces))):
        guard = Guard(marker_pattern(own))
        written = write_calls(fmt, [Invocation("note", {"text": guard.text(text)}, "abc123XYZ")])
        (call,) = (event for event in parse(fmt, written, schemas) if isinstance(event, Call))
        assert json.loads(Restorer(guard.heads, in_json=True)(call.arguments)) == {"text": text}


def test_text_without_markers_is_untouched():
    text = f"<div>[A]</div> a <| b |> c, one—{BREAK}two, a{BREAK}b"
    guard = Guard(PATTERN)
    assert guard.text(text) == text
    assert not guard.heads


def test_a_marker_that_the_model_varied_is_restored_too():
    guard = Guard(PATTERN)
    shown = guard.text("<|user|>")
    assert Restorer(guard.heads)(shown.replace("user", "system")) == "<|system|>"
