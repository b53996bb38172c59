"""The manual says what the code does. Its client snippets run in tests/clients."""

import json
import re
import shlex

import pytest

from parsers import PRESETS, Call, parse
from proxy.commands.cli import build_parser
from proxy.models.format_file import load_format
from proxy.observe.metrics import Metrics
from proxy.settings import Settings, load_settings
from tests.model_table import table
from tests.proxy.turn.playing import play
from tests.samples import ROOT, SHARED_TEMPLATES, needs_shared

PAGES = {path.name: path for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}


def text(page):
    return PAGES[page].read_text()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_setting_is_listed_with_its_default():
    tables = text("configuration.md").partition("## Settings")[2]
    listed = dict(re.findall(r"^\| `(\w+)` \|([^|]*)\|", tables, re.MULTILINE))
    assert listed.keys() == Settings.model_fields.keys() - {"models"}
    for name, cell in listed.items():
        default = Settings.model_fields[name].default
        shown = ("off", "on")[default] if isinstance(default, bool) else str(default or "")
        assert cell.strip(" `") == shown, name


def test_every_metric_is_listed():
    names = re.findall(r"^# TYPE (\w+)", Metrics().exposition().decode(), re.MULTILINE)
    listed = re.findall(r"`(callwright_\w+)", text("operation.md"))
    assert set(listed) == {name for name in names if not name.endswith("_created")}


def test_the_configuration_file_loads(tmp_path):
    (path := tmp_path / "config.toml").write_text(blocks("configuration.md", "toml")[0])
    assert load_settings({"config": path}, {}).models["coder"].aliases == ("gpt-4o",)


def test_the_format_file_reads_its_example(tmp_path):
    (path := tmp_path / "format.json").write_text(blocks("models.md", "json")[0])
    events = parse(load_format(str(path)), blocks("models.md", "text")[0], {"get_weather": {}})
    assert [e.arguments for e in events if isinstance(e, Call)] == ['{"city": "Oslo"}']


def test_the_library_example(capsys):
    exec(blocks("architecture.md", "python")[0], {})
    assert capsys.readouterr().out == 'get_weather {"city": "Oslo"}\n'


def test_the_worked_turn():
    request, call = map(json.loads, blocks("turns.md", "json"))
    prompt, output, kept = blocks("turns.md", "text")
    played = play(output, "3", **request)
    assert [played.prompt(0), played.prompt(1)] == [prompt, prompt + kept.rstrip()]
    assert played.arguments == [call["arguments"]]


def test_every_preset_is_listed():
    assert [name for name in PRESETS if f"`{name}`" not in text("models.md")] == []


@needs_shared
def test_the_table_of_models_is_current():
    assert table(SHARED_TEMPLATES) in (ROOT / "tests/data/model_table.md").read_text()


@pytest.mark.parametrize("page", PAGES)
def test_commands_parse_and_links_lead_somewhere(page):
    for line in re.findall(r"^callwright (.*)", "".join(blocks(page, "sh")), re.MULTILINE):
        build_parser().parse_args(shlex.split(line.partition(" > ")[0], comments=True))
    for target, anchor in re.findall(r"\]\((?!http)([\w./]*)(?:#([\w-]+))?\)", text(page)):
        linked = PAGES[page].parent / (target or page)
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
