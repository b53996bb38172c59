"""The sandbox renders what Jinja does, within bounds."""

import jinja2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.errors import ConfigError
from proxy.models.info import ModelInfo
from proxy.models.profile import build_profile
from proxy.prompt.sandbox import SandboxedTemplate
from proxy.settings import ModelSettings
from tests.profiles import profile_of, prompt_of
from tests.samples import TEMPLATE, user


@pytest.mark.parametrize(
    "hostile",
    [
        "{% include '/etc/hostname' %}",
        "{{ cycler.__init__.__globals__.os.listdir('/') }}",
        "{% set n = namespace() %}{{ n.__class__.__name__ }}",
        "{% for m in messages %}{{ loop._undefined.__name__ }}{{ m.__class__.mro }}{% endfor %}",
        "{{ '{0.__class__.__name__}'.format(1) }}",
        "{{ 'a' * 10 ** 10 }}",
        "{{ 9 ** 999 ** 999 }}",
        "{{ 'a'.ljust(10 ** 10) }}{{ 'a' | center(10 ** 10) }}",
        "{{ '%9999999999d' % 1 }}",
        "{{ '{:9999999999}'.format(1) }}",
        "{{ [1] | tojson(indent=10 ** 10) }}",
        "{% set s = 'a' * 1000000 %}{{ s | replace('a', s) }}",
        "{% set n = namespace(s='a') %}"
        "{% for _ in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{% set l = [1] %}{% for _ in range(99) %}{{ l.extend(l) }}{% endfor %}",
        "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        "{% set r = range(99999) %}{% for a in r %}{% for b in r if 0 %}{% endfor %}{% endfor %}",
        "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(60) }}",
        "{% for message in messages %}",
    ],
)
def test_a_template_cannot_reach_files_or_run_without_bound(hostile):
    info = ModelInfo("a test", {"default": hostile + TEMPLATE})
    with pytest.raises(ConfigError) as refusal:
        build_profile(info, ModelSettings(), render_timeout=0.3)
    assert "MemoryError" not in refusal.value.message


class Flag:
    """False for a number of looks, and true from then on."""

    def __init__(self, after):
        self.looks, self._after = 0, after

    def __bool__(self):
        self.looks += 1
        return self.looks > self._after


@pytest.mark.parametrize(
    "body", ["{% if not found %}{{ i }}{% endif %}", "{% if found %}{% else %}{{ i }}{% endif %}"]
)
def test_a_search_ends_once_its_flag_is_set(body):
    found = Flag(after=3)
    template = SandboxedTemplate("{% for i in range(1000) %}" + body + "{% endfor %}", 30)
    assert template.render({"found": found}) == "012"
    assert found.looks == 4


def test_a_search_that_only_sets_a_flag_ends_at_its_first_find():
    item = Flag(after=3)
    loop = "{% for i in items[1:] %}{% if i %}{% set ns.on = true %}{% endif %}{% endfor %}"
    template = SandboxedTemplate("{% set ns = namespace() %}" + loop + "{{ ns.on }}", 30)
    assert template.render({"items": [item] * 1000}) == "True"
    assert item.looks == 4


TESTS = st.sampled_from(
    ["ns.on", "not ns.on", "i", "i > 2", "i in lazy", "loop.last", "items[i]", "left.pop()"]
)
SETS = [f"{{% set ns.on = {value} %}}" for value in ("true", "false", "not ns.on", "i > 2")]
BODIES = st.sampled_from(["", "{{ i }}", *SETS])
LOOPS = st.builds(
    "{{% for i in {} %}}{{% if {} %}}{}{}{}{{% endif %}}{}{{% endfor %}}".format,
    st.sampled_from(["range(5)", "items[1:]", "lazy", "range(5) if i != 1"]),
    TESTS,
    BODIES,
    st.just("") | st.builds("{{% elif {} %}}{}".format, TESTS, BODIES),
    st.just("") | st.builds("{{% else %}}{}".format, BODIES),
    st.sampled_from(["", "", ".", "{% else %}none"]),
)


@settings(max_examples=150)
@given(LOOPS, st.booleans())
def test_ending_loops_early_never_changes_the_output(loop, on):
    source = (
        "{% set ns = namespace(on=on) %}{% set lazy = items | map('int') %}"
        "{% set left = [1, 0] * 9 %}" + loop + "{{ ns.on }}{{ lazy | list }}{{ left }}"
    )
    variables = {"on": on, "items": [0, 1, 0, 3, 4]}
    expected = jinja2.Template(source).render(variables)
    assert SandboxedTemplate(source, 30).render(variables) == expected


@pytest.mark.parametrize("end", ["\n\n\n", "\r\n\r\n", "\n  \n"])
@pytest.mark.parametrize("tag", ["{% set last = 1 %}", "{{ '' }}", "{# The end. #}"])
def test_blank_lines_after_the_last_tag_change_nothing(tag, end):
    clean = TEMPLATE + tag
    assert prompt_of(clean + end, [user("Tea?")]) == prompt_of(clean, [user("Tea?")])
    assert profile_of(clean + end).format.stops == profile_of(clean).format.stops
