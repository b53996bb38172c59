"""Finding a server. Each test gives the search the ports of its own servers."""

import io
import socket

import pytest
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, JSONResponse
from starlette.routing import Mount

from proxy.commands.discovery import discover_for_agent, resolve_backend
from proxy.errors import ConfigError
from proxy.settings import Settings, load_settings
from tests.fake_server import DESKTOP, KINDS, FakeServer
from tests.fakes.llamaswap import LlamaSwap
from tests.serving import Client, callwright, free_port, in_thread


@pytest.fixture
def start(stack):
    return lambda app: stack.enter_context(in_thread(app))


@pytest.fixture(autouse=True)
def with_the_extra(monkeypatch):
    monkeypatch.setattr("proxy.commands.discovery.require_local_extra", lambda: None)


def port(url):
    return int(url.rpartition(":")[2])


def find(*urls, needs_model=True, **options):
    settings = Settings(backend="Auto", search_ports=[*map(port, urls), free_port()], **options)
    found = resolve_backend(settings, needs_model=needs_model)
    return found.backend, found.model


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("kind", [*KINDS, *DESKTOP])
def test_the_one_server_among_other_programs_is_found_and_named(start, capsys, kind):
    url = start(server := FakeServer(kind, loaded=set(), location="tiny"))
    others = [
        HTMLResponse("<p>A shop</p>"),
        JSONResponse([]),
        JSONResponse({}, 503),
        JSONResponse({}, 401),
    ]
    assert find(*map(start, others), url)[0] == url
    assert f"found at {url}: {kind}, with tiny" in capsys.readouterr().err
    assert (server.seen, server.loaded) == ([], set())


def test_looking_at_llama_swap_starts_none_of_its_models(start):
    url = start(swap := LlamaSwap({"a": FakeServer(), "b": FakeServer()}))
    assert find(start(FakeServer()), url, model="b") == (url, "b")
    assert swap.started == []


def test_a_model_is_found_by_its_short_name(start):
    url = start(FakeServer("docker", models=("docker.io/ai/tiny:latest",)))
    settings = Settings(search_ports=[port(url), port(start(FakeServer()))], model="ai/tiny")
    assert discover_for_agent(settings).backend == url


@pytest.mark.parametrize("prefix", ["/engines", "/api"])
def test_a_server_under_a_path_is_found(start, prefix):
    def models(request):
        return JSONResponse({"data": [{"id": "tiny"}]})

    inner = Starlette()
    inner.add_route("/v1/models", models)
    url = start(Starlette(routes=[Mount(prefix, inner)]))
    assert find(url) == (url + prefix, "tiny")


def test_with_nobody_to_ask_the_choices_are_listed_as_flags(start):
    one, two = start(FakeServer()), start(FakeServer(router=True, models=("a", "b c")))
    with pytest.raises(ConfigError) as refusal:
        find(one, two)
    assert refusal.value.message.split("\n  ")[1:] == [
        f"--backend {one}",
        f"--backend {two} --model a",
        f"--backend {two} --model 'b c'",
    ]
    assert find(one, two, model="A") == (two, "A")
    assert find(two, needs_model=False) == (two, None)


def test_at_a_terminal_the_user_is_asked_until_the_answer_is_a_choice(start, monkeypatch):
    one, two = start(FakeServer()), start(FakeServer("ollama", models=("a", "b")))
    monkeypatch.setattr("sys.stdin", Terminal("\n9\n 3\n"))
    monkeypatch.setattr("sys.stderr", Terminal())
    assert find(one, two) == (two, "b:latest")
    with pytest.raises(ConfigError, match="several servers"):  # the input has ended
        find(one, two)


@pytest.mark.parametrize(
    "form", ["127.0.0.1:{}", ":{}", "0.0.0.0:{}", ' "http://LOCALHOST:{}/" ', "localhost:{}"]
)
def test_ollama_host_comes_first(start, monkeypatch, form):
    ollama, other = start(FakeServer("ollama")), start(FakeServer(models=("big",)))
    monkeypatch.setenv("OLLAMA_HOST", form.format(port(ollama)))
    assert find(other) == (ollama, "tiny:latest")
    assert find(other, ollama, model="big") == (other, "big")


@pytest.mark.parametrize(
    ("host", "asked"),
    [
        ("0.0.0.0", ["http://127.0.0.1:11434"]),
        ("::", ["http://[::1]:11434"]),
        ("[::]:9", ["http://[::1]:9"]),
        ("gpu.example", []),
        ("https://192.0.2.1:11434", []),
        ("host:port", []),
    ],
)
def test_only_a_loopback_ollama_host_is_asked(monkeypatch, capsys, host, asked):
    async def probe(root, _):
        roots.append(root)

    roots = []
    monkeypatch.setattr("proxy.commands.discovery._probe", probe)
    monkeypatch.setenv("OLLAMA_HOST", host)
    resolve_backend(Settings(backend="auto"), needs_model=True)
    assert roots == asked
    assert ("OLLAMA_HOST is passed over" in capsys.readouterr().err) == (not asked)


def test_what_cannot_serve_is_named_and_the_built_in_model_is_the_last_resort(
    start, proxy, capsys, monkeypatch
):
    cloud = FakeServer("ollama", show={"remote_host": "https://cloud.example"})
    assert find(start(cloud), proxy().url, start(JSONResponse({}, 401))) == (None, None)
    monkeypatch.setattr("proxy.commands.discovery._PROBE_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert find(f":{silent.getsockname()[1]}") == (None, None)
    said = capsys.readouterr().err
    causes = ("no model that can chat", "callwright itself", "--backend-api-key", "not answer")
    assert [cause for cause in (*causes, "the built-in") if cause not in said] == []


def test_a_server_that_is_loading_is_taken(start):
    url = start(FakeServer(loading=True))
    assert find(url) == (url, None)


def test_the_key_goes_to_no_program_that_is_only_looked_at(start):
    async def locked(scope, receive, send):
        headers.extend(name for name, _ in scope["headers"])
        await JSONResponse({}, 401)(scope, receive, send)

    headers = []
    url = start(locked)
    assert find(url, backend_api_key="secret") == (url, None)
    assert b"host" in headers
    assert b"authorization" not in headers


def test_a_model_that_no_server_has_runs_here_only_if_no_backend_was_named(start):
    url = start(FakeServer())
    settings = Settings(search_ports=port(url), model="maker/model")
    assert discover_for_agent(settings).backend is None
    assert discover_for_agent(settings.model_copy(update={"model": "any"})).backend == url
    with pytest.raises(ConfigError, match="no model server was found"):
        find(model="maker/model")


def test_a_table_cannot_search_for_itself():
    with pytest.raises(ConfigError, match=r"models\.a\.backend: only the top level"):
        load_settings({"models": {"a": {"backend": "auto"}}}, {})


def test_launch_needs_no_backend(start, launch, monkeypatch, capsys):
    url = start(FakeServer("ollama"))
    monkeypatch.setenv("CALLWRIGHT_SEARCH_PORTS", f"{free_port()}, {port(url)}")
    _, variables = launch("claude", "--port", free_port())
    assert variables["ANTHROPIC_MODEL"] == "tiny:latest"
    assert f"using {url}" in capsys.readouterr().err


def test_every_command_takes_auto(start, command):
    flags = ("--backend", "auto", "--search-ports", port(start(FakeServer())))
    assert "hermes" in command("inspect", *flags)[1]
    assert "Hello." in command("chat", *flags, typed="Hi.\n")[1]
    assert "llamacpp, model tiny" in command("doctor", *flags)[1]
    with callwright(*flags) as (url, _), Client(url) as client:
        assert client.chat().text == "Hello."
