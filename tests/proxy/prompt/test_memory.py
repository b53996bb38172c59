"""A finished prompt leaves nothing of its request behind, even while the collector does not run."""

import gc
import tracemalloc
from contextlib import suppress

import pytest

from proxy.conversation import Conversation, Message, Tool
from proxy.errors import RequestError
from proxy.schema.validation import check
from proxy.schema.walk import expanded_size
from tests.proxy.prompt.building import asked, builder_of
from tests.proxy.prompt.schema_facts import fields, listed, typed
from tests.proxy.prompt.test_tool_schemas import NOTATIONS
from tests.samples import SHARED_TEMPLATES, TEMPLATE, needs_shared

SIZE = 500_000
MACROS = (
    "{%- set first = messages[0].content %}"
    "{%- macro again(n) %}{{ again(n - 1) if n else first[:0] }}{% endmacro %}{{- again(2) }}"
) + TEMPLATE
LONG = "(messages[0].content or '') | length > 999"


def left_behind(work, times=3):
    """Bytes, after `work` has run on texts that differ each time."""
    work("warm")
    gc.disable()
    tracemalloc.start()
    try:
        for number in range(times):
            work(str(number).ljust(SIZE, "x"))
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()


def building(source):
    def build(text):
        tools = (Tool.of("act", "Does it.", fields(tea=typed("string", text))),)
        messages = (Message("system", (text,)), asked(text))
        with suppress(RequestError):
            builder_of(source).build(Conversation(messages, tools=tools))

    return build


@pytest.mark.parametrize(
    "source",
    [
        MACROS,
        MACROS + f"{{{{ raise_exception('No.') if {LONG} and messages[0].role == 'system' }}}}",
        MACROS + f"{{{{ 1 + 'a' if {LONG} }}}}",
        NOTATIONS["no items"],
    ],
    ids=["macros", "refused once", "broken", "notation"],
)
def test_a_render_frees_its_conversation(source):
    assert left_behind(building(source)) < SIZE


@needs_shared
@pytest.mark.parametrize("path", SHARED_TEMPLATES, ids=lambda path: path.stem)
def test_so_does_a_real_template(path):
    assert left_behind(building(path.read_text()), times=1) < SIZE


def test_measuring_a_schema_does_not_hold_it():
    assert left_behind(lambda text: expanded_size(fields(tea=typed("string", text)))) < SIZE


def test_the_cache_of_adapted_tools_is_bounded_by_size():
    def build(text):
        tools = (Tool.of("act", "Does it.", fields(teas=listed(typed("string", text)))),)
        builder_of(NOTATIONS["no items"]).build(Conversation((asked("Go."),), tools=tools))

    assert left_behind(build, times=20) < 10 * SIZE


def test_so_is_that_of_compiled_schemas():
    def validate(text):
        assert check(fields(tea={"enum": [text, "mint"]}), '{"tea": "sage"}').fault

    assert left_behind(validate, times=20) < 10 * SIZE
