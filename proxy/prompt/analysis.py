"""Finds a template's format and quirks by rendering made-up conversations.

Each step takes a probe, which holds what is known of the template, and returns it with one more
finding.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import get_args

from parsers import Invocation
from parsers.detect import Evidence, RenderedReplies, SampleReply, detect, sentinels
from parsers.markup import MARKER, call_opener, may_follow_text
from parsers.values import tojson
from proxy.conversation import Media, MediaKind, Message, Tool, ToolCall
from proxy.errors import ConfigError, RenderError
from proxy.models.info import Abilities
from proxy.prompt.effort import THINKING_ON, TemplateVariables, probe_efforts
from proxy.prompt.probe import (
    AGAIN,
    ANSWER,
    ASK,
    LATE,
    LOOP,
    MORE,
    SYSTEM,
    TemplateProbe,
    call,
    messages_of,
    result,
    say,
)
from proxy.prompt.quirks import (
    BlankContent,
    IdStyle,
    MediaSupport,
    Quirk,
    ReasoningPlace,
    TextBesideCalls,
    ToolsField,
)
from proxy.prompt.template import ChatTemplate

# A quirk, and the conversations that a template without it copes with.
_QuirkSamples = Mapping[Quirk, Sequence[Sequence[Message]]]

_ROLE_SAMPLES: _QuirkSamples = {
    Quirk.NO_SYSTEM: [(SYSTEM, ASK)],
    Quirk.NO_SYSTEM_RUNS: [(SYSTEM, LATE, ASK)],
    Quirk.NO_USER_RUNS: [(ASK, AGAIN)],
    Quirk.NO_ASSISTANT_RUNS: [(ASK, ANSWER, MORE, AGAIN)],
    Quirk.NO_ASSISTANT_FIRST: [(SYSTEM, ANSWER, ASK), (SYSTEM,)],
    Quirk.NO_ANSWER_LAST: [(ASK, ANSWER)],
    Quirk.NO_LATE_SYSTEM: [(SYSTEM, ASK, ANSWER, LATE, AGAIN), (ASK, LATE), (ASK, ANSWER, LATE)],
    Quirk.NO_NAMES: [(replace(ASK, name="Qzname"),)],
}
_EXCHANGE_SAMPLES: _QuirkSamples = {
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
_ODD_SCHEMAS = (
    {
        "type": "object",
        "description": "Qzall",
        "properties": {"type": {"anyOf": [{"$ref": "#/$defs/B"}, {"type": ["integer", "null"]}]}},
        "$defs": {"B": {"properties": {"c": {"enum": ["Qzdeep"]}}}},
    },
    {"type": "object", "anyOf": [{"required": ["qza"]}]},
)
_MAX_PLACEHOLDER_WORDS = 3  # more are a sentence that says that the model cannot see
_PLAIN_XML = re.compile(r"</?[a-z_-]+>")


class TemplateAnalysis:
    """_QuirkSamples one template, in the order in which the findings depend on each other."""

    def __init__(self, template: ChatTemplate, evidence: Evidence, abilities: Abilities) -> None:
        basic = _with_reply_form(_with_content_form(TemplateProbe(template)))
        basic = _with_call_form(_with_tools_field(basic))
        self.efforts = probe_efforts(
            template.uses, lambda variables: basic.render([ASK], variables=variables)
        )
        # The format is found from calls as the template itself writes them.
        self._unadapted = _with_reasoning_place(basic, self.efforts["high"])
        self.replies = RenderedReplies(self._render_reply)
        self.tool_prompt = basic.plain if basic.lists_tools else ""
        evidence = self._with_prompts(evidence)
        self.detection = detect(self.replies, self._added_for_tools(), evidence)

        probe = _with_role_quirks(replace(self._unadapted, format=self.detection.format))
        probe = probe.adding(*self._missing_tool_support())
        self.probe = _with_schema_quirks(_with_exchange_quirks(probe))
        self.quirks = self.probe.quirks
        self.media_support = _media_support(self.probe, abilities)

    def _with_prompts(self, evidence: Evidence) -> Evidence:
        """With what the template's prompts tell of a format, apart from its calls."""

        def render(*roles: str) -> str:
            messages = [(role, f"Qz{at}") for at, role in enumerate(roles)]
            return self._unadapted.render_raw(*messages, variables=THINKING_ON)

        with_result = render("user", "assistant", "tool")
        with_unknown = render("user", "assistant", "qzrole")
        efforts = self.efforts.values()
        return replace(
            evidence,
            chat=render("user") + render("system", "user"),
            efforts=tuple(self._unadapted.render([ASK], (), variables=each) for each in efforts),
            takes_results="Qz2" in with_result and "Qz2" not in with_unknown,
        )

    def _added_for_tools(self) -> str:
        usual_start = self._unadapted.render([ASK], ()).partition(sentinels.ASKED)[0]
        return self.tool_prompt.replace(usual_start, "", 1)

    def _missing_tool_support(self) -> list[Quirk]:
        if self.detection.generic:
            return [Quirk.NO_TOOLS, Quirk.NO_CALLS, Quirk.NO_RESULTS]
        missing = []
        if not self.tool_prompt:
            missing.append(Quirk.NO_TOOLS)
        if not self.replies.shows_calls or not self.detection.faithful:
            missing.append(Quirk.NO_CALLS)
        if not self.tool_prompt and not self.replies.shows_calls:
            missing.append(Quirk.NO_RESULTS)
        return missing

    def _render_reply(self, reply: SampleReply | None, thinking: bool | None) -> str:
        messages = [ASK]
        if reply:
            messages += messages_of(reply)
        variables = None
        if thinking is not None:
            variables = self.efforts["high" if thinking else "none"]
        return self._unadapted.render(messages, generate=reply is None, variables=variables)

    def markers(self) -> tuple[set[str], set[str]]:
        """The markers that structure a conversation, and those that only frame the tool list."""
        render = self.probe.render
        chat = render((SYSTEM, *LOOP, ANSWER, AGAIN), ()) + render([ASK], ())
        preamble, _, messages = render((*LOOP, ANSWER, AGAIN)).partition(sentinels.ASKED)
        found = {marker for marker in MARKER.findall(chat + messages) if "qz" not in marker.lower()}
        framing = set(MARKER.findall(preamble))
        plain_xml = set(filter(_PLAIN_XML.fullmatch, framing))
        return found | (framing - plain_xml), plain_xml


def _with_content_form(probe: TemplateProbe) -> TemplateProbe:
    """How the template takes a user's text. If it takes none, it is no chat template."""
    for candidate in (probe, probe.adding(Quirk.CONTENT_AS_PARTS)):
        if sentinels.ASKED in candidate.plain or sentinels.ASKED in candidate.render([ASK], ()):
            return _part_separator(candidate)
    cause = "it does not print the user's message. Is it a chat template?"
    try:
        probe.template.render([{"role": "user", "content": sentinels.ASKED}])
    except RenderError as error:
        cause = str(error)
    raise ConfigError(f"the template cannot be used: {cause}")


def _part_separator(probe: TemplateProbe) -> TemplateProbe:
    parts = [{"type": "text", "text": word} for word in ("Qzone", "Qztwo")]
    prompt = probe.render_raw(("user", parts))
    if gap := re.search(r"Qzone(\s*)Qztwo", prompt):
        return probe.setting(part_separator=gap[1])
    return probe


def _with_reply_form(probe: TemplateProbe) -> TemplateProbe:
    """Some templates refuse a past reply that has no field for its reasoning."""
    candidate = probe.adding(Quirk.ALWAYS_REASONING)
    chat = (ASK, ANSWER, AGAIN)
    if not probe.render(chat) and candidate.render(chat):
        return candidate
    return probe


def _with_tools_field(probe: TemplateProbe) -> TemplateProbe:
    """A template that ignores `tools` may read them from the system message."""
    if probe.lists_tools:
        return probe
    for field in _TOOLS_FIELDS:
        candidate = probe.setting(tools_field=field)
        printed_as_python = "'qzfirst'" in candidate.plain
        if candidate.lists_tools and not printed_as_python:
            return candidate
    return probe


def _with_call_form(probe: TemplateProbe) -> TemplateProbe:
    """The forms of ids, arguments and blank content in which the template shows a call."""
    untidy: list[TemplateProbe] = []
    for form in _call_forms(probe):
        tidy: list[BlankContent] = []
        for blank in get_args(BlankContent):
            if tidy and blank in ("null", "listed"):  # no client's form, so a last resort
                break
            candidate = form.setting(blanks=(blank,))
            prompt = candidate.render(LOOP)
            if not _shows_the_call(candidate, prompt):
                continue
            if _prints_python(prompt, probe.plain):
                untidy.append(candidate)
            else:
                tidy.append(blank)
        if tidy:
            return _id_style(form.setting(blanks=tuple(tidy)))
    if untidy:
        return _id_style(untidy[0])
    return probe.setting(blanks=("empty",))


def _shows_the_call(probe: TemplateProbe, prompt: str) -> bool:
    before, arguments, after = sentinels.between(prompt, sentinels.ASKED, "Qzgot").partition(
        "Qzred"
    )
    if not arguments:
        return False
    if "qzfirst" in before:
        return True
    # A name after the arguments may be the result's, so that is given another.
    renamed = (*LOOP[:2], replace(result("red"), name="qzother"))
    return "qzfirst" in after and "qzfirst" in sentinels.between(
        probe.render(renamed), sentinels.ASKED, "Qzgot"
    )


def _call_forms(probe: TemplateProbe) -> Iterator[TemplateProbe]:
    styles: tuple[IdStyle, ...] = ("given", "nine", "counted")
    for ids, form in product(styles, (probe, probe.adding(Quirk.ARGUMENTS_AS_TEXT))):
        yield form.setting(ids=ids)


def _prints_python(prompt: str, plain: str) -> bool:
    """Python's spelling of a value is what a template prints when it wanted text."""
    spellings = ("None", "{'qza'", "{'type'")
    return any(prompt.count(spelling) > plain.count(spelling) for spelling in spellings)


def _id_style(probe: TemplateProbe) -> TemplateProbe:
    prompt = probe.render(LOOP)
    makes_up_ids_only_for_calls = "functions.qzfirst:0" in prompt and "tea-order/red" in prompt
    if makes_up_ids_only_for_calls:
        return probe.setting(ids="indexed")
    short = SampleReply((Invocation("qzfirst", {"qza": "Qzred"}, "k"),), followed=True)
    refuses_short_ids = not probe.render([ASK, *messages_of(short)])
    if refuses_short_ids:
        return probe.setting(ids="nine")
    return probe


def _with_reasoning_place(probe: TemplateProbe, thinking: TemplateVariables) -> TemplateProbe:
    thought = (ASK, call("red", reasoning="Qzthought"), result("red"))
    for place in get_args(ReasoningPlace):
        candidate = probe.setting(reasoning=place)
        prompt = candidate.render(thought, variables=thinking)
        printed_as_data = re.search("[\"']thinking[\"']: ", prompt)
        if "Qzthought" in prompt and not printed_as_data:
            return candidate
    return probe


def _with_role_quirks(probe: TemplateProbe) -> TemplateProbe:
    probe = _with_failed(probe, _ROLE_SAMPLES)
    if Quirk.NO_SYSTEM in probe.quirks:
        probe = probe.adding(Quirk.NO_LATE_SYSTEM, Quirk.NO_SYSTEM_RUNS)
    two_answers = probe.render([ASK, ANSWER, MORE, AGAIN])
    second_is_outside_any_turn = probe.ends_closed(
        sentinels.between(two_answers, "Qzanswer", "Qzmore")
    )
    if second_is_outside_any_turn:
        probe = probe.adding(Quirk.NO_ASSISTANT_RUNS)
    if not _knows_developer(probe):
        probe = probe.adding(Quirk.NO_DEVELOPER)
    return probe


def _with_failed(probe: TemplateProbe, samples: _QuirkSamples) -> TemplateProbe:
    for quirk, conversations in samples.items():
        if quirk not in probe.quirks and not all(map(probe.copes_with, conversations)):
            probe = probe.adding(quirk)
    return probe


def _knows_developer(probe: TemplateProbe) -> bool:
    known, unknown = (
        probe.render_raw((role, "Qzrules"), ("user", sentinels.ASKED)).lower()
        for role in ("developer", "qzrole")
    )
    prints_any_role = known == unknown.replace("qzrole", "developer")
    if "qzrules" not in known or prints_any_role:
        return False
    late = say("developer", "late")
    return all(map(probe.copes_with, [(SYSTEM, ASK, ANSWER, late, AGAIN), (SYSTEM, late, ASK)]))


def _with_exchange_quirks(probe: TemplateProbe) -> TemplateProbe:
    """What the template does with calls and results, beyond showing one call."""
    if _results_look_like_the_users_words(probe):
        probe = probe.adding(Quirk.NO_RESULTS)
    probe = _with_failed(probe, _EXCHANGE_SAMPLES)
    if _pairs_by_place(probe):
        probe = probe.adding(Quirk.RESULTS_BY_ORDER)
    if _confuses_repeated_ids(probe):
        probe = probe.adding(Quirk.NO_REPEATED_IDS)
    if probe.quirks.ids in ("indexed", "counted"):  # any such id would be that of some call
        probe = probe.adding(Quirk.NO_ORPHANS)
    return probe.setting(beside=_beside(probe))


def _pairs_by_place(probe: TemplateProbe) -> bool:
    """Like calls with like results differ in ids alone, which have to show on both sides."""
    red, blue = (replace(result(word), parts=("Qzgot",)) for word in ("red", "blue"))
    first, second = (replace(made, arguments="{}") for made in call("red", "blue").calls)

    def render(calls: tuple[ToolCall, ...], *results: Message) -> str:
        return probe.render([ASK, Message("assistant", calls=calls), *results])

    swapped = (render((first, second), blue, red), render((second, first), red, blue))
    return render((first, second), red, blue) in swapped


def _confuses_repeated_ids(probe: TemplateProbe) -> bool:
    """Some templates look a result's call up in the whole conversation."""
    if probe.quirks.ids != "given":
        return False
    distinct = probe.render([*LOOP, call("blue"), result("blue")])
    red_id, blue_id = result("red").call_id, result("blue").call_id
    again = Message("assistant", calls=(replace(call("blue").calls[0], id=red_id),))
    repeated = probe.render([*LOOP, again, replace(result("blue"), call_id=red_id)])
    return repeated != distinct.replace(blue_id, red_id)


def _results_look_like_the_users_words(probe: TemplateProbe) -> bool:
    """Quotes and spaces around a result do not count as a difference."""
    from_tool = probe.render(LOOP)
    from_user = probe.render([*LOOP[:2], say("user", "gotred")])
    return re.findall(r"\w+", from_tool) == re.findall(r"\w+", from_user)


def _beside(probe: TemplateProbe) -> TextBesideCalls:
    places: list[TextBesideCalls] = ["native"]
    fmt = probe.format
    if may_follow_text(fmt):
        places.append("inline")
        if call_opener(fmt):
            places.append("spliced")
    for place in places:
        candidate = probe.setting(beside=place)
        if all(map(candidate.copes_with, [_NARRATED, (*_NARRATED, ANSWER, AGAIN)])):
            return place
    return "separate"


def _with_schema_quirks(probe: TemplateProbe) -> TemplateProbe:
    if Quirk.NO_TOOLS in probe.quirks:
        return probe
    odd = [Tool.of("qzodd", None, schema) for schema in _ODD_SCHEMAS]
    prompt = _bare(probe.render([ASK], [*odd, Tool.of("qzbare", None, None)]))
    # A notation of the template's own may lose any part, so there each tool has to be checked.
    prints_them_as_data = all(_bare(tojson(schema)) in prompt for schema in _ODD_SCHEMAS)
    if prints_them_as_data and "qzbare" in prompt:
        return probe
    return probe.adding(Quirk.SIMPLE_SCHEMAS)


def _bare(data: str) -> str:
    """What JSON and Python's spelling of it have in common, however they are laid out."""
    return re.sub(r"""[\s"']""", "", data)


def _media_support(probe: TemplateProbe, abilities: Abilities) -> MediaSupport:
    """Which media the template writes a placeholder for, and where."""
    kinds: frozenset[MediaKind] = frozenset(get_args(MediaKind))
    everywhere = replace(probe, media_support=MediaSupport(kinds, in_results=kinds))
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
    return MediaSupport(shown, abilities.media_marker, placeholders, frozenset(in_results))


def _placeholder(
    probe: TemplateProbe, messages: Sequence[Message], kind: MediaKind
) -> tuple[str, ...]:
    """The markers that appear when the last of `turns` gets a part of this kind."""
    *earlier, last = messages
    attached = replace(last, parts=(*last.parts, Media(kind, "", "")))
    before, after = probe.render(messages, ()), probe.render([*earlier, attached], ())
    markers = [marker for marker in MARKER.findall(after) if marker not in before]
    more_words = len(after.split()) - len(before.split())
    if last.text not in after or more_words > _MAX_PLACEHOLDER_WORDS:
        return ()
    return tuple(dict.fromkeys(markers))
