"""After a final answer the server reads ahead, in slices, while nobody else needs it."""

import itertools
from dataclasses import replace

import pytest

from proxy.cache import warming, warmup
from proxy.cache.warmup import Slicer, without_new_media
from proxy.conversation import Media, Message
from proxy.errors import NotReadyError
from proxy.models.info import Abilities
from proxy.prompt.builder import Prompt
from tests.proxy.cache.harness import PERSONAL, Model, brew, new_store, respelled, thought

PAGE = "Steep it for three minutes. " * 40
OPENING = "<|im_start|>user\n"
ONE_PROMPT = replace(PERSONAL, keeps_prompts=False)
A_WHILE = 0.05  # in which warming would have begun


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(warming, "_SETTLE_SECONDS", 0.002)
    monkeypatch.setattr(warming, "_POLL_SECONDS", 0.002)
    # The machine's speed is to decide nothing.
    monkeypatch.setattr(warming, "_PATIENCE_SECONDS", 60)
    monkeypatch.setattr(warming, "_OWN_PATIENCE_SECONDS", 60)
    monkeypatch.setattr(warmup, "SLICE_SECONDS", 60)


def do_a_task(agent, reasoning=True):
    think = thought if reasoning else lambda _: ""
    agent.ask("Tea?", think("Mint.") + brew("mint"))
    agent.give_results(PAGE, think("Ready.") + "Enjoy. ")


def wait_until_warm(agent):
    agent.wait(lambda: agent.model.held.endswith(OPENING))
    agent.wait(seconds=0.005)


@pytest.mark.parametrize("options", [{}, {"replay": False}, {"store": None}])
def test_the_next_user_turn_reads_only_what_is_new(agent_on, options):
    agent = agent_on(abilities=PERSONAL, model=Model(reports_cache=False), **options)
    do_a_task(agent)
    wait_until_warm(agent)
    agent.ask("Thanks.", "Any time.")
    assert agent.model.unread[-1] == len("Thanks.<|im_end|>\n<|im_start|>assistant\n")
    assert agent.trace.reread is None
    assert agent.trace.usage.prompt == len(agent.model.prompt) // 4


def test_a_prompt_too_large_to_keep_is_not_read_ahead(agent_on, monkeypatch):
    monkeypatch.setattr(warming, "_MOST_CHARACTERS", len(PAGE))
    agent = agent_on(abilities=PERSONAL)
    do_a_task(agent)
    agent.wait(seconds=A_WHILE)
    assert agent.model.warmed == []


def test_what_is_read_ahead_does_not_depend_on_the_clients_spelling(agent_on):
    agent = agent_on(respelled, abilities=PERSONAL)
    do_a_task(agent)
    wait_until_warm(agent)
    agent.ask("Thanks.", "Any time.")
    assert agent.model.prompt.startswith(agent.model.warmed[-1].prompt)


def test_slices_grow_one_text_with_the_turns_options_and_load_no_model(agent_on):
    agent = agent_on(abilities=PERSONAL)
    agent.fields["options"] = {"keep_alive": "1h"}
    do_a_task(agent)
    wait_until_warm(agent)
    warmed = agent.model.warmed
    assert len(warmed) > 2
    for earlier, later in itertools.pairwise(warmed):
        assert later.prompt.startswith(earlier.prompt)
        assert (later.max_tokens, later.may_load, later.options["keep_alive"]) == (1, False, "1h")


@pytest.mark.parametrize(
    ("options", "reasoning", "warms"),
    [
        ({"abilities": Abilities()}, True, False),
        ({"abilities": Abilities(), "warm_cache": True}, True, True),
        ({"abilities": PERSONAL, "warm_cache": False}, True, False),
        ({"abilities": PERSONAL, "keep_reasoning": True}, True, False),
        ({"abilities": PERSONAL}, False, False),
    ],
    ids=["shared server", "asked for", "turned off", "reasoning is kept", "nothing is rewritten"],
)
def test_when_there_is_warming(agent_on, options, reasoning, warms):
    agent = agent_on(**options)
    do_a_task(agent, reasoning)
    if warms:
        wait_until_warm(agent)
    agent.wait(seconds=A_WHILE)
    assert bool(agent.model.warmed) == warms


def test_nothing_is_read_ahead_within_a_task(agent_on):
    agent = agent_on(abilities=PERSONAL)
    agent.ask("Tea?", thought("Mint.") + brew("mint"))
    agent.wait(seconds=A_WHILE)
    assert not agent.model.warmed


def test_warming_waits_for_other_work_on_the_backend(agent_on):
    agent = agent_on(abilities=PERSONAL)
    server = agent.pipeline.registry.target.server
    server.active += 1
    do_a_task(agent)
    agent.wait(seconds=A_WHILE)
    assert not agent.model.warmed
    server.active -= 1
    wait_until_warm(agent)


def interrupt(agent):
    """Does a task, and returns in the middle of a slice."""
    agent.model.slow_slice = 2
    do_a_task(agent)
    agent.wait(lambda: agent.model.running)
    return len(agent.model.warmed)


def test_a_turn_waits_for_one_slice_and_ends_its_conversations_warming(agent_on):
    agent = agent_on(abilities=PERSONAL)
    slices_begun = interrupt(agent)
    agent.ask("More.", brew("sage"))
    agent.wait(seconds=A_WHILE)
    assert len(agent.model.warmed) == slices_begun
    assert agent.model.most_running == 1


def test_a_turn_does_not_wait_for_a_slice_that_hangs(agent_on, monkeypatch):
    monkeypatch.setattr(warming, "_OWN_PATIENCE_SECONDS", 0.02)
    agent = agent_on(abilities=PERSONAL)
    interrupt(agent)
    agent.waits = 60
    assert agent.ask("Thanks.", "Any time.").text == "Any time."
    assert not agent.model.released.is_set()


@pytest.mark.parametrize("abilities", [PERSONAL, ONE_PROMPT], ids=["many prompts", "one prompt"])
def test_warming_goes_on_after_a_request_for_a_title(agent_on, abilities):
    agent = agent_on(abilities=abilities)
    slices_begun = interrupt(agent)
    agent.another(fields={"tools": ()}).ask("A title, please. " * 20, thought("Hm.") + "Tea.")
    wait_until_warm(agent)
    before, after = agent.model.warmed[slices_begun - 1 : slices_begun + 1]
    begins_again = len(after.prompt) < len(before.prompt)
    assert begins_again == (not abilities.keeps_prompts)


def test_a_text_that_the_server_would_not_fetch_back_is_read_from_its_start(agent_on):
    agent = agent_on(abilities=PERSONAL)
    server = agent.pipeline.registry.target.server
    server.active += 1
    agent.ask("Tea?", thought("Mint.") + brew("mint"))
    agent.give_results(PAGE * 4, thought("Ready.") + "Enjoy.")
    agent.another(fields={"tools": ()}).ask("A title for this, please.", "Tea.")
    server.active -= 1
    agent.wait(lambda: any("Steep" in request.prompt for request in agent.model.warmed))
    assert "Tea?" not in agent.model.warmed[0].prompt


def test_warming_does_not_overwrite_a_conversation_that_is_much_like_its_own(agent_on):
    agent = agent_on(abilities=PERSONAL)
    slices_begun = interrupt(agent)
    agent.another().ask("Sage?", "Later.")
    agent.wait(seconds=A_WHILE)
    assert len(agent.model.warmed) == slices_begun


@pytest.mark.parametrize(
    ("abilities", "shared", "goes_on"),
    [(PERSONAL, 0, True), (PERSONAL, 300, False), (ONE_PROMPT, 0, False)],
    ids=["put aside", "a sixth in common", "one prompt"],
)
def test_warming_goes_on_only_if_a_later_conversation_keeps_its_place(
    agent_on, abilities, shared, goes_on
):
    agent = agent_on(abilities=abilities)
    agent.messages.append(Message("system", (PAGE,)))
    agent.fields["tools"] = ()
    server = agent.pipeline.registry.target.server
    server.active += 1
    agent.ask("Tea?", thought("Mint.") + PAGE)
    later = agent.another(fields={"tools": ()})
    later.messages.append(Message("system", (PAGE[:shared] + "Be brief. " * 150,)))
    later.ask("Sage?", "Later.")
    server.active -= 1
    if goes_on:
        wait_until_warm(agent)
    agent.wait(seconds=A_WHILE)
    assert bool(agent.model.warmed) == goes_on


def test_warming_gives_way_to_a_task_that_began_earlier_and_ends_later(agent_on):
    agent = agent_on(abilities=PERSONAL)
    other = agent.another(messages=[Message("user", ("Sage?",))])
    agent.messages.append(Message("user", ("Tea?",)))
    complete = agent.model.complete

    async def overtaken(request):
        agent.model.complete = complete
        await agent.astep(thought("Mint.") + PAGE)
        agent.model.script.append(brew("sage"))
        async for piece in complete(request):
            yield piece

    agent.model.complete = overtaken
    other.step()
    agent.wait(seconds=10 * A_WHILE)  # the first plan probes the template
    assert not agent.model.warmed


def test_warming_does_not_take_the_only_cache_from_a_task_in_progress(agent_on):
    agent = agent_on(abilities=ONE_PROMPT)
    slices_begun = interrupt(agent)
    agent.another().ask("Sage?", brew("sage"))
    agent.wait(seconds=A_WHILE)
    assert len(agent.model.warmed) == slices_begun


@pytest.mark.parametrize("error", [NotReadyError("not loaded"), KeyError("odd")])
def test_a_failure_ends_the_warming_and_nothing_else(agent_on, error):
    agent = agent_on(abilities=PERSONAL, model=Model(warming_error=error))
    do_a_task(agent)
    agent.wait(lambda: agent.model.warmed)
    agent.wait(seconds=A_WHILE)
    assert len(agent.model.warmed) == 1
    assert agent.ask("Thanks.", "Any time.").text == "Any time."


def test_a_turn_on_another_worker_waits_for_one_slice_and_ends_the_warming(agent_on, monkeypatch):
    store, model = new_store(), Model()
    agent, elsewhere = (
        agent_on(model=model, store=store, abilities=PERSONAL, workers=2) for _ in range(2)
    )
    monkeypatch.setattr(warming, "_own_number", itertools.count().__next__)
    slices_begun = interrupt(agent)
    elsewhere.messages = agent.messages
    elsewhere.ask("More.", brew("sage"))
    agent.wait(seconds=A_WHILE)
    assert len(model.warmed) == slices_begun
    assert model.most_running == 1


@pytest.mark.parametrize("units_a_second", [30, 300, 3000])
@pytest.mark.parametrize("text", ["Steep it well. ", "3141592653", "緑茶を淹れる。"])
def test_slices_settle_at_their_time_on_any_server_and_text(monkeypatch, units_a_second, text):
    monkeypatch.setattr(warmup, "SLICE_SECONDS", 0.4)
    slicer = Slicer(text * 4000, 0)
    times = []
    for _ in range(10):
        end = slicer.next_end()
        piece = slicer.text[slicer.read : end]
        tokens = len(piece) / (4 if " " in text else 1)
        times.append(tokens / units_a_second)
        slicer.advance(end, times[-1])
    assert max(times) < 0.5
    assert times[-1] > 0.3


def test_a_server_that_is_slow_even_for_the_smallest_slice_is_left_alone(monkeypatch):
    monkeypatch.setattr(warmup, "SLICE_SECONDS", 0.4)
    slicer = Slicer(PAGE, 0)
    for _ in range(2):
        assert not slicer.finished
        slicer.advance(slicer.next_end(), 10.0)
    assert slicer.finished


def test_warming_stops_before_a_picture_that_the_server_does_not_have():
    pictures = tuple(Media("image", "image/png", data) for data in ("AAAA", "BBBB"))
    prompt = Prompt("a [img-0] b [img-1] c", media=pictures)
    assert without_new_media(prompt, "[img-{index}]", 10, 21) == (12, pictures[:1])
    assert without_new_media(prompt, "[img-{index}]", 20, 21) == (21, pictures)
    assert without_new_media(prompt, "", 20, 21) == (20, ())
