import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parsers import PRESETS, Invocation, Literal, write_calls
from parsers.format import literal_text
from parsers.pattern import HOLE, MARKER
from parsers.schema import type_of
from parsers.writer import write_opening
from tests.parsers.reading import TOOLS, Reply, read

formats = pytest.mark.parametrize("fmt", PRESETS.values(), ids=PRESETS)

names = st.from_regex(r"[a-z][a-z0-9_.-]{0,6}[0-9]", fullmatch=True)
keys = st.from_regex(r"[a-z_][a-zA-Z0-9_]{0,6}", fullmatch=True)
texts = st.text(max_size=12) | st.text("<>/{}[]\"'\\ \n\t=:,`a1", max_size=12)
scalars = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | texts
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=4
)
invocations = st.lists(
    st.builds(Invocation, names, st.dictionaries(keys, values, max_size=3)),
    min_size=1,
    max_size=3,
    unique_by=lambda call: call.name,
)


def schemas(calls):
    return {
        call.name: {"properties": {key: {"type": type_of(v)} for key, v in call.arguments.items()}}
        for call in calls
    }


def split(text, cuts):
    at = sorted(cut % (len(text) + 1) for cut in cuts)
    return [text[start:end] for start, end in zip([0, *at], [*at, len(text)], strict=True)]


@settings(max_examples=100)
@given(calls=invocations, cuts=st.lists(st.integers(0, 999)))
def test_what_the_writer_writes_the_parser_reads(calls, cuts):
    """Drawing the calls costs more than reading them, so every format gets the same ones."""
    for name, fmt in PRESETS.items():
        reply = read(fmt, split(write_calls(fmt, calls), cuts), schemas(calls))
        assert reply == Reply(calls=[(call.name, call.arguments) for call in calls]), name


@formats
def test_no_prefix_of_a_call_is_ever_returned_as_a_different_call(fmt):
    calls = [
        Invocation("brew", {"tea": "earl grey", "cups": 12}),
        Invocation("note", {"text": "x"}),
    ]
    text = write_calls(fmt, calls)
    whole = [(call.name, call.arguments) for call in calls]
    for size in range(len(text)):
        found = read(fmt, [text[:size]], reason="length").calls
        assert found == whole[: len(found)], text[:size]


def fragments(fmt):
    text = literal_text(fmt)
    sample = write_calls(fmt, [Invocation("brew", {"tea": "x", "cups": 2})])
    parts = {*HOLE.sub("brew", text).splitlines(), *MARKER.findall(text), sample, sample[:-9]}
    parts |= {
        write_opening(fmt, "note"),
        "<think>",
        "</think>",
        '{"name": "ring", "arguments": {}}',
    }
    return sorted(parts | {*"{}[]()\"'\\,:` \n", "ring", "text", "```json\n"})


@formats
@given(data=st.data(), reason=st.sampled_from(["stop", "length"]))
def test_any_text_gives_one_result_however_it_is_split(fmt, data, reason):
    parts = st.lists(st.sampled_from(fragments(fmt)) | st.text(max_size=3), max_size=12)
    text = "".join(data.draw(parts))
    assert read(fmt, text, reason=reason) == read(fmt, [text], reason=reason)


@formats
@given(text=st.text(st.characters(exclude_characters="<[{`>"), max_size=40))
def test_plain_text_is_untouched(fmt, text):
    assert read(fmt, f"So {text}") == Reply(f"So {text}")


def steps(work):
    """Lines of Python run, which unlike seconds are the same on every machine."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(previous)
    return count


def growing_outputs(fmt):
    """Texts of any length `n`, of the kinds that make a careless parser quadratic."""
    opening = write_opening(fmt, "note")
    value = write_calls(fmt, [Invocation("note", {"text": "QQ"})]).partition("QQ")[0]
    python = isinstance(fmt.arguments, Literal)
    return {
        "argument": lambda n: write_calls(fmt, [Invocation("note", {"text": "a <b> c\n" * n})]),
        "calls": lambda n: write_calls(fmt, [Invocation("ring", {})] * n),
        "openers": lambda n: write_opening(fmt, None) * n,
        "headers": lambda n: opening * n,
        "open values": lambda n: value * n,
        "sketches": lambda n: f"So {value} it is.\n" * 4 * n,
        "damage": lambda n: (value + '" ?' + fmt.call.close + "\n") * 4 * n,
        "lost openers": lambda n: (value[1:] + opening + "x\n") * 4 * n,
        "drafts": lambda n: "<think>" + (value + "x ") * n,
        "fences": lambda n: f"```\n{write_calls(fmt, [Invocation('ring', {})])}\n" * n,
        "thoughts": lambda n: "<think>" + "```\n</think> x\n" * n,
        "spaces": lambda n: (
            "x" + " " * 8 * n + opening + " " * 8 * n + ("(" if python else json.dumps([]))
        ),
    }


def one_of_each_build():
    """Presets that differ only in the spelling of their markers run the same readers."""
    builds = {}
    for fmt in PRESETS.values():
        parts = (fmt.call.open, fmt.section, fmt.channels, fmt.after_text)
        builds.setdefault((type(fmt.arguments), *map(bool, parts)), fmt)
    return list(builds.values())


@pytest.mark.parametrize("fmt", one_of_each_build(), ids=lambda fmt: fmt.name)
def test_the_work_grows_in_step_with_the_output(fmt):
    """Six times the output would be 36 times the work, if that were quadratic."""
    for kind, make in growing_outputs(fmt).items():
        small, large = (
            steps(lambda text=text: read(fmt, split(text, range(0, len(text), 16)), TOOLS))
            for text in (make(12), make(72))
        )
        assert large < 10 * small, kind
