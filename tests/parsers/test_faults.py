"""The faults in model output that users of local servers report."""

import pytest

from parsers import Call, DamagedCall, Parser, Text, parse
from parsers.presets import PRESETS
from tests.parsers.reading import TOOLS, Reply, read_any_split
from tests.samples import MINT, hermes

RING = [("ring", {})]
BARE_RING = '{"name":"ring","arguments":{}}'


def xml(name, **values):
    tags = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{tags}</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("fmt", "text"),
    [
        ("mistral", "ring{}"),
        ("mistral-call-id", "ringA1b2C3d4E{}"),
        ("mistral-array", f"[{BARE_RING}]"),
        ("kimi-k2", "functions.ring:0{}"),
        ("deepseek-v3", "functionring\n```json\n{}\n```"),
        ("lfm", "[ring()]"),
    ],
)
def test_a_call_that_lost_its_markers(fmt, text):
    assert read_any_split(fmt, text) == Reply(calls=RING)


@pytest.mark.parametrize("fmt", ["qwen3-coder", "hermes", "functionary-v3.1"])
def test_a_call_with_no_wrapper(fmt):
    assert read_any_split(fmt, "On it. <function=ring></function>") == Reply("On it.", RING)


def test_only_declared_tools_are_recovered_and_no_closer_strays():
    text = "<function=steep></function>"
    assert read_any_split("qwen3-coder", text) == Reply(text)
    assert read_any_split("qwen3-coder", "<function=ring></function>\n</tool_call>") == Reply(
        "", RING
    )


@pytest.mark.parametrize("fmt", [name for name in PRESETS if name != "gpt-oss"])
@pytest.mark.parametrize(
    "text", [BARE_RING, f"```json\n{BARE_RING}\n```\n", f"```\n[{BARE_RING}]```"]
)
def test_a_reply_that_is_only_json(fmt, text):
    assert read_any_split(fmt, text) == Reply(calls=RING)


@pytest.mark.parametrize("fmt", ["hermes", "llama3", "llama4", "mistral", "generic", "qwen3.5"])
@pytest.mark.parametrize(
    "text",
    [
        'A sample row: {"name":"Teapot","litres":1}',
        '{"name":"Teapot","arguments":{}}',
        '{"name":"ring"}',
        f"{BARE_RING} is how it would look.",
        "Calls go between <tool_call> and </tool_call>, or after [TOOL_CALLS] in Mistral.",
        f"Write `<tool_call>{BARE_RING}</tool_call>` to ring.",
        f"It looks so:\n```xml\n<tool_call>{BARE_RING}</tool_call>\n```\nThat is all.",
        '{"name":"brew","arguments":{"cups": N}} is the pattern to follow.',
        "[ring] is a link, and ring (noun) a band.",
        "ring",
        "  indented, with a space at the end ",
    ],
)
def test_prose_stays_as_it_is(fmt, text):
    assert read_any_split(fmt, text) == Reply(text)


def test_nothing_is_a_call_when_no_tool_is_offered():
    assert read_any_split("hermes", hermes("ring"), tools={}) == Reply(hermes("ring"))


def test_a_python_session_in_a_functionary_answer():
    text = "Try:\n>>> row\n{'a': 1}"
    assert read_any_split("functionary-v3.2", f"all\n{text}", prompt="\n>>>") == Reply(text)


def test_a_marker_in_an_argument():
    value = "a </tool_call> b </parameter> c </function>"
    expected = Reply(calls=[("note", {"text": value})])
    assert read_any_split("hermes", hermes("note", {"text": value})) == expected
    assert read_any_split("qwen3-coder", xml("note", text=value)) == expected


def test_only_the_formats_padding_is_removed():
    assert read_any_split("qwen3-coder", xml("note", text="\t- milk\n")).calls == [
        ("note", {"text": "\t- milk\n"})
    ]
    glm = "<tool_call>note<arg_key>text</arg_key><arg_value>\n a \n</arg_value></tool_call>"
    assert read_any_split("glm-4.7", glm).calls == [("note", {"text": "\n a \n"})]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string"}, "true", "true"),
        ({"type": "integer"}, "3", 3),
        ({"type": "integer"}, "many", "many"),
        ({"$ref": "#/$defs/Count"}, "3", 3),
        ({"$ref": "#/$defs/Code"}, "3", "3"),
        ({"anyOf": [{"type": "boolean"}, {"type": "null"}]}, "True", True),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "12", "12"),
        ({"type": ["string", "integer"]}, "1.10", "1.10"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"type": "array"}, "['a', 2]", ["a", 2]),
        ({}, "2.5", 2.5),
    ],
)
def test_the_schema_decides_the_type(schema, text, value):
    definitions = {"Count": {"type": "integer"}, "Code": {"type": "string"}}
    tools = {"f": {"properties": {"x": schema}, "$defs": definitions}}
    assert read_any_split("qwen3-coder", xml("f", x=text), tools=tools).calls == [
        ("f", {"x": value})
    ]


@pytest.mark.parametrize(
    ("rest", "arguments"),
    [
        ("{'tea':'mint','cups':2,}}</tool_call>", MINT),
        ('{"tea":"a\nb"}}</tool_call>', {"tea": "a\nb"}),
        ('{"tea":"mint","cups":2}}}</tool_call>', MINT),
        ('{"tea":"mint","cups":2}}]</tool_call>', MINT),
        ('{"tea":"mint","cups":2}}', MINT),
        ('"{\\"tea\\":\\"mint\\",\\"cups\\":2}"}</tool_call>', MINT),
        ('{"tea":"\\d+",cups:None}}</tool_call>', {"tea": "\\d+", "cups": None}),
    ],
)
def test_syntax_with_one_reading_is_repaired(rest, arguments):
    text = '<tool_call>{"name":"brew","arguments":' + rest
    assert read_any_split("hermes", text) == Reply(calls=[("brew", arguments)])


@pytest.mark.parametrize(
    "rest",
    [
        '{"tea":"mint"}</tool_call>',
        '{"tea":"mint}}</tool_call>',
        '{"tea":"mint"}},"cups":2}}</tool_call>',
        '{"tea":"mint"},"cups":2}</tool_call>',
        '{"cups":1,"cups":2}}</tool_call>',
        '{"cups":NaN}}</tool_call>',
        "[" * 5000,
    ],
    ids=lambda rest: rest[:24],
)
def test_anything_else_comes_back_as_text(rest):
    text = '<tool_call>{"name":"brew","arguments":' + rest
    assert read_any_split("hermes", text) == Reply(text)


def test_a_broken_call_does_not_harm_the_next():
    broken = '<tool_call>{"name":"brew","arguments":{"cups": two}}</tool_call>'
    assert read_any_split("hermes", broken + hermes("ring")) == Reply(broken, RING)


@pytest.mark.parametrize(("prompt", "opener"), [("", "<think>"), ("assistant\n<think>\n", "")])
@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("", Reply("", RING, "Ring.")),
        ("</think>", Reply("", RING, "Ring.")),
        (" No.</think>Hi.", Reply("Hi.", [], f"Ring. {hermes('ring')} No.")),
        ("</think>Hi.", Reply("Hi.", [], f"Ring. {hermes('ring')}")),
        (f"</think>{hermes('brew')}", Reply("", [("brew", {})], f"Ring. {hermes('ring')}")),
    ],
)
def test_a_call_in_reasoning_counts_only_at_the_end(prompt, opener, after, expected):
    text = f"{opener}Ring. {hermes('ring')}{after}"
    assert read_any_split("qwen3", text, prompt=prompt) == expected


def test_an_unfinished_draft_does_not_swallow_the_answer():
    text = "<think>Use <function=note><parameter=text>so</think>" + xml("note", text="hi")
    assert read_any_split("qwen3.5", text).calls == [("note", {"text": "hi"})]


def test_a_cut_call_is_left_out_and_earlier_ones_are_kept():
    text = hermes("ring") + '<tool_call>{"name":"note","arguments":{"text":"Buy more'
    assert read_any_split("hermes", text, reason="length") == Reply(calls=RING)


@pytest.mark.parametrize("name", ["functions.brew", "brew<|channel|>commentary"])
def test_a_decorated_name(name):
    assert read_any_split("hermes", hermes(name)).calls == [("brew", {})]


def test_a_marked_call_to_an_undeclared_tool_is_forwarded():
    assert read_any_split("hermes", hermes("steep")).calls == [("steep", {})]
    assert read_any_split("mistral", "[TOOL_CALLS]brewer[ARGS]{}").calls == [("brewer", {})]


def test_no_arguments():
    text = (
        "<tool_call>ring</tool_call><tool_call>brew<arg_key>cups</arg_key><arg_value>2</arg_value>"
    )
    assert read_any_split("glm-4.7", text + "</tool_call>").calls == [*RING, ("brew", {"cups": 2})]


def test_only_what_may_be_a_marker_is_held_back():
    parser = Parser(PRESETS["hermes"], TOOLS)
    assert parser.feed("Sure <to") == [Text("Sure")]
    assert isinstance(parser.feed(f"ol_call>{BARE_RING}</tool_call>")[-1], Call)
    assert read_any_split("hermes", "2 <") == Reply("2 <")


SEARCH = {"brave_search": {}, "code_interpreter": {"properties": {"source": {}}}, "ring": {}}


@pytest.mark.parametrize(
    ("text", "call"),
    [
        ('{"name": "ring", "parameters": {}}', ("ring", {})),
        ('<|python_tag|>{"name": "ring", "parameters": {}}<|eom_id|>', ("ring", {})),
        ('<|python_tag|>brave_search.call(query="a, b")', ("brave_search", {"query": "a, b"})),
        ("<|python_tag|>x = [1]\nprint(x)", ("code_interpreter", {"source": "x = [1]\nprint(x)"})),
        (
            "<|python_tag|>subprocess.call(['ls'])",
            ("code_interpreter", {"source": "subprocess.call(['ls'])"}),
        ),
    ],
)
def test_llama3_shapes(text, call):
    assert read_any_split("llama3", text, tools=SEARCH) == Reply(calls=[call])


def test_raw_code_needs_an_interpreter_and_a_normal_end():
    assert read_any_split("llama3", "<|python_tag|>print(1)").calls == []
    assert read_any_split("llama3", "<|python_tag|>rm(1", tools=SEARCH, reason="length").calls == []
    broken = '<|python_tag|>{"name": "ring", "parameters": {]'
    assert read_any_split("llama3", broken, tools=SEARCH).calls == []


def test_functionary_v32_goes_on_from_the_prompt():
    tools = TOOLS | {"python": {}, "all_off": {}}
    text = 'all\nOn it.>>>all_off\n{}>>>brew\n{"cups": 2}>>>python\nprint(1)'
    calls = [("all_off", {}), ("brew", {"cups": 2}), ("python", {"code": "print(1)"})]
    assert read_any_split("functionary-v3.2", text, prompt="\n>>>", tools=tools) == Reply(
        "On it.", calls
    )
    assert read_any_split("functionary-v3.2", "ring\n{}", prompt="\n>>>") == Reply(calls=RING)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"<tool_call>\n{BARE_RING}\n{BARE_RING}\n</tool_call>", 2),
        ('<tool_call>\n<function="ring">\n</function>\n</tool_call>', 1),
    ],
)
def test_slips_inside_the_markers(text, count):
    assert read_any_split("hermes", text) == Reply(calls=RING * count)


@pytest.mark.parametrize("before", ["", "On it.\n", "On it."])
@pytest.mark.parametrize(
    "body",
    [
        f"{{{BARE_RING}}}",
        f"{{{BARE_RING}",
        f"```json\n{BARE_RING}\n```",
        f"[{BARE_RING}]",
        "ring()",
    ],
)
def test_other_damage_inside_the_markers_is_found_and_not_guessed_at(before, body):
    text = f"<tool_call>\n{body}\n</tool_call>"
    *_, call = parse(PRESETS["hermes"], before + text, TOOLS)
    assert (type(call), call.name, call.text) == (DamagedCall, "ring", text)


def test_a_call_after_a_code_block_is_a_call():
    code = "```python\nx = 1\n```"
    assert read_any_split("hermes", f"{code}\n{hermes('ring')}") == Reply(code, RING)


def test_whole_calls_with_no_marker_survive_a_cut():
    text = BARE_RING + '; {"name":"note","arguments":{"text":"Buy'
    assert read_any_split("llama3", text, reason="length") == Reply(calls=RING)


def test_a_long_run_with_no_markers_is_not_held_to_its_end():
    events = Parser(PRESETS["llama3"], TOOLS).feed(f"{BARE_RING}; " * 6)
    assert sum(isinstance(event, Call) for event in events) == 6


def test_an_opener_that_opens_no_call_is_no_content():
    assert read_any_split("llama3", "<|python_tag|>print(1)") == Reply("print(1)")
