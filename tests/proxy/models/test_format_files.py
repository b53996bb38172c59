"""Format files. Those of version 1 have to open whole in every later release."""

import json
from pathlib import Path

import pytest

from parsers import PRESETS
from proxy.errors import ConfigError
from proxy.models.format_file import dump_format, load_format
from tests.parsers.reading import Reply, read_any_split

VERSION_1 = Path(__file__).parents[2] / "data" / "format-v1.json"


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return all(holds(*pair) for pair in zip(whole, part, strict=True))
    return whole == part


def test_a_file_of_version_1_keeps_every_field_and_reads_its_calls():
    fmt = load_format(str(VERSION_1))
    assert holds(dump_format(fmt), json.loads(VERSION_1.read_text()))
    text = '<muse>Hm.</muse><uses><use tool="brew" n="1"><arg key="tea" is="text">a &amp; b</arg>'
    expected = Reply(calls=[("brew", {"tea": "a & b"})], reasoning="Hm.")
    assert read_any_split(fmt, text + "</use></uses>") == expected


def test_a_file_as_windows_saves_it_is_the_same(tmp_path):
    path = tmp_path / "FORMAT.JSON"
    path.write_text(VERSION_1.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_format(str(path)) == load_format(str(VERSION_1))


@pytest.mark.parametrize("name", PRESETS)
def test_a_printed_preset_loads_as_itself(tmp_path, name):
    (path := tmp_path / "format.json").write_text(json.dumps(dump_format(PRESETS[name])))
    assert load_format(str(path)) == PRESETS[name]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n", "empty"),
        ('{"version": 2}', "version 1"),
        ('{"cal": {}}', "cal"),
        ('{"arguments": {"syntax": "yaml"}}', "syntax should be"),
        ('{"arguments": {"syntax": "json"}}', "{name}"),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, text, cause):
    (path := tmp_path / "format.json").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        load_format(str(path))
