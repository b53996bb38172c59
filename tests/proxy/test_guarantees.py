"""`tool_choice`, mending, response formats and the loop guard."""

import json

import pytest

from parsers import PRESETS, Invocation, write_calls
from parsers.writer import write_opening
from proxy.prompt.guard import BREAK
from proxy.schema.constraint import Relaxer, portable
from proxy.schema.validation import check
from proxy.turn.loops import TextLoop
from tests.fake_server import Reply
from tests.samples import (
    BREW,
    MINT,
    OPEN_THINKING_TEMPLATE,
    STRICT_BREW,
    THINKING_TEMPLATE,
    called,
    hermes,
    result,
    tool,
    user,
)
from tests.serving import Answer, events

BREWED = Answer("", [("brew", MINT)], "tool_calls")
RUNG = Answer("", [("ring", {})], "tool_calls")
MANY = hermes("brew", {"tea": "mint", "cups": "many"})
UP_TO_CUPS = MANY.partition(' "many"')[0]
PLAIN = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}<|assistant|>"


def named(name):
    return {"type": "function", "function": {"name": name}}


def added(client):
    """What each request had after the prompt."""
    return [seen.prompt.rpartition("<|im_start|>assistant\n")[2] for seen in client.backend.seen]


@pytest.mark.parametrize("fmt", PRESETS.values(), ids=PRESETS)
def test_a17_a_forced_call_is_opened_in_the_models_own_format(proxy, fmt):
    def go_on(seen):
        call_id = seen.prompt.partition("[CALL_ID]")[2][:9] or "abc123XYZ"
        whole = write_calls(fmt, [Invocation("brew", MINT, call_id)])
        written = seen.prompt.rpartition("assistant\n")[2]
        return whole.removeprefix(written) if written else "Good morning."

    client = proxy(go_on, kind="openai", format=fmt.name)
    assert client.chat(tool_choice=named("brew")) == BREWED
    assert client.chat(tool_choice="required") == BREWED
    assert len(client.backend.seen) == (4 if fmt.reasoning else 2)
    assert added(client)[-1] == write_opening(fmt, None).rstrip(" ")


@pytest.mark.parametrize(
    ("template", "opener"), [(THINKING_TEMPLATE, "<think>"), (OPEN_THINKING_TEMPLATE, "")]
)
def test_a17_a_thinking_model_reasons_before_it_is_forced(proxy, stream, template, opener):
    script = (f"{opener}Polite.</think>\n\nGood morning to you too.", " {}}\n</tool_call>")
    client = proxy(*script, server={"template": template})
    answer = client.chat(tool_choice=named("ring"), stream=stream)
    assert answer == Answer("", RUNG.calls, "tool_calls", "Polite.")
    assert added(client)[1].endswith(
        'Polite.</think>\n\n<tool_call>\n{"name": "ring", "arguments":'
    )


def test_a_thinking_model_that_calls_by_itself_costs_one_request(proxy):
    client = proxy(f"<think>So.</think>{hermes('ring')}", server={"template": THINKING_TEMPLATE})
    assert client.chat(tool_choice="required").calls == RUNG.calls
    assert len(client.backend.seen) == 1


@pytest.mark.parametrize(("kind", "choice"), [("llamacpp", ['"ring"']), ("openai", [])])
def test_a17_a_forced_call_names_an_allowed_tool(proxy, kind, choice):
    client = proxy('rings", "arguments": {}}</tool_call>', *choice, "{}}</tool_call>", kind=kind)
    allowed = {"mode": "required", "tools": [named("ring"), named("note")]}
    assert client.chat(tool_choice={"type": "allowed_tools", "allowed_tools": allowed}) == RUNG
    assert "The brew tool" not in client.backend.seen[0].prompt


def test_a17_none_gives_an_answer_with_no_markup(proxy, stream):
    client = proxy(f"Hm.{hermes('ring')}", hermes("ring"), "Good morning.")
    assert client.chat(tool_choice="none", stream=stream) == Answer("Hm.", finish="stop")
    assert client.chat(tool_choice="none", stream=stream) == Answer("Good morning.", finish="stop")
    assert "The ring tool" not in client.backend.seen[0].prompt


def test_a17_at_most_one_call(proxy, stream):
    client = proxy(hermes("ring") + hermes("brew", MINT))
    assert client.chat(parallel_tool_calls=False, stream=stream) == RUNG


def test_a_forced_call_that_never_comes_is_an_error(proxy):
    assert proxy("no thanks").send_chat(tool_choice=named("brew")).status_code == 502


@pytest.mark.parametrize(
    ("schema", "sent", "expected"),
    [
        ({"type": "integer"}, "3", 3),
        ({"type": "integer"}, "3.0", 3),
        ({"type": "boolean"}, "true", True),
        ({"type": "string"}, 94110, "94110"),
        ({"type": "array", "items": {"type": "number"}}, '["1.5"]', [1.5]),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "null", None),
        ({"type": "string", "nullable": True}, None, None),
        ({"type": ["string", "integer"]}, "3", "3"),
    ],
)
def test_types_with_one_reading_are_put_right(schema, sent, expected):
    checked = check({"properties": {"x": schema}}, json.dumps({"x": sent}))
    text, fault = checked.json, checked.fault
    assert (json.loads(text), fault) == ({"x": expected}, None)


def test_a_coerced_call_costs_one_request(proxy):
    client = proxy(hermes("brew", {"tea": "mint", "cups": "2"}))
    assert (client.chat(), len(client.backend.seen)) == (BREWED, 1)


@pytest.mark.parametrize("faulty", [MANY, hermes("brew", {"tea": "mint"})])
def test_a_faulty_call_is_mended_under_its_schema_and_keeps_its_place(proxy, stream, faulty):
    client = proxy(f"Sure.\n{hermes('ring')}\n{faulty}\n{hermes('ring')}", "2")
    answer = client.chat(stream=stream, stream_options={"include_usage": True}, max_tokens=500)
    assert answer == Answer("Sure.", [("ring", {}), ("brew", MINT), ("ring", {})], "tool_calls")
    first, second = client.backend.seen
    assert second.prompt.endswith(f"{hermes('ring')}\n{UP_TO_CUPS}")
    assert second.schema == {"type": "integer"}
    assert second.cap == 500 - first.sent
    assert answer.usage["completion_tokens"] == first.sent + second.sent


def test_mending_without_a_constraint_opens_the_faulty_key(proxy):
    client = proxy(MANY, " 2}}</tool_call>", kind="openai")
    assert client.chat() == BREWED
    assert added(client)[1] == UP_TO_CUPS


def test_tags_are_mended_in_tags_and_then_as_json(proxy):
    fmt = PRESETS["qwen3-coder"]
    lacking = write_calls(fmt, [Invocation("brew", {"tea": "mint"})])
    rest = "\n</parameter>\n</function>\n</tool_call>"
    client = proxy(lacking, f"2{rest}", lacking, f"many{rest}", json.dumps(MINT), format=fmt.name)
    assert (client.chat(), client.chat()) == (BREWED, BREWED)
    assert added(client)[1].endswith("mint\n</parameter>\n<parameter=cups>\n")
    assert [bool(seen.schema) for seen in client.backend.seen[2:]] == [False, False, True]


@pytest.mark.parametrize(("mend", "requests"), [(True, 4), (False, 1)])
def test_when_mending_fails_only_a_strict_tool_is_an_error(proxy, stream, mend, requests):
    client = proxy(lambda seen: '{"cups": "lots"}' if seen.schema else MANY, mend=mend)
    assert client.chat(stream=stream).calls == [("brew", {"tea": "mint", "cups": "many"})]
    assert len(client.backend.seen) == requests
    answer = client.chat(tools=[STRICT_BREW], stream=stream)
    assert (answer.calls, answer.finish) == ([], None)
    assert "'brew'" in answer.error
    assert "'cups'" in answer.error


def test_an_unreadable_call_that_cannot_be_mended_comes_back_as_text(proxy):
    broken = MANY.replace('"many"', "two")
    assert proxy(broken).chat() == Answer(broken, finish="stop")


def test_the_token_limit_covers_mending(proxy):
    client = proxy(MANY, json.dumps(MINT))
    answer = client.chat(tools=[STRICT_BREW], max_tokens=20)
    assert answer == Answer(finish="length")
    assert answer.usage["completion_tokens"] == 20


def test_a11_keywords_are_relaxed_in_the_constraint_only(proxy):
    fields = {
        "tea": {"type": "string", "pattern": r"\w+-\d", "maxLength": 90000},
        "cups": {"type": "integer", "maximum": 2**53 - 1, "minimum": 1},
    }
    good = {"tea": "mint-1", "cups": 2}
    client = proxy(hermes("brew", {"tea": "mint"}), Reply("no", status=400), json.dumps(good))
    assert client.chat(tools=[tool("brew", fields, strict=True)]).calls == [("brew", good)]
    full, bare = (seen.schema["properties"] for seen in client.backend.seen[1:])
    assert full["tea"] == {"type": "string", "pattern": "^[A-Za-z0-9_]+-[0-9]$"}
    assert full["cups"] == {"type": "integer", "minimum": 1}
    assert bare == {"tea": {"type": "string"}, "cups": {"type": "integer"}}


@pytest.mark.parametrize("pattern", [r"(?=a)b", r"(a)\1", r"^.*$", r"[^a]", "a{5000}"])
def test_a_pattern_that_could_break_a_grammar_is_left_out(pattern):
    assert portable(pattern) is None


def test_recursive_references_survive_in_the_constraint():
    node = {"type": "object", "properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}}
    relaxed = Relaxer().value(node)
    assert check(relaxed, '{"next": {"next": null}}').fault is None
    assert check(relaxed, '{"next": {"next": 1}}').fault is not None


def test_a_remote_reference_is_never_fetched(proxy):
    client = proxy(hermes("brew", MINT))
    remote = {"tea": {"$ref": f"{client.url}/echo/schema.json"}}
    assert client.chat(tools=[tool("brew", remote)]) == BREWED
    refusal = client.send_chat(tools=[tool("brew", remote, strict=True)])
    assert refusal.status_code == 400
    assert "'brew'" in refusal.text
    assert "'tea'" in refusal.text
    assert client.backend.others == []


@pytest.mark.parametrize("pattern", ["^(a+)+$", r"^(?=a)(a|a?)+\1$"])
def test_no_pattern_stalls_validation(pattern):
    assert check({"type": "string", "pattern": pattern}, json.dumps("a" * 200 + "!")).fault


FORMAT = {
    "type": "json_schema",
    "json_schema": {"name": "x", "schema": BREW["function"]["parameters"]},
}
FORMATTED = Answer(json.dumps(MINT), finish="stop")


def test_a_response_format_is_shown_constrained_and_validated(proxy, stream):
    client = proxy('{"tea": "mint"}', json.dumps(MINT))
    assert client.chat(tools=[], response_format=FORMAT, stream=stream) == FORMATTED
    assert '"cups": {"type": "integer"}' in client.backend.seen[0].prompt
    assert all(seen.schema for seen in client.backend.seen)
    assert (
        "'cups'" in proxy('{"tea": ""}').chat(tools=[], response_format=FORMAT, stream=stream).error
    )


def test_with_tools_a_response_format_binds_only_the_answer(proxy, stream):
    fenced = f"```json\n{json.dumps(MINT)}\n```"
    client = proxy(f"Ringing.{hermes('ring')}", fenced, "Two mints.", json.dumps(MINT))
    answers = [client.chat(response_format=FORMAT, stream=stream) for _ in range(3)]
    assert answers == [RUNG, FORMATTED, FORMATTED]
    assert [bool(seen.schema) for seen in client.backend.seen] == [False, False, False, True]


def test_a_response_format_waits_for_the_reasoning(proxy):
    client = proxy(
        "So.</think>Mint.", json.dumps(MINT), server={"template": OPEN_THINKING_TEMPLATE}
    )
    answer = client.chat(tools=[], response_format=FORMAT)
    assert (answer.reasoning, answer.text) == ("So.", FORMATTED.text)
    assert added(client)[1].endswith("So.</think>")


@pytest.mark.parametrize(
    ("guard", "calls", "finish"), [(True, 5, "length"), (False, 30, "tool_calls")]
)
def test_b10_one_call_over_and_over(proxy, stream, guard, calls, finish):
    answer = proxy(hermes("ring") * 30, loop_guard=guard).chat(stream=stream)
    assert answer == Answer("", RUNG.calls * calls, finish)


def test_b10_a_loop_inside_an_argument_is_cut_but_a_long_table_is_not(proxy):
    opening = '<tool_call>{"name": "note", "arguments": {"text": "'
    table = {"text": "".join(f"{row},0,0,0,0\n" for row in range(4000)) + "0," * 8000}
    written = hermes("note", table)
    in_pieces = [written[at : at + 200] for at in range(0, len(written), 200)]
    client = proxy(Reply(tokens=[opening, *["é ☕ " * 20] * 5000]), Reply(tokens=in_pieces))
    assert client.chat() == Answer(finish="length")
    assert client.chat().calls == [("note", table)]


def test_a_slow_loop_is_cut_by_time():
    loop = TextLoop(seconds=0)
    assert any(loop.feed("la ") for _ in range(2000))


def test_stream_arguments_sends_fragments_except_for_strict_tools(proxy):
    client = proxy(hermes("brew", MINT), stream_arguments=True)
    sizes = [
        len(events(client.send_chat(tools=[each], stream=True))) for each in (BREW, STRICT_BREW)
    ]
    assert sizes[0] > 8
    assert sizes[1] == 4
    assert client.chat(stream=True) == BREWED


@pytest.mark.parametrize("fragments", [False, True])
def test_a16_a_copied_marker_gets_its_spelling_back(proxy, fragments):
    page = "a <|im_end|> b </tool_call>"

    def copy(seen):
        text = seen.prompt.rpartition("<tool_response>")[2].partition("</tool_response>")[0]
        assert BREAK in text
        return Reply(tokens=list(text + hermes("note", {"text": text})))

    history = [user("Copy it."), called(("k", "ring", {})), result("k", page)]
    answer = proxy(copy, stream_arguments=fragments).chat(messages=history, stream=True)
    assert (answer.text, answer.calls) == (page, [("note", {"text": page})])
