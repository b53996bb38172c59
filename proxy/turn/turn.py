"""A turn: a short, bounded series of completions that continue one text."""

import re
from dataclasses import replace
from typing import Any

from parsers import Malformed, Text
from parsers.arguments.values import load
from parsers.pattern import trigger
from parsers.phases import (
    enter_answer,
    enter_calls,
    lead,
    may_reason,
)
from parsers.presets import GENERIC
from parsers.spelling import tojson
from parsers.writer import write_opening
from proxy.conversation import Conversation, Message, Tool
from proxy.errors import GuaranteeError, RefusedError
from proxy.events import Done, Emit
from proxy.prompt import wording
from proxy.prompt.guard import Guard
from proxy.prompt.history import parse_arguments
from proxy.schema.constraint import Relaxer
from proxy.trace import Trace
from proxy.turn.gate import Gate, Held, identity
from proxy.turn.job import Job
from proxy.turn.mending import Attempt, Mender, extract_json
from proxy.turn.reading import Reading
from proxy.turn.relevance import Novelty, points_to
from proxy.turn.session import Session


class Turn:
    def __init__(self, job: Job, trace: Trace, emit: Emit) -> None:
        target, conversation, prompt = job.target, job.conversation, job.prompt
        settings = job.settings
        self._render = job.render
        self._conversation = conversation
        self._format = target.profile.format
        self._trace = trace
        self._emit = emit
        self._session = Session(target, conversation, settings, trace)
        attempts = settings.mend_attempts if settings.mend else 0
        self._mender = Mender(self._session, self._format, attempts, prompt.guarded)
        self._gate = Gate(conversation, settings, self._mender, trace)
        self._generic = self._format.name == GENERIC.name
        self._start = prompt.text  # where the answer begins: the prompt, then any reasoning
        self._cut = False

    async def run(self) -> Done:
        gate = self._gate
        await self._reply()
        await self._forced_call()
        await self._held_calls()
        await self._answer()
        await self._emit(gate.flush())
        usage = await self._session.usage()
        if self._cut:
            return Done("length", usage)
        return Done("tool_calls" if gate.released else "stop", usage, gate.stops.matched)

    async def _reply(self) -> None:
        """The first request. It is the only one, if the model gets everything right."""
        conversation, gate = self._conversation, self._gate
        if self._generic and not gate.forced:
            gate.answered = _just_answered(conversation)
        # A constraint cannot begin halfway, so a prefill is first continued freely.
        free = gate.tools or conversation.prefill
        bound = gate.forced or (conversation.response_schema is not None and not free)
        if bound and not self._thinks():
            return
        if likely := self._likely_tools():
            await self._listed_calls(likely)
        if not (gate.has_calls or gate.has_text or gate.held_text or self._cut):
            await self._read("reply")

    def _thinks(self) -> bool:
        """Whether the model may still reason before it answers."""
        return not self._conversation.prefill and may_reason(self._format, self._start)

    def _likely_tools(self) -> list[Tool]:
        """The tools to lead a model with no tool training towards."""
        conversation = self._conversation
        last = conversation.messages[-1]
        if not (self._generic and self._mender.constrains and last.role == "user"):
            return []
        if conversation.prefill or self._thinks():
            return []
        return [tool for tool in conversation.callable_tools if points_to(last.text, tool)]

    async def _listed_calls(self, tools: list[Tool]) -> None:
        """A constrained list of calls, which may be empty unless a call is forced."""
        conversation, gate = self._conversation, self._gate
        ask = wording.LIST_CALLS + wording.LIST_MAY_BE_EMPTY * (not gate.forced)
        prompt = await self._prompt_with(ask, conversation)
        prompt += enter_answer(self._format, prompt)
        schema = Relaxer().calls(
            tools, parallel=conversation.parallel_calls, optional=not gate.forced
        )
        asked = (message.text for message in conversation.messages[::-1] if message.role == "user")
        gate.novelty = Novelty(next(asked, ""))
        opening = trigger(write_opening(self._format, None))
        reading = Reading(self._session, gate, self._format, prompt, opening, wording.LIST_OPENING)
        try:
            await reading.run("choose", self._emit, schema)
            self._note_cut()
        except RefusedError:
            self._trace.note("stopped", "the server refused a constraint")
        gate.novelty = None

    async def _prompt_with(self, request: str, conversation: Conversation) -> str:
        """The prompt with a request of ours at its end, where it costs the cache the least."""
        *earlier, last = conversation.messages
        if last.role == "user":
            ending = [replace(last, parts=(f"{last.text}\n\n{request}",))]
        else:
            ending = [last, Message("user", (request,))]
        asked = replace(conversation, messages=(*earlier, *ending), prefill="")
        return (await self._render(asked)).text

    async def _read(self, purpose: str, opening: str = "") -> None:
        reading = Reading(self._session, self._gate, self._format, self._start, opening)
        await reading.run(purpose, self._emit)
        self._start = reading.after_reasoning()
        self._note_cut()

    def _note_cut(self) -> None:
        self._cut = self._session.reason == "length" or self._gate.halt == "loop"

    async def _forced_call(self) -> None:
        """Write the call's opening, and let the model go on."""
        gate = self._gate
        if not gate.forced:
            return
        tools = list(gate.tools.values())
        self._start += enter_calls(self._format, self._start)
        if self._lacks_call() and self._generic and self._mender.constrains:
            await self._listed_calls(tools)
        if self._lacks_call():
            await self._read("force", self._opening(tools[0] if len(tools) == 1 else None))
        if self._lacks_call():
            tool = await self._mender.name(tools, self._start + self._opening(None), gate.refused)
            await self._read("force", self._opening(tool))
        if self._lacks_call():
            raise GuaranteeError("tool_choice demands a call, and the model wrote none")

    def _lacks_call(self) -> bool:
        return not (self._gate.has_calls or self._cut)

    def _opening(self, tool: Tool | None) -> str:
        guard = Guard(self._session.target.profile.builder.markers)
        return write_opening(
            self._format, guard.text(tool.name) if tool else None, self._trace.id[-9:]
        )

    async def _held_calls(self) -> None:
        gate = self._gate
        while gate.held:
            held = gate.held.pop(0)
            event, attempt = held.event, held.attempt
            tool = gate.tools.get(event.name)
            outcome = "parsed"
            if tool and attempt.fault:
                if _is_false_start(held) and (gate.held or gate.released):
                    continue
                self._trace.note("stopped", f"the call to {tool.name} is faulty at {attempt.fault}")
                mended = await self._mend(tool, held)
                attempt = mended if attempt.json is None or not mended.fault else attempt
                outcome = "failed" if attempt.fault else "mended"
            self._trace.calls[outcome] += 1
            must_hold = bool(tool and tool.strict) or (gate.forced and attempt.json is None)
            if attempt.fault and must_hold:
                if self._cut:
                    continue
                raise GuaranteeError(
                    f"the model's call to tool {event.name!r} is invalid at {attempt.fault}"
                )
            if attempt.json is not None:
                await self._emit(gate.release(event, attempt.json))
            elif isinstance(event, Malformed):
                await self._emit(gate.text(event.text))

    async def _mend(self, tool: Tool, held: Held) -> Attempt:
        event = held.event
        if not self._mender.attempts or (
            isinstance(event, Malformed) and self._hides_a_call(event)
        ):
            return held.attempt
        intact = event.arguments_at and not self._session.target.profile.info.drops_control_tokens
        if intact and tool.name in held.source(event.arguments_at)[-512:]:
            prefix = held.source(event.arguments_at)
        else:  # the name came after the arguments, there were none, or the markers were lost
            prefix = self._start + self._opening(tool).removeprefix(lead(self._format, self._start))
        attempt = await self._mender.arguments(tool, prefix, held.attempt)
        self._cut |= bool(attempt.fault) and self._session.reason == "length"
        return attempt

    def _hides_a_call(self, event: Malformed) -> bool:
        """An unclosed value can swallow the next call, which mending would make vanish."""
        opener = self._format.call.open.partition("{")[0].strip()
        if opener and opener in event.text:
            return event.text.count(opener) > 1
        names = "|".join(map(re.escape, self._gate.tools))
        return len(re.findall(rf'\b(?:{names})["(]', event.text)) > 1

    async def _answer(self) -> None:
        """The answer that is still owed: one in the response format, or one in place of a call."""
        gate, schema = self._gate, self._conversation.response_schema
        if gate.released or gate.forced:
            return
        if schema is not None:
            if text := await self._formatted_answer(schema):
                await self._emit([Text(text)])
            return
        declined = self._generic and self._trace.first_token is not None and bool(gate.tools)
        owed = gate.refused or gate.skipped or declined
        if owed and not (gate.has_text or gate.stops.matched or self._cut):
            await self._answer_without_calls()

    async def _formatted_answer(self, schema: dict[str, Any]) -> str:
        prefill = self._conversation.prefill
        written = prefill + "".join(self._gate.held_text)
        best = self._mender.judge(schema, extract_json(written))
        if best.fault and not self._cut:
            # With no text yet, the first request is no mending.
            attempts = self._mender.attempts + (not written or bool(self._gate.tools))
            prefix = self._start.removesuffix(prefill)
            prefix += enter_answer(self._format, prefix)
            first = best if written else Attempt(None, None)
            best = await self._mender.answer(schema, prefix, first, attempts)
            self._cut = bool(best.fault) and self._session.reason == "length"
        if best.fault and not self._cut:
            raise GuaranteeError(f"the answer does not fit the response format at {best.fault}")
        for answer in (best.json, written):
            if answer and answer.startswith(prefill) and load(answer) == load(best.json or written):
                return answer.removeprefix(prefill)
        if prefill:
            raise GuaranteeError("no answer in the response format went on from the prefill")
        return ""

    async def _answer_without_calls(self) -> None:
        conversation, gate = self._conversation, self._gate
        self._trace.note("stopped", "the model gave no answer, so it was asked for one")
        gate.second_try = True
        without_tools = replace(conversation, tool_choice="none")
        self._start = await self._prompt_with(wording.NO_CALLS, without_tools)
        await self._read("answer")
        if gate.has_text or gate.has_calls or gate.stops.matched or self._cut:
            return
        answer = None
        if self._mender.constrains:  # a JSON string has no room for a call
            prefix = self._start + enter_answer(self._format, self._start)
            written = await self._mender.value("answer", prefix, iter([{"type": "string"}]))
            answer = load(written)
        if isinstance(answer, str):
            await self._emit(gate.text(answer))
        elif gate.refused:
            raise GuaranteeError("the model keeps calling a tool that tool_choice rules out")


def _is_false_start(held: Held) -> bool:
    """An opening with nothing after it, which the model abandoned to begin again."""
    event = held.event
    written = len(event.text.rstrip()) if isinstance(event, Malformed) else None
    return written is not None and event.start + written <= event.arguments_at


def _just_answered(conversation: Conversation) -> set[tuple[str, str]]:
    """The calls whose results end the conversation."""
    if conversation.messages[-1].role != "tool":
        return set()
    calls = next((message.calls for message in conversation.messages[::-1] if message.calls), ())
    return {identity(call.name, tojson(parse_arguments(call.arguments))) for call in calls}
