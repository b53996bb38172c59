"""Pictures and sounds get one place each, in the way that the server wants."""

import re

import pytest

from proxy.conversation import Conversation, Media, Message
from proxy.models.info import Abilities
from proxy.prompt import wording
from proxy.prompt.guard import BREAK
from tests.proxy.prompt.building import BLIND, answered, asked, build, builder_of, calling, said
from tests.samples import SHARED, TEMPLATE, needs_shared

RED, BLUE = Media("image", "image/png", "cmVk"), Media("image", "image/png", "Ymx1ZQ==")
CHIME = Media("audio", "audio/wav", "Y2hpbWU=")
IMAGES = frozenset(["image"])
MARKED = Abilities(media=IMAGES | {"audio"}, media_marker="<__m__>", reserved=("<__m__>",))
NUMBERED = Abilities(media=IMAGES, media_marker="[img-{index}]", reserved=("[img-",))
TEMPLATES_OWN = Abilities(media=IMAGES)

SHOW = (
    "{%- macro show(content, picture='<picture>') -%}"
    "{%- if content is string -%}{{ content }}{%- else -%}{%- for part in content or [] -%}"
    "{{ picture if part.type == 'image' else part.text }}"
    "{%- endfor -%}{%- endif -%}{%- endmacro -%}"
)
SEEING = SHOW + TEMPLATE.replace("message.content or ''", "show(message.content)").replace(
    "~ message.content ~", "~ show(message.content) ~"
)
NOT_IN_RESULTS = SEEING.replace("~ show(message.content) ~", "~ show(message.content, '') ~")
ONLY_LISTS = (
    "{% for message in messages %}{{ message.role }}: {% for part in message.content %}"
    "{{ '<picture>' if part.type == 'image' else part.text }}{% endfor %}<end>{% endfor %}"
    "{{ 'assistant:' if add_generation_prompt }}"
)
SHOTS = [asked("Look."), calling("k1", "k2"), answered("k1", "One.", RED), answered("k2", BLUE)]


def roles(prompt):
    return re.findall(r"<\|im_start\|>(\w+)", prompt.text)[1:]


@pytest.mark.parametrize(
    ("template", "abilities", "shown"),
    [
        (TEMPLATE, MARKED, "This<__m__>or<__m__>?"),
        (TEMPLATE, NUMBERED, "This[img-0]or[img-1]?"),
        (SEEING, MARKED, "This<__m__>or<__m__>?"),
        (SEEING, TEMPLATES_OWN, "This<picture>or<picture>?"),
        (ONLY_LISTS, MARKED, "This<__m__>or<__m__>?"),
        (ONLY_LISTS, TEMPLATES_OWN, "This<picture>or<picture>?"),
    ],
)
def test_images_stand_where_the_user_put_them(template, abilities, shown):
    prompt = build(template, [asked("This", RED, "or", BLUE, "?")], abilities)
    assert shown in prompt.text
    assert (prompt.media, prompt.unseen_media) == ((RED, BLUE), 0)


def test_audio_takes_its_place_among_images():
    prompt = build(TEMPLATE, [asked(CHIME, RED), calling("k1"), answered("k1", CHIME)], MARKED)
    assert prompt.text.count("<__m__>") == 3
    assert prompt.media == (CHIME, RED, CHIME)


@pytest.mark.parametrize(
    ("abilities", "place"), [(MARKED, "<__m__>"), (TEMPLATES_OWN, "<picture>")]
)
def test_a_result_keeps_its_image_only_if_the_template_has_room(abilities, place):
    roomy = build(SEEING, SHOTS, abilities)
    assert f"<tool_response>One.{place}</tool_response>" in roomy.text
    assert roles(roomy) == ["user", "assistant", "tool", "tool", "assistant"]
    cramped = build(NOT_IN_RESULTS, SHOTS, abilities)
    assert roles(cramped) == ["user", "assistant", "tool", "tool", "user", "assistant"]
    assert cramped.text.rpartition("<|im_start|>user")[2].count(place) == 2
    assert roomy.media == cramped.media == (RED, BLUE)


def test_a_result_that_becomes_a_user_turn_takes_its_image_along():
    prompt = build(ONLY_LISTS, SHOTS, NUMBERED)
    assert re.search(
        r"One\.\n</tool_response>\[img-0\].*</tool_response>\[img-1\]", prompt.text, re.S
    )


def test_media_follow_their_results_when_those_are_reordered():
    prompt = build(SEEING, [*SHOTS[:2], SHOTS[3], SHOTS[2]], NUMBERED)
    assert "One.[img-0]" in prompt.text
    assert prompt.media == (RED, BLUE)


@pytest.mark.parametrize("template", [TEMPLATE, SEEING, ONLY_LISTS])
def test_a_later_prompt_extends_one_with_images(template):
    before = build(template, SHOTS, NUMBERED)
    after = build(template, [*SHOTS, said("Red and blue."), asked(RED, "And this?")], NUMBERED)
    assert after.text.startswith(before.text)
    assert after.media == (RED, BLUE, RED)


@pytest.mark.parametrize(
    ("template", "abilities", "message"),
    [
        (SEEING, BLIND, asked("This?", RED)),
        (SEEING, NUMBERED, asked("This?", CHIME)),
        (TEMPLATE, TEMPLATES_OWN, asked("This?", RED)),
        (SEEING, MARKED, Message("system", ("This?", RED))),
    ],
)
def test_what_cannot_be_shown_becomes_a_note(template, abilities, message):
    prompt = build(template, [message], abilities)
    assert f"This?\n\n{wording.UNSEEN[message.media[0].kind]}" in prompt.text
    assert (prompt.media, prompt.unseen_media) == ((), 1)
    assert any("became notes (1)" in note for note in prompt.adaptations)


def test_a_templates_apology_for_an_image_is_no_placeholder():
    blind = SEEING.replace("<picture>", "<note>You are not able to see this image.</note>")
    assert not builder_of(blind, TEMPLATES_OWN).media_support.kinds


@pytest.mark.parametrize(
    ("abilities", "place"),
    [(MARKED, "<__m__>"), (NUMBERED, "[img-0]"), (TEMPLATES_OWN, "<picture>")],
)
def test_a_media_marker_in_a_clients_text_stays_text(abilities, place):
    messages = [asked(f"Is {place} this?", RED), calling("k1"), answered("k1", f"Not {place}.")]
    prompt = build(SEEING, messages, abilities, prefill=place)
    assert prompt.text.count(place) == 1
    assert prompt.text.replace(BREAK, "").count(place) == 4


@pytest.mark.parametrize(
    ("abilities", "place"), [(MARKED, "<__m__>"), (TEMPLATES_OWN, "<picture>")]
)
def test_an_image_that_the_template_drops_unforeseen_is_shown_in_plainer_turns(abilities, place):
    forgetful = SEEING.replace(
        "~ show(message.content) ~", "~ show(message.content if loop.index < 6) ~"
    )
    messages = (*SHOTS, calling("k3"), answered("k3", RED))
    prompt = builder_of(forgetful, abilities).build(Conversation(messages))
    assert prompt.text.count(place) == 3
    assert prompt.media == (RED, BLUE, RED)


@needs_shared
@pytest.mark.parametrize("abilities", [MARKED, TEMPLATES_OWN], ids=["marker", "placeholder"])
@pytest.mark.parametrize(
    ("name", "placeholder"),
    [
        ("gemma3", "<start_of_image>"),
        ("google-gemma-4-31B-it", "<|image|>"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "[IMG]"),
        ("Qwen3.5-4B", "<|image_pad|>"),
    ],
)
def test_a_real_template_shows_each_image_of_a_tool_loop_once(name, placeholder, abilities):
    template = (SHARED / "templates" / f"{name}.jinja").read_text()
    place = abilities.media_marker or placeholder
    prompt = build(template, [asked(f"Is {place} this?", BLUE), *SHOTS[1:]], abilities)
    assert (prompt.text.count(place), prompt.media) == (3, (BLUE, RED, BLUE))
