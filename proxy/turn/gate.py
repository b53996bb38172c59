"""One completion on its way to the client: tokens in, checked events out, and then an outcome."""

from collections.abc import Iterable, Iterator

from parsers import Call, CallStart, DamagedCall, Event, Fragment, Parser, Reasoning, Skipped, Text
from parsers.markup import StopStrings
from proxy.backends.base import Token
from proxy.events import ScoredText, TurnEvent
from proxy.prompt.guard import Restorer
from proxy.schema.unfinished import lasting_fault
from proxy.schema.validation import Fault, is_quick
from proxy.turn.admission import Admission, Item
from proxy.turn.job import SMALLEST_SHARED_LIMIT
from proxy.turn.logprobs import LogprobQueue
from proxy.turn.loops import TextLoop
from proxy.turn.outcome import Outcome, StopCause
from proxy.turn.steps import Count, Note, Read

_ENOUGH_TO_TELL = 256  # characters
_CHARS_IN_A_TOKEN = 3  # on average, and on the low side
_MOST_CHARS_IN_A_TOKEN = 6
_WITHHELD_SHARE = 1 / 3  # of the limit
_WATCHED_PIECES = 256  # of an answer, since each look reads it from its start
_ANSWER_OPENERS = ("{", "[", '"', "`")  # of JSON, or of a fence around it


class Gate:
    def __init__(self, step: Read) -> None:
        turn, prompt = step.turn, step.prompt
        conversation = turn.conversation
        self._turn = turn
        self._step = step
        self._parser = Parser(
            turn.format,
            turn.schemas,
            prompt.text,
            forced=bool(step.opening),
            any_call=conversation.tool_choice == "none",
        )
        if step.thought:
            self._parser.feed(step.thought)
        self._unfed = step.opening  # it counts only once the model has added to it
        self._calls = Admission(turn)
        # They are matched here and not by the server, so that they never cut a call or reasoning.
        self._stops = StopStrings(conversation.stop)
        self._restore_text = Restorer(prompt.guarded)
        self._restore_reasoning = Restorer(prompt.guarded)
        self._scores = None if conversation.logprobs is None else LogprobQueue()
        self._tokens: list[Token] = []
        self._withheld: list[str] = []
        self._spans: list[tuple[int, int, str]] = []
        self._held_back: list[TurnEvent] = []
        self._loop = TextLoop(turn.settings.loop_seconds) if turn.settings.loop_guard else None
        self._budget = step.reasoning_budget
        self._has_text = False
        self._text_after_calls = False
        self._skipped = False
        self._pieces = 0
        self._chars = 0
        self._reasoning_pieces = 0
        self._reasoning_since: int | None = None  # the parser's `reasoning_end` at the last thought
        self._kept_reasoning = ""  # the reply, if the end of its reasoning is taken back
        self._ending: StopCause | None = None

    @property
    def halted(self) -> bool:
        """Whether the rest of the completion is of no use."""
        return self._ending is not None

    def feed(self, token: Token) -> list[Item]:
        if self._parser.stopped:  # the server went on where the model had ended its turn
            self._ending = StopCause.NATURAL
            return []
        if self._scores:
            self._keep(self._scores, token)
        text, self._unfed = self._unfed + token.text, ""
        self._pieces += 1
        items = self._pass(self._parser.feed(text))
        if (budget := self._budget) is not None:
            self._chars += len(text)
            if self._pieces >= budget or self._chars >= budget * _CHARS_IN_A_TOKEN:
                items += self._at_budget(budget)
        if self._loop and self._loop.feed(text):
            items += self._at_repetition(self._loop)
        return self._hold_back(items)

    def fit_into(self, room: int) -> None:
        """The server has told the prompt's size, which leaves `room` tokens of the context."""
        if self._may_share(room):
            self._budget = self._turn.budget_within(room, self._budget)

    def make_room(self, room: int) -> Iterator[Item]:
        """The completion has filled its `room`. If it is all reasoning, its end gives way."""
        is_stuck = self._is_reasoning() and not (self._calls.has_calls or self._has_text)
        if self.halted or not (is_stuck and self._may_share(room)):
            return
        share = (self._turn.budget_within(room) or room) / room
        kept = self._shift() + int(len(self.written()) * share)
        self._kept_reasoning = self._parser.written()[:kept]
        yield from self._hold_back(list(self._cut_reasoning()))
        yield Note("long_reasoning_closed", "the reasoning filled the context, so it was cut back")

    def _may_share(self, room: int) -> bool:
        return self._step.minds_context and room >= SMALLEST_SHARED_LIMIT

    def finish(self, *, cut: bool) -> list[Item]:
        items: list[Item] = []
        if not self.halted:
            items += self._pass(self._parser.finish("length" if cut else "stop"))
        if self._ending is None:
            self._ending = StopCause.LIMIT if cut else StopCause.NATURAL
        if self._ending in (StopCause.LIMIT, StopCause.LOOP):
            items += self._calls.drop_repeats()
        items += self._flush()
        items += [Note(kind, text) for kind, text in self._parser.remarks.items()]
        return self._hold_back(items)

    def outcome(self) -> Outcome:
        parser, calls = self._parser, self._calls
        reply = self._kept_reasoning or parser.written()
        return Outcome(
            self._step.prompt,
            reply,
            parser.lead,
            len(reply) if self._ending is StopCause.REASONING_CUT else parser.reasoning_end,
            self._ending or StopCause.NATURAL,
            tuple(calls.passed),
            tuple(calls.held),
            has_text=self._has_text,
            text_after_calls=self._text_after_calls,
            withheld="".join(self._withheld),
            tokens=tuple(self._tokens),
            stop_string=self._stops.matched,
            refused=calls.refused,
            left_out=calls.left_out or self._skipped,
            held_back=tuple(self._held_back),
            pieces=self._pieces,
            reasoning_pieces=self._reasoning_pieces,
        )

    def written(self) -> str:
        """The model's own text so far."""
        return self._parser.written()[self._shift() :]

    def spans(self) -> list[tuple[int, int, str]]:
        """Where the reasoning and the calls stand in the text that the model wrote."""
        is_all_reasoning = self._ending is StopCause.REASONING_CUT
        end = len(self._parser.written()) if is_all_reasoning else self._parser.reasoning_end
        found = [(0, end, "reasoning"), *self._spans]
        shift = self._shift()
        return [(max(a - shift, 0), b - shift, kind) for a, b, kind in found if b > shift]

    def _shift(self) -> int:
        """How much of the parser's text we wrote ourselves."""
        return len(self._parser.lead) + len(self._step.thought) + len(self._step.opening)

    def _keep(self, scores: LogprobQueue, token: Token) -> None:
        if self._turn.conversation.response_schema is None:
            scores.add(token)
        elif not self._is_reasoning():
            self._tokens.append(token)

    def _pass(self, events: Iterable[Event]) -> list[Item]:
        items: list[Item] = []
        for event in events:
            if isinstance(event, Text):
                items += self._text(event.text)
            elif isinstance(event, Reasoning):
                items += self._reasoning(event.text)
            elif isinstance(event, Skipped):
                self._skipped = True
                items.append(Note("dropped", "the model wrote to a built-in tool that nobody runs"))
            else:
                items += self._call(event)
            if self.halted:
                break
        return items

    def _reasoning(self, text: str) -> Iterator[Item]:
        self._reasoning_since = self._parser.reasoning_end
        self._reasoning_pieces = self._pieces
        if not self._step.second_try:
            yield Reasoning(self._restore_reasoning(text))

    def _is_reasoning(self) -> bool:
        if self._reasoning_since is None:
            return False
        # A piece that holds both a thought and its closer has already moved the parser's mark.
        is_closed = self._parser.reasoning_end != self._reasoning_since
        has_reopened = self._turn.format.channels is not None
        return not is_closed and (has_reopened or not self._parser.reasoning_end)

    def _at_budget(self, budget: int) -> Iterator[Item]:
        if self.halted or self._calls.has_calls or not self._is_reasoning():
            return
        # A server that drafts tokens ahead sends several at once, and then only the size can tell.
        pieces_are_tokens = self._chars <= max(
            self._pieces * _MOST_CHARS_IN_A_TOKEN, _ENOUGH_TO_TELL
        )
        if pieces_are_tokens and self._pieces < budget:
            return
        yield from self._cut_reasoning()
        if budget:  # with none at all, it has been closed before
            yield Note("long_reasoning_closed", f"the reasoning was closed after {budget} tokens")

    def _at_repetition(self, loop: TextLoop) -> Iterator[Item]:
        in_value = self._is_in_value()
        if self.halted or not loop.is_endless(in_value=in_value):
            return
        may_go_on = not (self._step.second_try or self._calls.has_calls)
        if may_go_on and self._is_reasoning():
            # With its repeats before it, the model would go on repeating in the answer.
            self._kept_reasoning = loop.without_repeats(self._parser.written())
            yield from self._cut_reasoning()
            yield Note("reasoning_loop_closed", "the reasoning repeated itself, so it was closed")
        else:
            yield from self._pass(self._parser.finish("length"))
            self._ending = StopCause.LOOP
            yield Note("loop_cut", "the model repeated itself without end")

    def _is_in_value(self) -> bool:
        """Whether the model is writing data: an argument, a formatted answer or a code block."""
        if self._parser.in_call:
            return True
        if self._is_reasoning():
            return False
        return self._turn.conversation.response_schema is not None or self._parser.in_fence

    def _cut_reasoning(self) -> Iterator[Item]:
        self._ending = StopCause.REASONING_CUT
        for event in self._parser.finish("length"):  # what it held back as a possible marker
            if isinstance(event, Reasoning):
                yield from self._reasoning(event.text)

    def _hold_back(self, items: list[Item]) -> list[Item]:
        if not self._turn.holds_back:
            return items
        passed: list[Item] = []
        for item in items:
            if isinstance(item, Note | Count) or self._may_go_ahead(item):
                passed.append(item)
            else:
                self._held_back.append(item)
        return passed

    def _may_go_ahead(self, event: TurnEvent) -> bool:
        is_before_calls = not self._held_back and isinstance(event, Text | ScoredText | Reasoning)
        return is_before_calls and self._turn.holds_back == "calls"

    def _call(self, event: CallStart | Fragment | Call | DamagedCall) -> Iterator[Item]:
        self._reasoning_since = None
        if isinstance(event, Fragment):
            yield from self._calls.fragment(event)
            return
        yield from self._flush()
        if self._stops.matched:
            return
        if isinstance(event, CallStart):
            yield from self._calls.start(event)
        else:
            self._spans.append(_span(event))
            yield from self._calls.end(event)
        self._ending = self._calls.halt

    def _text(self, text: str) -> Iterable[Item]:
        self._reasoning_since = None
        if self._step.after_reasoning and not self._has_text:
            text = text.lstrip("\n")
        if self._calls.has_calls:
            self._text_after_calls = True
        elif self._turn.forced or self._step.until_answer:
            self._ending = StopCause.NO_CALL
            return ()
        if self._turn.conversation.response_schema is not None:
            return self._withhold(text)
        return self._send(self._stops.feed(self._restore_text(text)))

    def _withhold(self, text: str) -> Iterator[Item]:
        """Under a response format, a model that may still call writes with no constraint."""
        self._withheld.append(text)
        if self._calls.has_calls or self._turn.conversation.prefill:
            return
        if self._prose_starves_answer():
            self._ending = StopCause.NO_CALL
        elif "," in text and (fault := self._fault_so_far()):
            self._ending = StopCause.NO_CALL
            yield Note("faulty_answer_cut", f"the answer was ended at its first fault, at {fault}")

    def _fault_so_far(self) -> Fault | None:
        """An answer that is written out, only to be asked for again, may use up the limit."""
        if len(self._withheld) > _WATCHED_PIECES or not is_quick(begun := "".join(self._withheld)):
            return None
        return lasting_fault(self._turn.unfinished_schema, self._turn.restored(begun))

    def _prose_starves_answer(self) -> bool:
        """Prose may lead up to a call, but it reaches nobody, and the answer needs the limit."""
        limit = self._turn.conversation.max_tokens
        if limit is None:
            return False
        if len(self._withheld) < (limit - self._reasoning_pieces) * _WITHHELD_SHARE:
            return False
        start = next((piece.lstrip() for piece in self._withheld if piece.strip()), "")
        return not start.startswith(_ANSWER_OPENERS)

    def _flush(self) -> Iterator[Item]:
        if not self._stops.matched:
            yield from self._send(self._stops.flush())

    def _send(self, text: str) -> Iterator[Item]:
        if text:
            self._has_text = self._has_text or not text.isspace()
            yield self._scores.take(text, self._text_offset()) if self._scores else Text(text)
        if stop := self._stops.matched:
            self._ending = StopCause.STOP_STRING
            yield Note("stopped", f"the model wrote the client's stop string {stop!r}")

    def _text_offset(self) -> int:
        """In the completion, text that is still to be sent begins no earlier than this."""
        last_call_end = self._spans[-1][1] if self._spans else 0
        return max(self._parser.reasoning_end, last_call_end) - self._shift()


def _span(call: Call | DamagedCall) -> tuple[int, int, str]:
    if isinstance(call, Call):
        return call.start, call.end, "call"
    return call.start, call.start + len(call.text), "malformed"
