"""Templates that show no calls, or sloppy ones, and what else tells of a model's format."""

import pytest

from parsers.format import Span
from tests.parsers.detect.test_inference import ARGUMENTS, NAME, each, template
from tests.parsers.reading import Reply, read_any_split
from tests.profiles import EOS, profile_of, prompt_of
from tests.samples import BREW, TEMPLATE, THINKING_TEMPLATE, called, result, user

RING = '{"name": "ring", "arguments": {}}'
RUNG = Reply(calls=[("ring", {})])
TURNS = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{{ '<|assistant|>' if add_generation_prompt }}"
)


def asking(instruction, source=TURNS):
    return "{% if tools %}{{ tools | tojson }}\n" + instruction + "\n{% endif %}" + source


@pytest.mark.parametrize(
    ("example", "reply"),
    [
        ('<act>\n{"name": <name>, "arguments": <object>}\n</act>', f"<act>{RING}</act>"),
        (
            "<|go_start|>{'args': {}, 'tool': 'f'}<|go_end|>",
            '<|go_start|>{"tool": "ring", "args": {}}<|go_end|>',
        ),
        ('<all>[{"name": "f", "arguments": {"a": 1}}, ...]</all>', f"<all>[{RING}]</all>"),
        ('invoke[{"name": [its name], "arguments": [as JSON]}, ...]', f"invoke[{RING}]"),
        ('```\n[\n{"name": "f", "arguments": {}}\n]\n```', f"[{RING}]"),
        ("[f(a=1), g()]", "[ring()]"),
    ],
)
def test_the_sample_call_in_a_tool_prompt_gives_the_format(example, reply):
    profile = profile_of(asking(f"Call them like this: {example}"))
    assert not profile.generic
    assert read_any_split(profile.format, reply) == RUNG


def test_a_list_of_tools_or_a_schema_is_no_sample_call():
    assert profile_of(asking('{"properties": {"name": {}, "arguments": {}}}')).generic


@pytest.mark.parametrize(
    ("vocabulary", "name"),
    [
        ("<tool_call> </tool_call>", "hermes"),
        ("<tool_call> </tool_call> <arg_key> </arg_key> <arg_value> </arg_value>", "glm-4.7"),
        ("<|tool_call|> <|/tool_call|>", "phi-4-mini"),
        ("<|python_tag|>", "llama3"),
        ("<think> </think> <|start|>", "generic"),
    ],
)
def test_the_vocabulary_gives_the_format(vocabulary, name):
    assert profile_of(TURNS, added_tokens=frozenset(vocabulary.split())).format.name == name


def test_a_chatml_template_with_a_place_for_results_is_native_and_one_without_is_not():
    turn = "<|im_start|>{{ m.role | replace('tool', 'user') }}\n{{ m.content }}<|im_end|>"
    any_role = "{% for m in messages %}" + turn + "{% endfor %}"
    known = any_role.replace("messages", "messages if m.role in ('user', 'assistant', 'tool')")
    assert (profile_of(known).format.name, profile_of(any_role).generic) == ("hermes", True)


def test_the_generic_format_can_be_asked_for_and_a_file_may_share_its_name(tmp_path):
    (path := tmp_path / "format.json").write_text('{"name": "generic", "call": {"open": "<x>"}}')
    assert profile_of(TURNS, "generic").generic
    assert not profile_of(TURNS, str(path)).generic


ENVELOPE = f'{{"name": "{NAME}", "arguments": {ARGUMENTS}}}'
GARBLES = "{{ call.function.arguments | tojson | replace('{}', '?') }}"
REFUSES = "{{ raise_exception('no') if '-' in call.function.name }}"


@pytest.mark.parametrize(
    ("call", "reply"),
    [
        (f"{REFUSES}<go>{ENVELOPE}</go>", f"<go>{RING}</go>"),
        (
            f"<go>{NAME}{GARBLES}</go>",
            "<go>ring{}</go>",
        ),
        (
            f"<f={NAME}>{each('<p={{ k }}>{{ v | trim if v is string else v | tojson }}</p>')}</f>",
            "<f=ring></f>",
        ),
    ],
    ids=["refuses a name", "garbles empty arguments", "trims values"],
)
def test_one_failed_probe_does_not_make_a_model_generic(call, reply):
    profile = profile_of(template(call))
    assert (profile.format.name, read_any_split(profile.format, reply)) == ("inferred", RUNG)


def test_a_template_that_takes_a_calls_name_from_its_id_gets_such_ids():
    call = "<go>{{ call.id }}<with>" + ARGUMENTS + "</go>"
    source = template(call).replace("~ message.role ~", "~ (message.name or message.role) ~")
    history = [user("Tea?"), called(("k1", "ring", {})), result("k1", "Rung.")]
    assert "<go>functions.ring:0<with>{}</go>" in prompt_of(source, history, [BREW]).text
    assert read_any_split(profile_of(source).format, "<go>functions.ring:0<with>{}</go>") == RUNG


def test_a_header_that_is_spaced_otherwise_before_a_call_is_still_only_a_header():
    header = "'<|im_start|>' ~ message.role"
    source = TEMPLATE.replace(header, f"(' ' if message.tool_calls else '') ~ {header}")
    assert source != TEMPLATE
    assert profile_of(source).format == profile_of(TEMPLATE).format


QUOTES_ALL = f"{NAME}({each('{{ k }}=' + chr(34) + '{{ v }}' + chr(34), ', ')})"


@pytest.mark.parametrize(("before", "after"), [("[", "]"), ("<run>", "</run>")])
def test_a_template_that_quotes_every_value_is_read_and_written_as_python(before, after):
    source = template(QUOTES_ALL, before, after, ", ")
    call = f'{before}brew(tea="green", cups=2){after}'
    arguments = {"tea": "green", "cups": 2}
    assert read_any_split(profile_of(source).format, call) == Reply(calls=[("brew", arguments)])
    history = [user("Tea?"), called(("a", "brew", arguments)), result("a", "Done.")]
    assert call in prompt_of(source, history, [BREW]).text


def test_a_marker_around_every_value_is_a_quote_that_numbers_may_lack():
    source = template(f"<go>{NAME}[{each('{{ k }}:<q>{{ v }}<q>', ',')}]</go>")
    found = read_any_split(profile_of(source).format, "<go>brew[tea:<q>a, b<q>,cups:2]</go>")
    assert found == Reply(calls=[("brew", {"tea": "a, b", "cups": 2})])


def test_the_marker_that_a_prompt_asks_for_wins_over_past_calls_that_lack_it():
    source = asking('Write run[{"name": "f", "arguments": {}}]', template(ENVELOPE, separator=","))
    assert read_any_split(profile_of(source).format, f"Sure. run[{RING}]").calls == RUNG.calls


@pytest.mark.parametrize(
    ("instruction", "reply"),
    [
        ("Use <think></think>, then <answer></answer>.", "<think>Hm.</think><answer>Hi.</answer>"),
        (
            "<|begin_of_thought|> ... <|end_of_thought|>",
            "<|begin_of_thought|>Hm.<|end_of_thought|>Hi.",
        ),
        ("<|thought_start|> ... <|thought_end|>", "<|thought_start|>Hm.<|thought_end|>Hi."),
        (
            "Put one after 'My thoughts:', one after 'My answer:'.",
            "My thoughts: Hm.\nMy answer: Hi.",
        ),
        ("<|extra_0|>", "<think>Hm.</think>\n<answer>\nHi.\n</answer>"),
    ],
)
def test_markers_that_only_the_system_prompt_tells_of_are_found(instruction, reply):
    source = "{% if thinking and not tools %}" + instruction + "{% endif %}" + TURNS
    found = read_any_split(profile_of(source).format, reply)
    assert (found.reasoning.strip(), found.text.strip()) == ("Hm.", "Hi.")


@pytest.mark.parametrize("facts", [{"bos": "<s>", "eos": "</s>"}, {"bos": "", "eos": ""}])
def test_markup_that_spells_a_token_is_neither_a_stop_nor_noise(facts):
    source = "{% for m in messages %}{{ m.content ~ '</s>' if m.role == 'assistant' "
    source += "else '[INST]' ~ m.content ~ '[/INST]' }}{% endfor %}"
    control = frozenset({"<s>", "</s>", "<repo_name>", "<|pad|>"})
    fmt = profile_of(source, control_tokens=control, **facts).format
    text = "Use <s>old</s> in <repo_name>."
    assert (fmt.stops, read_any_split(fmt, text + "<|pad|>")) == ((), Reply(text))
    assert fmt.turn_headers == ("[INST]",)


def test_the_reasoning_markers_that_a_template_shows_win_over_a_presets():
    source = THINKING_TEMPLATE.replace("<think>", "[THINK]").replace("</think>", "[/THINK]")
    assert profile_of(source).format.reasoning == Span("[THINK]", "[/THINK]")


def test_a_tag_that_only_opens_the_users_turn_does_not_cut_a_page_of_xml():
    source = "{% for m in messages %}<{{ m.role }}>{{ m.content }}</{{ m.role }}>{% endfor %}"
    source += "{{ '<assistant>' if add_generation_prompt }}"
    assert profile_of(source).format.stops == ("</assistant>", EOS)


def test_an_eos_token_that_follows_the_last_turn_is_a_stop():
    source = TURNS.replace("if add_generation_prompt", "if add_generation_prompt else eos_token")
    assert profile_of(source).format.stops == ("<|end|>", EOS)


WORDS = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
ROLES = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% for call in m.tool_calls or [] %}"
ROLES += (
    f"<go>{ENVELOPE}</go>"
    + "{% endfor %}{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}"
)


@pytest.mark.parametrize("source", [TURNS, WORDS, ROLES], ids=["closers", "words", "no closers"])
def test_blank_lines_at_the_end_of_a_template_change_no_stop(source):
    assert profile_of(source + "\n\n\n").format.stops == profile_of(source).format.stops
