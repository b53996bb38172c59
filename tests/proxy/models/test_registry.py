"""From a client's name for a model to its server, profile and settings."""

import asyncio
import json

import pytest

from proxy.errors import BackendError, NotFoundError
from proxy.models.catalogue import Catalogue
from proxy.settings import Settings
from tests.fake_server import BOS, EOS, FakeServer
from tests.proxy.backends.wiring import URL, registry_for
from tests.samples import TEMPLATE

OTHER_TEMPLATE = TEMPLATE.replace("Tools:", "Other:")


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


def template_of(target):
    return target.profile.info.templates["default"]


def test_a_router_has_a_profile_for_each_model_and_knows_their_aliases(run):
    templates = {"a": TEMPLATE, "b": OTHER_TEMPLATE}
    fake = FakeServer(router=True, models=("a", "b"), template=templates, aliases={"b": ["Bee"]})
    registry = registry_for(fake)
    assert template_of(run(registry.resolve("A"))) == TEMPLATE
    target = run(registry.resolve("bee"))
    assert (target.model, template_of(target)) == ("b", OTHER_TEMPLATE)
    with pytest.raises(NotFoundError):
        run(registry.resolve("/etc/passwd"))


def test_a_routers_changed_model_is_noticed_and_a_reloaded_one_keeps_its_profile(run):
    fake = FakeServer(router=True, models=("a", "b"), loaded=set())
    registry = registry_for(fake)
    first = run(registry.resolve("a"))
    first.server.recheck()
    assert run(registry.resolve("a")).profile is first.profile
    fake.template = OTHER_TEMPLATE
    first.server.recheck()
    assert template_of(run(registry.resolve("a"))) == OTHER_TEMPLATE
    assert fake.loaded == {"a"}


@pytest.mark.parametrize("server", [{"router": True, "models": ("a", "b")}, {"models": ("a",)}])
def test_polling_neither_loads_nor_wakes_the_default_model(run, server):
    fake = FakeServer(loaded=set(), **server)
    registry = registry_for(fake, model="a")
    run(registry.check())
    assert run(registry.listing("a")).profile is None
    assert run(registry.resolve_running("a")) is None
    assert fake.loaded == set()


def test_a_new_media_marker_is_noticed(run):
    registry = registry_for(fake := FakeServer(modalities=("vision",)))
    run(registry.resolve("")).server.recheck()
    fake.marker = "<__media_other__>"
    assert run(registry.resolve("")).profile.abilities.reserved == ("<__media_other__>",)


@pytest.mark.parametrize(("kind", "server"), [("llamacpp", {"router": True}), ("ollama", {})])
def test_models_are_listed_without_loading_any(run, kind, server):
    known = {"context": 4096, "modalities": ("vision",), "version": "0.33.0"}
    fake = FakeServer(kind, models=("a", "b"), loaded={"a"}, **known, **server)
    registry = registry_for(fake)
    listings = run(registry.listings())
    assert [listing.loaded for listing in listings] == [True, False]
    for listing in (*listings, run(registry.listing("b"))):
        assert (listing.context, listing.abilities.media) == (4096, {"image"})
        assert listing.entry["id"] == listing.model
    assert fake.loaded == {"a"}


def test_a_named_model_is_listed_with_its_own_context_beside_one_that_is_missing(run):
    models = {"short": {"model": "a", "context_size": 2000}, "gone": {"model": "c"}}
    listings = run(registry_for(FakeServer("ollama", models=("a", "b")), models=models).listings())
    assert {listing.name: listing.context for listing in listings} == {
        "short": 2000,
        "gone": None,
        "a:latest": 32768,
        "b:latest": 32768,
    }


@pytest.mark.parametrize("special", [False, True])
def test_a_newer_ollama_is_probed_once_and_only_for_a_turn(run, special):
    registry = registry_for(fake := FakeServer("ollama", version="0.33.0", special=special))
    run(registry.check())
    assert fake.probes == []

    async def two_turns():
        return await asyncio.gather(registry.resolve(""), registry.resolve(""))

    for target in (*run(two_turns()), run(registry.resolve(""))):
        assert target.profile.info.drops_control_tokens is not special
    assert len(fake.probes) == 1


def test_sglang_gets_the_models_sampling_defaults_under_those_of_its_users(run, tmp_path):
    config = {"chat_template": TEMPLATE, "bos_token": BOS, "eos_token": EOS}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    recommended = {"temperature": 0.6, "top_p": 0.9, "top_k": 20, "eos_token_id": 2}
    (tmp_path / "generation_config.json").write_text(json.dumps(recommended))
    preferred = {"preferred_sampling_params": '{"top_k": 5}'}
    fake = FakeServer("sglang", location=str(tmp_path), show=preferred)
    target = run(registry_for(fake, sampling={"top_p": 0.5}).resolve(""))
    assert target.profile.sampling == {"temperature": 0.6, "top_p": 0.5}


@pytest.mark.parametrize("server", [{"context": "large"}, {"context": -1}, {"template": 5}])
def test_a_misshapen_description_is_the_backends_error(run, server):
    with pytest.raises(BackendError):
        run(registry_for(FakeServer(**server)).resolve(""))


def test_a_named_model_inherits_all_but_what_is_own_to_a_model_or_a_server():
    shared = {"reasoning_effort": "low", "reasoning_budget": 9, "lead": "off", "replay": False}
    own = {"chat_template_kwargs": {"b": 3}, "reasoning_budget": 0, "backend": "http://other.test"}
    settings = Settings(
        backend=URL,
        backend_api_key="key",
        template="llama3",
        chat_template_kwargs={"a": 1, "b": 2},
        models={"plain": {}, "own": own},
        **shared,
    )
    plain, own = Catalogue(settings).named.values()
    assert plain.model_dump(include=set(shared)) == shared
    assert (plain.backend_api_key, plain.template) == ("key", None)
    assert (own.chat_template_kwargs, own.reasoning_budget) == ({"a": 1, "b": 3}, 0)
    assert (own.reasoning_effort, own.backend_api_key) == ("low", None)
