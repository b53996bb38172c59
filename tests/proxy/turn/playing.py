"""Runs a turn's plan over a scripted model, with no server and no event loop."""

import json
import re
from dataclasses import dataclass, field

from parsers import Invocation, write_calls
from proxy.backends.base import Token
from proxy.dialects.chat.dialect import CHAT
from proxy.errors import CallwrightError
from proxy.events import Received
from proxy.models.info import Abilities, ModelInfo
from proxy.models.profile import build_profile
from proxy.schema.validation import check
from proxy.settings import ModelSettings, Settings
from proxy.turn import plan
from proxy.turn.gate import Gate
from proxy.turn.job import Turn
from proxy.turn.steps import Ask, BuildPrompt, Check, Count, Generated, Note, Poll, Read, Send
from tests.profiles import BOS, EOS
from tests.samples import TEMPLATE, TOOLS, user

# A template with no word of tools.
PLAIN = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}<|assistant|>"
CAPABLE = Abilities(constraints=True, logprobs=True)
BARE = Abilities()

_profiles = {}


@dataclass(frozen=True)
class Cut:
    """A completion that runs into the token limit."""

    text: str


@dataclass
class Played:
    steps: list = field(default_factory=list)  # those that asked the model
    notes: list = field(default_factory=list)
    received: Received = field(default_factory=Received)
    ended: plan.Ended | None = None

    @property
    def text(self):
        return self.received.message().text

    @property
    def reasoning(self):
        return self.received.message().reasoning

    @property
    def arguments(self):
        return [call.arguments for call in self.received.message().calls]

    @property
    def calls(self):
        return [(call.name, json.loads(call.arguments)) for call in self.received.message().calls]

    @property
    def reason(self):
        return self.ended.reason

    @property
    def purposes(self):
        return [step.purpose for step in self.steps]

    def prompt(self, index):
        step = self.steps[index]
        return step.prompt.text + (step.opening if isinstance(step, Read) else "")


def written(fmt, *calls):
    """`calls`, each a name and its arguments, as a model of that format writes them."""
    return write_calls(fmt, [Invocation(name, values, "abc123XYZ") for name, values in calls])


def play(
    *script,
    template=TEMPLATE,
    format=None,
    abilities=CAPABLE,
    led=False,
    settings=(),
    model=None,
    **fields,
):
    """Each entry of `script` answers one completion, and all have to be used.

    It is a text, a `Cut`, a list of tokens, an error, or a function from the step to one of these.
    `model` is such a function, and answers every completion after those.
    """
    key = (template, format, abilities)
    if key not in _profiles:
        info = ModelInfo("a test", {"default": template}, BOS, EOS)
        _profiles[key] = build_profile(info, ModelSettings(format=format), 30, abilities)
    profile = _profiles[key]
    conversation, _ = CHAT.read({"messages": [user("Hi.")], "tools": TOOLS} | fields)
    prompt = profile.builder_for(conversation).build(conversation)
    turn = Turn(conversation, prompt, profile, Settings(**dict(settings)), led)
    return _Player(turn, list(script), model).run()


class _Player:
    def __init__(self, turn, script, model):
        self._model = model
        self._turn = turn
        self._script = script
        self._played = Played()

    def run(self):
        steps = plan.plan_turn(self._turn)
        try:
            step = next(steps)
            while True:
                try:
                    result = self._carry_out(step)
                except CallwrightError as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(result)
        except StopIteration as end:
            self._played.ended = end.value
        assert not self._script, "the plan asked for less than the script holds"
        return self._played

    def _carry_out(self, step):
        match step:
            case Read():
                return self._read(step)
            case Ask() | Poll():
                return self._ask(step)
            case BuildPrompt(conversation):
                return self._turn.profile.builder_for(conversation).build(conversation)
            case Check():
                return check(step.schema, step.json, strict=step.strict)
            case Send(events):
                return self._deliver(events)
        return self._deliver([step])

    def _deliver(self, items):
        for item in items:
            if isinstance(item, Note):
                self._played.notes.append(item.kind)
            elif not isinstance(item, Count):
                self._played.received.add(item)

    def _completion(self, step):
        assert self._script or self._model, (
            f"the plan asked for more than the script holds: {step.purpose}"
        )
        self._played.steps.append(step)
        entry = self._script.pop(0) if self._script else self._model
        if callable(entry):
            entry = entry(step)
        if isinstance(entry, Exception):
            raise entry
        if isinstance(entry, list):
            return entry, False
        text = entry.text if isinstance(entry, Cut) else entry
        return [Token(piece) for piece in re.findall(r"(?s).{1,4}", text)], isinstance(entry, Cut)

    def _read(self, step):
        gate = Gate(step)
        tokens, cut = self._completion(step)
        for token in tokens:
            self._deliver(gate.feed(token))
            if gate.halted:
                cut = False
                break
        self._deliver(gate.finish(cut=cut))
        return gate.outcome()

    def _ask(self, step):
        tokens, cut = self._completion(step)
        for count, token in enumerate(tokens, 1):
            if relay := getattr(step, "relay", None):
                self._deliver(relay(token))
            if step.until and step.until(token.text):
                return Generated(tuple(tokens[:count]), False)
        return Generated(tuple(tokens), cut)
