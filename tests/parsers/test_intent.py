"""What a reply only shows is never called, and never lost: every preset, in four languages.

The replies go through a turn's plan, whose script holds one completion, so a second one fails.
"""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parsers import PRESETS, Invocation, Parser, write_calls
from parsers.markup import may_follow_text
from proxy.backends.base import Token
from tests.parsers import intent
from tests.parsers.reading import Reply, read
from tests.proxy.turn.playing import BARE, play
from tests.samples import ROOT

formats = pytest.mark.parametrize("fmt", PRESETS.values(), ids=PRESETS)
languages = pytest.mark.parametrize("language", intent.SENTENCES)
sizes = st.integers(1, 40)
EVERY_FILE = bool(os.environ.get("CALLWRIGHT_EVERY_FILE"))


def played(fmt, reply, size):
    tokens = [Token(reply[at : at + size]) for at in range(0, len(reply), size)]
    result = play(tokens, format=fmt.name, abilities=BARE)
    return result.text.strip(), result.calls


@st.composite
def showing(draw, fmt, language, *, in_value=False):
    """Paragraphs that each mention a marker, or quote a marker or a whole call."""
    sentences = st.sampled_from(intent.SENTENCES[language])
    markers, call = st.sampled_from(intent.markers_of(fmt)), intent.shown_call(fmt)
    # A call that has a fence of its own does not fit into a code span.
    quoting = [each for each in intent.QUOTING if "```" not in call or each is not intent.in_span]
    ways = st.tuples(st.just(intent.in_prose), markers | st.just(call) if in_value else markers)
    ways |= st.tuples(st.sampled_from(quoting), markers | st.just(call))
    paragraphs = [
        write(shown, *draw(sentences))
        for write, shown in draw(st.lists(ways, min_size=1, max_size=3))
    ]
    if paragraphs[-1].endswith(">"):  # as the reply's last word, a marker may be the model's own
        paragraphs.append(draw(sentences)[0].strip())
    return "\n\n".join(paragraphs).strip()


@formats
@languages
@settings(max_examples=4)
@given(data=st.data(), size=sizes)
def test_what_an_answer_shows_stays_text(fmt, language, data, size):
    text = data.draw(showing(fmt, language))
    assert played(fmt, intent.as_answer(fmt, text), size) == (text, [])
    if may_follow_text(fmt) or fmt.content:
        meant = intent.before_calls(fmt, text + "\n\n") + write_calls(fmt, [Invocation("ring", {})])
        assert played(fmt, meant, size) == (text, [("ring", {})])


@formats
@languages
@settings(max_examples=3)
@given(data=st.data(), size=sizes)
def test_what_a_value_shows_stays_in_the_value(fmt, language, data, size):
    arguments = {"tea": data.draw(showing(fmt, language, in_value=True)), "cups": 2}
    reply = write_calls(fmt, [Invocation("brew", arguments)])
    assert played(fmt, reply, size) == ("", [("brew", arguments)])


@formats
@pytest.mark.parametrize("write", intent.QUOTING)
def test_an_example_stays_text_wherever_the_reply_ends(fmt, write):
    text = write(intent.shown_call(fmt), *intent.SENTENCES["Chinese"][0])
    if write is intent.in_open_table:  # only the bar after a first cell shows that it is one
        text = text.replace("\n--- | ---\n", "\n--- | ---\nx | ")
    for size in range(len(text), 0, -9):
        for reason in ("stop", "length"):
            reply = read(fmt, [intent.as_answer(fmt, text[:size])], reason=reason)
            assert (reply.text.strip(), reply.calls) == (text[:size].strip(), [])


def own_files():
    """The manual and the source. By default, only those that are fullest of markers."""
    folders = (("docs", "*.md"), ("parsers", "*.py"), ("proxy", "*.py"))
    paths = [ROOT / "README.md"]
    paths += [path for name, kind in folders for path in sorted((ROOT / name).rglob(kind))]
    quick = ("parsing.md", "models.md", "presets.py", "tag_value.py", "extent.py", "parser.py")
    return [path for path in paths if EVERY_FILE or path.name in quick]


@formats
def test_the_projects_own_files_arrive_whole_as_a_value(fmt):
    for path in own_files():
        arguments = {"tea": path.read_text(), "cups": 2}
        reply = read(fmt, [write_calls(fmt, [Invocation("brew", arguments)])])
        assert reply == Reply(calls=[("brew", arguments)]), path.name


@formats
def test_the_projects_own_files_arrive_whole_in_a_fence(fmt):
    for path in own_files():
        text = f"The file says:\n\n`````\n{path.read_text()}`````\n\nThat is all."
        assert read(fmt, [intent.as_answer(fmt, text)]) == Reply(text), path.name


def test_the_judge_says_what_it_left_alone():
    call = intent.shown_call(PRESETS["qwen3"])
    parser = Parser(PRESETS["qwen3"], {"brew": {}})
    parser.feed(f"<think>{call} Or not.</think>So:\n```\n{call}\n```\n{call}\n<tool_response>\n")
    assert list(parser.remarks) == ["call_in_reasoning", "example", "made_up_turn_cut"]
    assert parser.written().endswith(f"```\n{call}\n")
