"""What every adapter owes the turn, whatever its server's traps."""

import copy
import math
from dataclasses import replace

import pytest

from proxy.backends.base import TOKENS_FOR_MEDIA, Usage
from proxy.conversation import Media
from proxy.errors import BackendError, ContextOverflowError, RequestError
from tests.fake_server import (
    BOS,
    CACHED,
    EOS,
    IMITATIONS,
    PLACEHOLDER,
    Reply,
    count,
    logprob_at,
)
from tests.proxy.backends.wiring import Wired

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
PICTURES = (Media("image", "image/png", "UkVE"), Media("image", "image/jpeg", "/9j/"))
SEEING = ["llamacpp", "ollama", "vllm", "sglang"]

every_kind = pytest.mark.parametrize("kind", IMITATIONS)


@every_kind
def test_the_server_is_recognised(kind):
    assert Wired(kind).backend.kind == kind


@every_kind
def test_text_arrives_with_its_control_tokens_and_the_model_sees_one_bos(kind):
    wired = Wired(kind, "<think>Ré\u2028sumé</think>")
    output = wired.complete(special_tokens=("<think>", "</think>"))
    assert (output.text, output.finish.reason) == ("<think>Ré\u2028sumé</think>", "stop")
    assert wired.seen.prompt == f"{BOS}Hi."


@every_kind
def test_the_token_limit_and_usage(kind):
    output = Wired(kind, "one two three four five").complete(max_tokens=2)
    assert (output.text, output.finish.reason) == ("one two ", "length")
    cached = 0 if kind in ("ollama", "tgi") else CACHED
    assert output.usage == Usage(count(f"{BOS}Hi."), 2, cached)


@every_kind
def test_no_default_cap_cuts_a_long_answer(kind):
    assert Wired(kind, "word" * 200).complete().text == "word" * 200


@every_kind
def test_a_cap_that_fits_is_not_lowered(kind):
    wired = Wired(kind, context=2048)
    wired.complete(prompt="word" * 1040, max_tokens=900)
    assert wired.seen.cap == 900


@every_kind
@pytest.mark.parametrize("cap", [None, 2000, 32000])
def test_a_reply_may_fill_the_context_and_the_prompt_stays_whole(kind, cap):
    wired = Wired(kind, context=2048)
    wired.complete(prompt="word" * 1040, max_tokens=cap)
    assert wired.seen.prompt.endswith("word" * 1040)
    # Only a server that neither counts nor tells its count leaves the rest to a guess.
    assert wired.seen.cap is None or wired.seen.cap >= (500 if kind == "openai" else 990)


@every_kind
def test_the_clients_limit_is_not_taken_for_our_own_cap(kind):
    finish = Wired(kind, "word" * 20).complete(max_tokens=5).finish
    assert (finish.reason, finish.own_cap) == ("length", False)


def test_a_cap_that_we_guessed_is_told_from_the_servers_own_limit():
    cut_by_us = Wired("openai", "word" * 600, context=1024).complete(prompt="word" * 500)
    assert (cut_by_us.finish.reason, cut_by_us.finish.own_cap) == ("length", True)
    assert not Wired("openai", Reply("word", finish="length")).complete().finish.own_cap


def test_a_full_context_is_not_taken_for_our_own_cap():
    finish = Wired("sglang", "word" * 600, context=1024).complete(prompt="word" * 500).finish
    assert (finish.reason, finish.own_cap) == ("length", False)


def test_llama_servers_own_limit_holds_unless_the_client_names_one():
    wired = Wired("llamacpp")
    wired.complete()
    assert "n_predict" not in wired.seen.body


@every_kind
@pytest.mark.parametrize("size", [5000, 100_000])
def test_an_overflow_names_the_true_size_or_none(kind, size):
    with pytest.raises(ContextOverflowError) as overflow:
        Wired(kind, context=600).complete(prompt="word" * size)
    if kind in ("ollama", "openai"):
        assert overflow.value.tokens is None
    else:
        assert size <= overflow.value.tokens <= size + 2
    assert overflow.value.limit == 600


@every_kind
def test_a_server_with_constraints_gets_the_schema(kind):
    wired = Wired(kind)
    wired.complete(schema=SCHEMA)
    assert wired.abilities.constraints == (kind not in ("openai", "koboldcpp"))
    assert wired.seen.schema == (SCHEMA if wired.abilities.constraints else None)


@every_kind
def test_more_stop_strings_than_the_server_takes(kind):
    wired = Wired(kind)
    assert wired.complete(stop=tuple("vwxyz")).text == "Hello."
    assert wired.seen.stop == list("vwxy" if kind in ("vllm", "tgi", "openai") else "vwxyz")


@pytest.mark.parametrize("kind", ["llamacpp", "ollama", "vllm"])
def test_eos_is_text_only_where_text_follows(kind):
    wired = Wired(kind, f"a{EOS}b{EOS}")
    assert wired.complete(special_tokens=(EOS,)).text == f"a{EOS}b"


@every_kind
def test_only_sampling_options_reach_the_server(kind):
    wired = Wired(kind)
    strangers = {"n": 2, "mcp_servers": [{"authorization_token": "secret"}], "user": "secret"}
    for_ollama = {"keep_alive": "1h", "options": {"num_thread": 1, "api_key": "secret"}}
    wired.complete(options={"temperature": 0.3, "top_k": 5, "seed": 9} | strangers | for_ollama)
    options = wired.seen.options
    assert (options["temperature"], options["top_k"]) == (0.3, 5)
    assert options["sampling_seed" if kind == "sglang" else "seed"] == 9
    assert "n" not in options
    assert "secret" not in str(wired.seen.body)
    assert ("keep_alive" in wired.seen.body) == (kind == "ollama")


@every_kind
@pytest.mark.parametrize("top_k", [0, -1])
def test_values_that_turn_an_option_off(kind, top_k):
    options = {"temperature": 0.5, "top_k": top_k, "top_p": 1, "typical_p": 1, "min_p": 0}
    assert Wired(kind).complete(options=options | {"repeat_penalty": 1.0}).text == "Hello."


@every_kind
@pytest.mark.parametrize("number", [math.inf, math.nan])
def test_a_number_that_json_lacks_is_never_sent(kind, number):
    wired = Wired(kind)
    with pytest.raises(RequestError, match="not finite"):
        wired.complete(options={"temperature": number})
    if wired.abilities.constraints:
        with pytest.raises(RequestError, match="not finite"):
            wired.complete(schema=SCHEMA | {"maximum": number})
    assert wired.fake.seen == []


@pytest.mark.parametrize("kind", [kind for kind in IMITATIONS if kind != "koboldcpp"])
@pytest.mark.parametrize("wanted", [0, 2])
def test_logprobs(kind, wanted):
    wired = Wired(kind, Reply(tokens=["Ja", "é"], top={"Nein": -3.0, "Ja": -0.5, "Tja": -9.0}))
    first, second = wired.complete(logprobs=wanted).logprobs[:2]
    assert wired.abilities.logprobs
    assert (first.token, first.logprob) == ("Ja", -0.5)
    assert (second.raw, second.logprob) == ("é".encode(), logprob_at(1))
    alternatives = [(each.token, each.logprob) for each in first.alternatives]
    assert alternatives == [("Ja", -0.5), ("Nein", -3.0)][:wanted]
    assert wired.complete().logprobs == []


@pytest.mark.parametrize("kind", ["llamacpp", "ollama"])
def test_timings(kind):
    timings = Wired(kind, "one two ").complete().finish.timings
    assert (timings["predicted_n"], timings["predicted_ms"], timings["prompt_ms"]) == (2, 250, 40)


def with_pictures(abilities):
    marker = abilities.media_marker or PLACEHOLDER
    return "".join(f"See {marker}".replace("{index}", str(at)) for at in range(len(PICTURES)))


@pytest.mark.parametrize("kind", SEEING)
def test_images_go_out_in_order_with_a_constraint_and_logprobs(kind):
    wired = Wired(kind, "Red.", modalities=("vision",))
    assert wired.abilities.media == {"image"}
    prompt = with_pictures(wired.abilities)
    output = wired.complete(prompt=prompt, media=PICTURES, schema=SCHEMA, logprobs=1)
    assert (output.text, output.logprobs[0].token) == ("Red.", "Red.")
    assert (wired.seen.media, wired.seen.schema) == (["UkVE", "/9j/"], SCHEMA)
    assert wired.seen.prompt.removeprefix(BOS) == prompt


@every_kind
def test_a_model_is_blind_unless_its_server_says_otherwise(kind):
    assert Wired(kind).abilities.media == set()


@pytest.mark.parametrize("kind", ["llamacpp", "vllm", "sglang"])
def test_a_count_allows_for_images(kind):
    wired = Wired(kind, modalities=("vision",))
    counted = wired.count(prompt=with_pictures(wired.abilities), media=PICTURES)
    assert 0 < counted - 2 * TOKENS_FOR_MEDIA < 10


@every_kind
@pytest.mark.parametrize("ending", ["error", "cut", "garbage"])
def test_a_broken_stream_never_looks_finished(kind, ending):
    with pytest.raises(BackendError):
        Wired(kind, Reply("Some words", ending=ending)).complete()


def places(value, path=()):
    """The path to each part of a JSON value."""
    if path:
        yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def replacing(path, wrong):
    def edit(record):
        if path not in places(record):
            return record
        parent = record = copy.deepcopy(record)
        for key in path[:-1]:
            parent = parent[key]
        parent[path[-1]] = wrong
        return record

    return edit


@pytest.mark.parametrize("kind", ["llamacpp", "ollama", "vllm", "sglang", "tgi"])
def test_a_field_of_the_wrong_type_is_the_backends_error_or_does_no_harm(kind):
    records = []
    wired = Wired(kind, Reply("Hi", edit=lambda record: records.append(record) or record))
    wired.request = replace(wired.request, logprobs=1)
    wired.complete()
    refused = 0
    for path in dict.fromkeys(path for record in records for path in places(record)):
        for wrong in (-5, "x", [[]]):
            wired.fake.script = [Reply("Hi", edit=replacing(path, wrong))]
            try:
                output = wired.complete()
            except BackendError:
                refused += 1
                continue
            assert output.text in ("Hi", "x", "Hix", "xx", f"Hi{EOS}"), (path, wrong)
            assert min(output.usage.prompt, output.usage.completion, output.usage.cached) >= 0
            assert {type(score.logprob) for score in output.logprobs} == {float}
    assert refused > 20
