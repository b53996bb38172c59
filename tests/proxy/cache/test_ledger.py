"""The ledger says how much the server has of a prompt, and never less where it cannot be sure."""

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.cache.ledger import BLOCK, HeldPrompt, Ledger, PrefixChecksums
from proxy.conversation import Media
from proxy.prompt.builder import Prompt
from tests.proxy.cache.slots import prose

HEAD = prose("head", 500)
MARKER = "<__media__>"


def checksums(text, *pictures):
    media = tuple(Media("image", "image/png", data) for data in pictures)
    return PrefixChecksums(Prompt(text, media=media), MARKER)


def enter(ledger, sums, **fields):
    end = sums.prefix(len(sums.text))
    held = HeldPrompt("", str(end), sums.prefix(0), end, sums.blocks, **fields)
    ledger.enter(held, ledger.resumption(sums, anywhere=True), sums)
    return held


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.text(max_size=300), st.text(max_size=100), st.text(max_size=100))
def test_the_parting_of_two_texts_is_known_to_a_block(start, one, other):
    held = enter(Ledger(), checksums(f"{start}a{one}"))
    assert 0 <= len(start) - held.shared_size(checksums(f"{start}b{other}")) < BLOCK


def test_prompts_part_at_a_picture_that_differs():
    text = f"{HEAD}{MARKER}{HEAD}"
    held = enter(Ledger(), checksums(text, "AAAA"))
    assert held.shared_size(checksums(text, "AAAA")) == len(text)
    assert held.shared_size(checksums(text, "BBBB")) < len(HEAD + MARKER)


def test_a_prompt_much_like_the_last_overwrites_it_unless_that_still_runs():
    for is_running in (False, True):
        held = enter(ledger := Ledger(), checksums(HEAD + "Tea?" * 20), is_running=is_running)
        enter(ledger, checksums(HEAD + "Sage?"))
        assert held.is_gone != is_running


def test_a_ledger_that_has_had_to_forget_a_prompt_is_not_complete():
    ledger = Ledger(is_complete=True)
    for number in range(40):
        enter(ledger, checksums(f"{number} {HEAD}"))
        assert ledger.is_complete == (len(ledger.prompts) == number + 1)
    assert len(ledger.prompts) == 32
