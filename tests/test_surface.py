"""A program written against the first release keeps working."""

import inspect
import json
import logging
from operator import attrgetter

import pytest

import parsers
from proxy.commands.cli import build_parser, main
from proxy.settings import Settings, load_settings
from tests import surface
from tests.samples import MINT, TEMPLATE_FILE, hermes, user
from tests.serving import free_port, wait_for

DEFAULTS = {name: default for name, (default, _, _) in surface.SETTINGS.items()}
TYPED = {name: typed for name, (_, typed, _) in surface.SETTINGS.items()}
MEANT = {name: meant for name, (_, _, meant) in surface.SETTINGS.items()}


def values(settings, names):
    return {name: getattr(settings, name) for name in names}


def meant(names):
    return {name: MEANT[name] for name in names}


def flag(name):
    spelled = name.replace("_", "-")
    if isinstance(MEANT[name], bool):
        return f"--{spelled}" if MEANT[name] else f"--no-{spelled}"
    return f"--{spelled}={TYPED[name]}"


def toml(names):
    return "".join(f"{name} = {json.dumps(TYPED[name])}\n" for name in names)


def test_defaults():
    assert values(Settings(), DEFAULTS) == DEFAULTS


@pytest.mark.parametrize("command", surface.COMMANDS)
def test_flags(command):
    names, others = surface.COMMANDS[command]
    given = vars(build_parser().parse_args([command, *map(flag, names), *others.split()]))
    settings = load_settings({name: given[name] for name in names}, {})
    assert values(settings, names) == meant(names)


def test_variables():
    environ = {f"CALLWRIGHT_{name.upper()}": typed for name, typed in TYPED.items()}
    assert values(load_settings({}, environ), MEANT) == MEANT


def test_keys_of_the_file(tmp_path):
    table = '[models.coder]\naliases = ["other"]\n' + toml(surface.MODEL_SETTINGS)
    (path := tmp_path / "config.toml").write_text(toml(TYPED) + table)
    settings = load_settings({}, {"CALLWRIGHT_CONFIG": str(path)})
    assert values(settings, MEANT) == MEANT
    coder = settings.models["coder"]
    assert values(coder, surface.MODEL_SETTINGS) == meant(surface.MODEL_SETTINGS)
    assert coder.aliases == ("other",)


@pytest.mark.parametrize("kind", surface.BACKEND_KINDS)
def test_kinds_of_backend(kind):
    assert Settings(backend_kind=kind).backend_kind == kind


@pytest.mark.parametrize("source", [TEMPLATE_FILE, *surface.FAMILIES], ids=str)
def test_the_report_of_inspect(capsys, source):
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(source), "--json"])
    report = json.loads(capsys.readouterr().out)
    for key, kind in surface.INSPECT_REPORT.items():
        assert isinstance(report[key], kind), key


def test_the_report_of_the_doctor(capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["doctor", "--json", "--backend", f"127.0.0.1:{free_port()}"])
    report = json.loads(capsys.readouterr().out)
    (check,) = report["checks"]
    assert (report["ok"], check["name"], check["status"]) == (False, "reachable", "fail")
    assert check.keys() >= {"detail", "fix"}


def test_the_version_flag():
    assert build_parser().parse_args(["--version"]).version


def test_routes(proxy):
    client = proxy(inspector=True)
    body = {"model": "any", "messages": [user("Hi.")]}
    bodies = {
        "/v1/responses": {"model": "any", "input": "Hi."},
        "/v1/messages": body | {"max_tokens": 9},
    }
    for path, held in surface.POST_ROUTES.items():
        assert held in client.post(path, json=bodies.get(path, body)).raise_for_status().text
    for path, held in surface.GET_ROUTES.items():
        assert held in client.get(path).raise_for_status().text


def test_metrics_and_the_log_line(proxy, caplog):
    caplog.set_level(logging.INFO)
    client = proxy(hermes("brew", MINT))
    request_id = client.send_chat().headers["x-request-id"]
    (line,) = wait_for(lambda: [each.fields for each in caplog.records if each.msg == "turn"])
    assert line["request_id"] == request_id
    assert surface.LOG_FIELDS - line.keys() == set()
    samples = {row.partition(" ")[0] for row in client.get("/metrics").text.splitlines()}
    assert set(surface.METRICS) - samples == set()


def shape(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def in_order(parameters):
    return [entry for entry in parameters if entry[1] is not inspect.Parameter.KEYWORD_ONLY]


@pytest.mark.parametrize("name", surface.CALLABLES)
def test_arguments_keep_their_names_places_and_defaults_and_new_ones_are_optional(name):
    assert name.partition(".")[0] in parsers.__all__
    then = shape(eval(f"lambda {surface.CALLABLES[name]}: None", dict(vars(parsers))))
    now = shape(attrgetter(name)(parsers))
    assert in_order(now)[: len(in_order(then))] == in_order(then)
    assert [entry for entry in then if entry not in now] == []
    added = [entry for entry in now if entry not in then]
    assert [key for key, _, default in added if default is inspect.Parameter.empty] == []


def test_events_and_presets():
    assert {"Event", "PRESETS"} <= set(parsers.__all__)
    assert all(issubclass(getattr(parsers, name), parsers.Event) for name in surface.EVENTS)
    assert set(surface.PRESETS) - parsers.PRESETS.keys() == set()


def test_the_library_reads_what_it_writes():
    fmt = parsers.PRESETS["qwen3"]
    parser = parsers.Parser(fmt, {"brew": {}}, "")
    text = "<think>Hm.</think>" + parsers.write_calls(fmt, [parsers.Invocation("brew", MINT)])
    events = parser.feed(text) + parser.finish("stop")
    (call,) = (event for event in events if isinstance(event, parsers.Call))
    assert (call.name, json.loads(call.arguments)) == ("brew", MINT)
    assert (parser.written(), parser.reasoning_end) == (text, len("<think>Hm.</think>"))
