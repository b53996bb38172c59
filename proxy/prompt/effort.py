"""A request's reasoning effort, in the terms of one template.

Templates know the level under several names. Some refuse a level that they do not know, some fall
back to a default in silence, and some print whatever they are given. Rendering each level beside a
nonsense one tells these apart.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any, get_args

from proxy.conversation import Effort

TemplateVariables = Mapping[str, Any]
_RenderVariables = Callable[[TemplateVariables], str]  # empty if the template refuses

_LEVELS: tuple[Effort, ...] = ("minimal", "low", "medium", "high", "xhigh", "max")
_USUAL_LEVELS = ("low", "medium", "high")
_LEVEL_VARIABLES = ("reasoning_effort", "reasoning_strength", "thinking_effort")
_MODE_VARIABLE = "thinking_mode"
_MODES_FOR_NONE = ("disabled", "off", "chat")
_NONSENSE = "qzlevel"
THINKING_ON: TemplateVariables = {"enable_thinking": True, "thinking": True}
_OFF: TemplateVariables = {"enable_thinking": False, "thinking": False, "thinking_budget": 0}
# Some templates have a switch for each level below their default.
_SWITCHES = {"minimal": "low_effort", "low": "low_effort", "medium": "medium_effort"}


def probe_efforts(
    uses: Callable[[str], bool], render: _RenderVariables
) -> dict[Effort, TemplateVariables]:
    """The variables to pass for each effort. `uses` says whether the template reads a name."""
    off = dict(_OFF)
    on = {level: dict(THINKING_ON) for level in _LEVELS}
    for level, variables in on.items():
        if level in _SWITCHES:
            variables[_SWITCHES[level]] = True
    if uses(_MODE_VARIABLE):
        modes = _understood(render, _OFF, _MODE_VARIABLE, _MODES_FOR_NONE)
        if modes:
            off[_MODE_VARIABLE] = next(iter(modes))
    for name in filter(uses, _LEVEL_VARIABLES):
        taken = _taken_levels(render, name)
        if taken:
            off[name] = taken[0]
        if levels := [level for level in _LEVELS if level in taken]:
            for level, variables in on.items():
                variables[name] = _nearest(level, levels)
    return {"none": off, **on}


def substitute(effort: Effort, variables: TemplateVariables) -> str | None:
    """The level that `variables` pass in place of `effort`, if it is another."""
    for name in _LEVEL_VARIABLES:
        if variables.get(name, effort) != effort:
            return str(variables[name])
    return None


def _understood(
    render: _RenderVariables, others: TemplateVariables, name: str, values: Sequence[str]
) -> dict[str, str]:
    """The values that the template treats otherwise than nonsense, each with its render."""
    nonsense = render({**others, name: _NONSENSE}).lower()
    renders = {value: render({**others, name: value}).lower() for value in values}
    return {
        value: text
        for value, text in renders.items()
        if text and text != nonsense.replace(_NONSENSE, value)
    }


def _taken_levels(render: _RenderVariables, name: str) -> list[Effort]:
    """From the lowest, which may be `none`."""
    understood = _understood(render, THINKING_ON, name, _LEVELS)
    taken = {*understood, *_understood(render, _OFF, name, ["none"])}
    taken |= _levels_of_the_default(render, name, understood)
    return [level for level in get_args(Effort) if level in taken]


def _levels_of_the_default(
    render: _RenderVariables, name: str, understood: Mapping[str, str]
) -> set[str]:
    """What a template means when it falls back in silence on a level that it does not know."""
    default = render({**THINKING_ON, name: _NONSENSE}).lower()
    if not default:
        return set()
    if named := {level for level in _LEVELS if _names(default, level, list(understood.values()))}:
        return set(named)
    has_no_switch = default == render({**_OFF, name: "none"}).lower()
    if understood and has_no_switch:  # so the default is the least that it can do
        return {"none", *takewhile(lambda level: level not in understood, _USUAL_LEVELS)}
    return set(_USUAL_LEVELS)


def _names(default: str, level: str, others: Sequence[str]) -> bool:
    """Whether the default's render names `level` where another level's does not."""
    word = re.compile(rf"\b{level}\b")
    return any(len(word.findall(default)) > len(word.findall(other)) for other in others)


def _nearest(level: Effort, taken: Sequence[Effort]) -> Effort:
    """Of two that are as near, the higher."""
    place = _LEVELS.index(level)
    return min(reversed(taken), key=lambda other: abs(_LEVELS.index(other) - place))
