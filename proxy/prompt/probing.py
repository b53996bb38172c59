"""Finds a template's format and quirks by rendering made-up conversations."""

import json
import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from parsers import Format
from parsers.detect import Detection, detect, fit
from parsers.pattern import MARKER
from parsers.presets import GENERIC
from parsers.probe import ASKED, NEXT, TOOLS, Reply, Transcript
from parsers.spelling import tojson
from parsers.tolerance import shapes
from proxy.conversation import Message, Role, Tool, ToolCall
from proxy.errors import ConfigError
from proxy.prompt.effort import thinking_variables
from proxy.prompt.failures import LimitError, RenderError
from proxy.prompt.guard import Guard
from proxy.prompt.history import History
from proxy.prompt.quirks import Blank, Quirks
from proxy.prompt.template import ChatTemplate

_WORD = re.compile(r"Qz[a-z]+")
_NOTHING = re.compile("(?!)")
_TOOLS = [Tool.of(name, "Qzdescribed", schema).entry for name, schema in TOOLS.items()]
_ODD_SCHEMA = {
    "type": "object",
    "properties": {"a": {"anyOf": [{"$ref": "#/$defs/B"}, {"type": ["integer", "null"]}]}},
    "$defs": {"B": {"properties": {"c": {"enum": ["Qzdeep"]}}}},
}


def _say(role: Role, word: str) -> Message:
    return Message(role, (f"Qz{word}",))


def _call(*words: str, text: str = "", reasoning: str = "") -> Message:
    calls = [ToolCall(f"tea-order/{w}", "qzfirst", json.dumps({"qza": f"Qz{w}"})) for w in words]
    return Message("assistant", (text,) if text else (), reasoning=reasoning, calls=tuple(calls))


def _result(word: str) -> Message:
    return Message("tool", (f"Qzgot{word}",), call_id=f"tea-order/{word}")


_SYSTEM, _ASK, _ANSWER = _say("system", "rules"), _say("user", "ask"), _say("assistant", "answer")
_AGAIN, _LATE = _say("user", "again"), _say("system", "late")
_LOOP = (_ASK, _call("red"), _result("red"))

# A quirk, and the conversations that a template without it renders with no word lost.
_ROLE_PROBES: tuple[tuple[str, Sequence[Sequence[Message]]], ...] = (
    ("system", [(_SYSTEM, _ASK)]),
    ("system_runs", [(_SYSTEM, _LATE, _ASK)]),
    ("user_runs", [(_ASK, _AGAIN)]),
    ("assistant_runs", [(_ASK, _ANSWER, _say("assistant", "more"), _AGAIN)]),
    ("assistant_first", [(_SYSTEM, _ANSWER, _ASK), (_SYSTEM,)]),
    ("late_system", [(_SYSTEM, _ASK, _ANSWER, _LATE, _AGAIN), (_ASK, _LATE)]),
    ("names", [(replace(_ASK, name="Qzname"),)]),
)
_TOOL_PROBES: tuple[tuple[str, Sequence[Sequence[Message]]], ...] = (
    ("results", [(*_LOOP, _ANSWER, _AGAIN)]),
    ("parallel", [(_ASK, _call("red", "blue"), _result("red"), _result("blue"))]),
    ("user_after_result", [(*_LOOP, _AGAIN)]),
    (
        "orphans",
        [(_ASK, _ANSWER, _result("red"), _say("assistant", "more")), (_ASK, _result("red"))],
    ),
    ("assistant_first", [_LOOP[1:]]),
)


class Prober:
    """Probes one template, in the order in which the findings depend on each other."""

    def __init__(self, template: ChatTemplate, given: Format | None = None) -> None:
        self._template = template
        self._format = GENERIC
        self.quirks = Quirks()
        self._probe_content()
        self._probe_calls()
        self.transcript = Transcript(self._render_reply)
        self._probe_reasoning()
        with_tools, without = self.render([_ASK]), self.render([_ASK], [])
        self.tool_prompt = with_tools if "Qzdescribed" in with_tools else ""
        if given:
            self.detection = Detection(fit(given, self.transcript), "given", "set by --format")
        else:
            added = self.tool_prompt.replace(without.partition("Qzask")[0], "", 1)
            self.detection = detect(self.transcript, added)
        self._format = self.detection.format
        self._probe_roles()
        self._probe_tools()

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] = _TOOLS,
        *,
        more: bool = True,
        thinking: bool | None = None,
        **changes: Any,
    ) -> str:
        """The prompt, with `changes` to the quirks found so far; empty if the template refuses."""
        history = History(replace(self.quirks, **changes), self._format, Guard(_NOTHING))
        return self._render_raw(history.adapt(messages), tools, more, thinking)

    def _render_raw(
        self,
        entries: list[dict[str, Any]],
        tools: Sequence[dict[str, Any]] = (),
        more: bool = True,
        thinking: bool | None = None,
    ) -> str:
        effort = None if thinking is None else "high" if thinking else "none"
        try:
            return self._template.render(
                entries,
                deepcopy(tools),
                add_generation_prompt=more,
                variables=thinking_variables(effort),
            )
        except LimitError as error:
            raise ConfigError(f"the template cannot be used: {error}") from error
        except RenderError:
            return ""

    def _keeps(self, messages: Sequence[Message], **changes: Any) -> bool:
        prompt = self.render(messages, **changes)
        words = _WORD.findall(repr(messages)) + ["Qzdescribed"] * bool(self.tool_prompt)
        return bool(prompt) and all(word in prompt for word in words)

    def _set(self, **changes: Any) -> None:
        self.quirks = replace(self.quirks, **changes)

    def _probe_content(self) -> None:
        """How the template takes a user's text. If it takes none, it is no chat template."""
        for strings in (True, False):
            if any(
                "Qzask" in self.render([_ASK], tools, strings=strings) for tools in (_TOOLS, ())
            ):
                self._set(strings=strings)
                return
        cause = "it does not print the user's message. Is it a chat template?"
        try:
            self._template.render([{"role": "user", "content": "Qzask"}])
        except RenderError as error:
            cause = str(error)
        raise ConfigError(f"the template cannot be used: {cause}")

    def _probe_calls(self) -> None:
        """The forms of content, arguments and ids in which the template shows a call."""
        nones = self.render([_ASK]).count("None")
        for ids in ("given", "nine", "counted"):
            for arguments in ("object", "string"):
                blanks: list[Blank] = []
                for blank in ("absent", "empty", "null"):
                    prompt = self.render(_LOOP, ids=ids, arguments=arguments, blanks=(blank,))
                    turn = prompt.rpartition("Qzask")[2].partition("Qzgot")[0]
                    # Python's spelling of an object is what a template prints when it wants text.
                    shown = "qzfirst" in turn and "Qzred" in turn and "{'qza'" not in turn
                    if shown and prompt.count("None") <= nones and (blank != "null" or not blanks):
                        blanks.append(blank)
                if blanks:
                    self._set(ids=ids, arguments=arguments, blanks=tuple(blanks))
                    prompt = self.render(_LOOP)
                    if "functions.qzfirst:0" in prompt and "tea-order/red" in prompt:
                        self._set(ids="indexed")
                    return
        self._set(blanks=("empty",))

    def _probe_reasoning(self) -> None:
        thought = (_ASK, _call("red", reasoning="Qzthought"), _result("red"))
        for place in ("fields", "tool_plan", "blocks"):
            prompt = self.render(thought, thinking=True, reasoning=place)
            if "Qzthought" in prompt and not re.search("[\"']thinking[\"']: ", prompt):
                self._set(reasoning=place)
                return

    def _render_reply(self, reply: Reply | None, *, thinking: bool | None = None) -> str | None:
        messages = [Message("user", (ASKED,))]
        if reply:
            calls = [ToolCall(call.id, call.name, tojson(call.arguments)) for call in reply.calls]
            text = (reply.text,) if reply.text else ()
            messages.append(Message("assistant", text, "", reply.reasoning, tuple(calls)))
            if reply.followed:
                results = [Message("tool", (NEXT,), call_id=call.id) for call in calls]
                messages += results or [Message("user", (NEXT,))]
        as_is: dict[str, Any] = {
            "calls": True,
            "parallel": True,
            "results": True,
            "text_with_calls": "native",
        }
        return self.render(messages, more=reply is None, thinking=thinking, **as_is) or None

    def _probe(self, probes: Sequence[tuple[str, Sequence[Sequence[Message]]]]) -> None:
        for quirk, conversations in probes:
            if getattr(self.quirks, quirk) and not all(map(self._keeps, conversations)):
                self._set(**{quirk: False})

    def _probe_roles(self) -> None:
        self._probe(_ROLE_PROBES)
        if not self.quirks.system:
            self._set(late_system=False, system_runs=False)
        user = {"role": "user", "content": "Qzask"}
        known, unknown = (
            self._render_raw([{"role": role, "content": "Qzrules"}, user])
            for role in ("developer", "qzrole")
        )
        # A template that prints any role's name does not know this one.
        knows = "Qzrules" in known and known.lower() != unknown.lower().replace(
            "qzrole", "developer"
        )
        late = (_SYSTEM, _ASK, _ANSWER, _say("developer", "late"), _AGAIN)
        runs = (_SYSTEM, _say("developer", "late"), _ASK)
        self._set(developer=knows and self._keeps(late) and self._keeps(runs))
        parts = [{"type": "text", "text": word} for word in ("Qzone", "Qztwo")]
        if gap := re.search(r"Qzone(\s*)Qztwo", self._render_raw([user | {"content": parts}])):
            self._set(part_separator=gap[1])

    def _probe_tools(self) -> None:
        fmt = self._format
        native = fmt.name != GENERIC.name
        calls = native and self.transcript.shows_calls
        tools = native and bool(self.tool_prompt)
        self._set(tools=tools, calls=calls, results=calls or tools)
        self._probe(_TOOL_PROBES)
        odd = [Tool.of("qzodd", None, _ODD_SCHEMA).entry, Tool.of("qzbare", None, None).entry]
        shown = self.render([_ASK], odd)
        self._set(schemas=not tools or all(word in shown for word in ("Qzdeep", "$ref", "qzbare")))
        # With like results, only a template that names each one's call can tell their order.
        same = [replace(_result(word), parts=("Qzgot",)) for word in ("red", "blue")]
        in_order, swapped = (
            self.render([_ASK, _call("red", "blue"), *results]) for results in (same, same[::-1])
        )
        self._set(unordered_results=in_order != swapped)
        beside = (*_LOOP, _call("blue", text="Qzbeside"), _result("blue"), _ANSWER, _AGAIN)
        if not self._keeps(beside):
            inline = not (fmt.content or shapes(fmt)[0].bare)
            inline = inline and self._keeps(beside, text_with_calls="inline")
            self._set(text_with_calls="inline" if inline else "separate")

    def markers(self) -> tuple[set[str], set[str]]:
        """The markers that structure a conversation, and those that only frame the tool list."""
        chat = self.render((_SYSTEM, *_LOOP, _ANSWER, _AGAIN), []) + self.render([_ASK], [])
        preamble, _, turns = self.render((*_LOOP, _ANSWER, _AGAIN)).partition("Qzask")
        found = {marker for marker in MARKER.findall(chat + turns) if "qz" not in marker.lower()}
        framing = set(MARKER.findall(preamble))
        plain_xml = {marker for marker in framing if re.fullmatch(r"</?[a-z_-]+>", marker)}
        return found | (framing - plain_xml), plain_xml

    def extends(self) -> dict[str, bool]:
        """Whether a prompt begins with the one before it, at each kind of step."""
        steps = {
            "after a tool result": ((_ASK,), _LOOP),
            "after a second result": (_LOOP, (*_LOOP, _call("blue"), _result("blue"))),
            "after a user turn": (_LOOP, (*_LOOP, _ANSWER, _AGAIN)),
        }
        return {
            name: self.render(later).startswith(self.render(earlier))
            for name, (earlier, later) in steps.items()
        }
