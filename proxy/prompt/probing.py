"""Finds a template's format and quirks by rendering made-up conversations."""

import re
from dataclasses import replace

from parsers.detect import ASKED, NEXT, Evidence, Reply, Transcript, detect
from parsers.markup import MARKER
from proxy.models.abilities import Abilities
from proxy.prompt import probes
from proxy.prompt.effort import probe_efforts
from proxy.prompt.quirks import Quirk
from proxy.prompt.template import ChatTemplate
from proxy.prompt.trial import AGAIN, ANSWER, ASK, LOOP, SYSTEM, Trial, past_call
from proxy.prompt.turns import Turn

_PLAIN_XML = re.compile(r"</?[a-z_-]+>")


class Prober:
    """Probes one template, in the order in which the findings depend on each other."""

    def __init__(self, template: ChatTemplate, evidence: Evidence, abilities: Abilities) -> None:
        basic = probes.call_form(probes.tools_field(probes.content(Trial(template))))
        self.efforts = probe_efforts(
            template.uses, lambda variables: basic.render([ASK], variables=variables)
        )
        # The format is found from calls as the template itself writes them.
        self._unadapted = probes.reasoning_place(basic, self.efforts["high"])
        self.transcript = Transcript(self._render_reply)
        self.tool_prompt = basic.plain if basic.lists_tools else ""
        self.detection = detect(self.transcript, self._added_for_tools(), evidence)

        trial = probes.roles(replace(self._unadapted, format=self.detection.format))
        trial = trial.adding(*self._missing_tool_support())
        self.trial = probes.schemas(probes.exchanges(trial))
        self.quirks = self.trial.quirks
        self.sight = probes.sight(self.trial, abilities)

    def _added_for_tools(self) -> str:
        usual_start = self._unadapted.render([ASK], ()).partition("Qzask")[0]
        return self.tool_prompt.replace(usual_start, "", 1)

    def _missing_tool_support(self) -> list[Quirk]:
        if self.detection.generic:
            return [Quirk.NO_TOOLS, Quirk.NO_CALLS, Quirk.NO_RESULTS]
        missing = []
        if not self.tool_prompt:
            missing.append(Quirk.NO_TOOLS)
        if not self.transcript.shows_calls or not self.detection.faithful:
            missing.append(Quirk.NO_CALLS)
        if not self.tool_prompt and not self.transcript.shows_calls:
            missing.append(Quirk.NO_RESULTS)
        return missing

    def _render_reply(self, reply: Reply | None, *, thinking: bool | None = None) -> str | None:
        turns = [Turn("user", (ASKED,))]
        if reply:
            turns += _as_turns(reply)
        variables = None
        if thinking is not None:
            variables = self.efforts["high" if thinking else "none"]
        return self._unadapted.render(turns, generate=reply is None, variables=variables) or None

    def markers(self) -> tuple[set[str], set[str]]:
        """The markers that structure a conversation, and those that only frame the tool list."""
        render = self.trial.render
        chat = render((SYSTEM, *LOOP, ANSWER, AGAIN), ()) + render([ASK], ())
        preamble, _, turns = render((*LOOP, ANSWER, AGAIN)).partition("Qzask")
        found = {marker for marker in MARKER.findall(chat + turns) if "qz" not in marker.lower()}
        framing = set(MARKER.findall(preamble))
        plain_xml = set(filter(_PLAIN_XML.fullmatch, framing))
        return found | (framing - plain_xml), plain_xml


def _as_turns(reply: Reply) -> list[Turn]:
    calls = tuple(past_call(made.id, made.name, made.arguments) for made in reply.calls)
    blocks = (reply.text,) if reply.text else ()
    turn = Turn("assistant", blocks, reasoning=reply.reasoning, calls=calls)
    if not reply.followed:
        return [turn]
    if not calls:
        return [turn, Turn("user", (NEXT,))]
    return [turn, *(Turn("tool", (NEXT,), call_id=made.id) for made in calls)]
