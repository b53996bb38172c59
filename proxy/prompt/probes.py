"""Each probe takes what is known of a template, and returns that with one more finding."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import get_args

from parsers.markup import MARKER, call_opener, may_follow_text
from proxy.conversation import Media, MediaKind, Tool
from proxy.errors import ConfigError
from proxy.models.abilities import Abilities
from proxy.prompt.effort import Variables
from proxy.prompt.failures import RenderError
from proxy.prompt.media import Sight
from proxy.prompt.quirks import Beside, Blank, IdStyle, Quirk, ReasoningPlace, ToolsField
from proxy.prompt.trial import (
    AGAIN,
    ANSWER,
    ASK,
    LATE,
    LOOP,
    MORE,
    SYSTEM,
    Trial,
    between,
    call,
    past_call,
    result,
    say,
)
from proxy.prompt.turns import Turn

# A quirk, and the conversations that a template without it copes with.
Probes = Mapping[Quirk, Sequence[Sequence[Turn]]]

_ROLE_PROBES: Probes = {
    Quirk.NO_SYSTEM: [(SYSTEM, ASK)],
    Quirk.NO_SYSTEM_RUNS: [(SYSTEM, LATE, ASK)],
    Quirk.NO_USER_RUNS: [(ASK, AGAIN)],
    Quirk.NO_ASSISTANT_RUNS: [(ASK, ANSWER, MORE, AGAIN)],
    Quirk.NO_ASSISTANT_FIRST: [(SYSTEM, ANSWER, ASK), (SYSTEM,)],
    Quirk.NO_ANSWER_LAST: [(ASK, ANSWER)],
    Quirk.NO_LATE_SYSTEM: [(SYSTEM, ASK, ANSWER, LATE, AGAIN), (ASK, LATE), (ASK, ANSWER, LATE)],
    Quirk.NO_NAMES: [(replace(ASK, name="Qzname"),)],
}
_EXCHANGE_PROBES: Probes = {
    Quirk.NO_RESULTS: [LOOP, (*LOOP, ANSWER, AGAIN)],
    Quirk.ONE_CALL_A_TURN: [(ASK, call("red", "blue"), result("red"), result("blue"))],
    Quirk.NO_USER_AFTER_RESULT: [(*LOOP, AGAIN)],
    Quirk.NO_ORPHANS: [(ASK, ANSWER, result("red"), MORE, AGAIN), (ASK, result("red"))],
    Quirk.NO_ASSISTANT_FIRST: [LOOP[1:]],
    Quirk.NO_CALL_LAST: [LOOP[:2]],
    Quirk.NO_SYSTEM_IN_A_LOOP: [(SYSTEM, *LOOP)],
}
_NARRATED = (*LOOP, call("blue", text="Qzbeside"), result("blue"))
_TOOLS_FIELDS = [
    ToolsField(name, bare, as_text)
    for name, bare in (("tools", True), ("functions", False))
    for as_text in (False, True)
]
_ODD_SCHEMA = {
    "type": "object",
    "properties": {"a": {"anyOf": [{"$ref": "#/$defs/B"}, {"type": ["integer", "null"]}]}},
    "$defs": {"B": {"properties": {"c": {"enum": ["Qzdeep"]}}}},
}
_MAX_PLACEHOLDER_WORDS = 3  # more are a sentence that says that the model cannot see


def content(trial: Trial) -> Trial:
    """How the template takes a user's text. If it takes none, it is no chat template."""
    for candidate in (trial, trial.adding(Quirk.CONTENT_AS_PARTS)):
        if "Qzask" in candidate.plain or "Qzask" in candidate.render([ASK], ()):
            return _part_separator(candidate)
    cause = "it does not print the user's message. Is it a chat template?"
    try:
        trial.template.render([{"role": "user", "content": "Qzask"}])
    except RenderError as error:
        cause = str(error)
    raise ConfigError(f"the template cannot be used: {cause}")


def _part_separator(trial: Trial) -> Trial:
    parts = [{"type": "text", "text": word} for word in ("Qzone", "Qztwo")]
    prompt = trial.render_entries([{"role": "user", "content": parts}])
    if gap := re.search(r"Qzone(\s*)Qztwo", prompt):
        return trial.setting(part_separator=gap[1])
    return trial


def tools_field(trial: Trial) -> Trial:
    """A template that ignores `tools` may read them from the system message."""
    if trial.lists_tools:
        return trial
    for field in _TOOLS_FIELDS:
        candidate = trial.setting(tools_field=field)
        printed_as_python = "'qzfirst'" in candidate.plain
        if candidate.lists_tools and not printed_as_python:
            return candidate
    return trial


def call_form(trial: Trial) -> Trial:
    """The forms of ids, arguments and blank content in which the template shows a call."""
    untidy: list[Trial] = []
    for form in _call_forms(trial):
        tidy: list[Blank] = []
        for blank in get_args(Blank):
            if tidy and blank in ("null", "listed"):  # no client's form, so a last resort
                break
            candidate = form.setting(blanks=(blank,))
            prompt = candidate.render(LOOP)
            if not _shows_the_call(candidate, prompt):
                continue
            if _prints_python(prompt, trial.plain):
                untidy.append(candidate)
            else:
                tidy.append(blank)
        if tidy:
            return _id_style(form.setting(blanks=tuple(tidy)))
    if untidy:
        return _id_style(untidy[0])
    return trial.setting(blanks=("empty",))


def _shows_the_call(trial: Trial, prompt: str) -> bool:
    before, arguments, after = between(prompt, "Qzask", "Qzgot").partition("Qzred")
    if not arguments:
        return False
    if "qzfirst" in before:
        return True
    # A name after the arguments may be the result's, so that is given another.
    renamed = (*LOOP[:2], replace(result("red"), name="qzother"))
    return "qzfirst" in after and "qzfirst" in between(trial.render(renamed), "Qzask", "Qzgot")


def _call_forms(trial: Trial) -> Iterator[Trial]:
    styles: tuple[IdStyle, ...] = ("given", "nine", "counted")
    for ids, form in product(styles, (trial, trial.adding(Quirk.ARGUMENTS_AS_TEXT))):
        yield form.setting(ids=ids)


def _prints_python(prompt: str, plain: str) -> bool:
    """Python's spelling of a value is what a template prints when it wanted text."""
    spellings = ("None", "{'qza'", "{'type'")
    return any(prompt.count(spelling) > plain.count(spelling) for spelling in spellings)


def _id_style(trial: Trial) -> Trial:
    prompt = trial.render(LOOP)
    makes_up_ids_only_for_calls = "functions.qzfirst:0" in prompt and "tea-order/red" in prompt
    if makes_up_ids_only_for_calls:
        return trial.setting(ids="indexed")
    short = Turn("assistant", calls=(past_call("k", "qzfirst", {"qza": "Qzred"}),))
    refuses_short_ids = not trial.render([ASK, short, replace(result("red"), call_id="k")])
    if refuses_short_ids:
        return trial.setting(ids="nine")
    return trial


def reasoning_place(trial: Trial, thinking: Variables) -> Trial:
    thought = (ASK, call("red", reasoning="Qzthought"), result("red"))
    for place in get_args(ReasoningPlace):
        candidate = trial.setting(reasoning=place)
        prompt = candidate.render(thought, variables=thinking)
        printed_as_data = re.search("[\"']thinking[\"']: ", prompt)
        if "Qzthought" in prompt and not printed_as_data:
            return candidate
    return trial


def roles(trial: Trial) -> Trial:
    trial = _run(trial, _ROLE_PROBES)
    if Quirk.NO_SYSTEM in trial.quirks:
        trial = trial.adding(Quirk.NO_LATE_SYSTEM, Quirk.NO_SYSTEM_RUNS)
    two_answers = trial.render([ASK, ANSWER, MORE, AGAIN])
    second_is_outside_any_turn = trial.ends_closed(between(two_answers, "Qzanswer", "Qzmore"))
    if second_is_outside_any_turn:
        trial = trial.adding(Quirk.NO_ASSISTANT_RUNS)
    if not _knows_developer(trial):
        trial = trial.adding(Quirk.NO_DEVELOPER)
    return trial


def _run(trial: Trial, probes: Probes) -> Trial:
    for quirk, conversations in probes.items():
        if quirk not in trial.quirks and not all(map(trial.copes_with, conversations)):
            trial = trial.adding(quirk)
    return trial


def _knows_developer(trial: Trial) -> bool:
    known, unknown = (
        trial.render_entries(
            [{"role": role, "content": "Qzrules"}, {"role": "user", "content": "Qzask"}]
        ).lower()
        for role in ("developer", "qzrole")
    )
    prints_any_role = known == unknown.replace("qzrole", "developer")
    if "qzrules" not in known or prints_any_role:
        return False
    late = say("developer", "late")
    return all(map(trial.copes_with, [(SYSTEM, ASK, ANSWER, late, AGAIN), (SYSTEM, late, ASK)]))


def exchanges(trial: Trial) -> Trial:
    """What the template does with calls and results, beyond showing one call."""
    if _results_look_like_the_users_words(trial):
        trial = trial.adding(Quirk.NO_RESULTS)
    trial = _run(trial, _EXCHANGE_PROBES)
    # With like results, only a template that names each one's call can tell their order.
    red, blue = (replace(result(word), blocks=("Qzgot",)) for word in ("red", "blue"))
    calls = call("red", "blue")
    if trial.render([ASK, calls, red, blue]) == trial.render([ASK, calls, blue, red]):
        trial = trial.adding(Quirk.RESULTS_BY_ORDER)
    return trial.setting(beside=_beside(trial))


def _results_look_like_the_users_words(trial: Trial) -> bool:
    """Quotes and spaces around a result do not count as a difference."""
    from_tool = trial.render(LOOP)
    from_user = trial.render([*LOOP[:2], say("user", "gotred")])
    return re.findall(r"\w+", from_tool) == re.findall(r"\w+", from_user)


def _beside(trial: Trial) -> Beside:
    places: list[Beside] = ["native"]
    fmt = trial.format
    if may_follow_text(fmt):
        places.append("inline")
        if call_opener(fmt):
            places.append("spliced")
    for place in places:
        candidate = trial.setting(beside=place)
        if all(map(candidate.copes_with, [_NARRATED, (*_NARRATED, ANSWER, AGAIN)])):
            return place
    return "separate"


def schemas(trial: Trial) -> Trial:
    if Quirk.NO_TOOLS in trial.quirks:
        return trial
    odd = [Tool.of("qzodd", None, _ODD_SCHEMA).entry, Tool.of("qzbare", None, None).entry]
    prompt = trial.render([ASK], odd)
    if all(word in prompt for word in ("Qzdeep", "$ref", "qzbare")):
        return trial
    return trial.adding(Quirk.SIMPLE_SCHEMAS)


def sight(trial: Trial, abilities: Abilities) -> Sight:
    """Which media the template writes a placeholder for, and where."""
    kinds: frozenset[MediaKind] = frozenset(get_args(MediaKind))
    everywhere = replace(trial, sight=Sight(kinds, in_results=kinds))
    placeholders = {}
    in_results = set()
    for kind in sorted(kinds):
        if markers := _placeholder(everywhere, (ASK,), kind):
            placeholders[kind] = markers
            if _placeholder(everywhere, LOOP, kind):
                in_results.add(kind)
    shown = abilities.media
    if not abilities.media_marker:
        shown = shown.intersection(placeholders)
    return Sight(shown, abilities.media_marker, placeholders, frozenset(in_results))


def _placeholder(trial: Trial, turns: Sequence[Turn], kind: MediaKind) -> tuple[str, ...]:
    """The markers that appear when the last of `turns` gets a part of this kind."""
    *earlier, last = turns
    attached = replace(last, blocks=(*last.blocks, Media(kind, "", "")))
    before, after = trial.render(turns, ()), trial.render([*earlier, attached], ())
    markers = [marker for marker in MARKER.findall(after) if marker not in before]
    more_words = len(after.split()) - len(before.split())
    if last.text not in after or more_words > _MAX_PLACEHOLDER_WORDS:
        return ()
    return tuple(dict.fromkeys(markers))
