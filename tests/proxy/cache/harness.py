"""A pipeline over a scripted model, with no HTTP, and an agent that talks to it."""

import asyncio
import json
from dataclasses import dataclass, field, replace
from functools import cache

from parsers import Invocation, write_calls
from parsers.phases import close_reasoning, enter_answer, enter_calls, lead, may_reason
from proxy.backends.base import Finish, Token, Usage
from proxy.backends.server import Server
from proxy.conversation import Conversation, Message, Tool
from proxy.events import Received
from proxy.models.info import Abilities
from proxy.models.registry import Target
from proxy.observe.trace import Trace
from proxy.pipeline import Pipeline
from proxy.prompt.builder import shared_size
from proxy.settings import Settings
from proxy.store.memory import MemoryStore
from tests.profiles import profile_of
from tests.samples import BREW, NOTE, TEMPLATE

TOOLS = (Tool(BREW), Tool(NOTE))
NO_ABILITIES = Abilities()
PERSONAL = Abilities(personal=True, keeps_prompts=True)

# Like most reasoning templates, it shows reasoning only since the user last spoke.
FORGETFUL_TEMPLATE = (
    "{%- set ns = namespace(asked=0) -%}"
    "{%- for m in messages -%}"
    "{%- if m.role == 'user' -%}{%- set ns.asked = loop.index -%}{%- endif -%}"
    "{%- endfor -%}"
) + TEMPLATE.replace(
    "{#- THINKING -#}",
    "{%- if message.reasoning_content and (loop.index > ns.asked or keep_thoughts) -%}"
    "{{- '<think>' ~ message.reasoning_content ~ '</think>' -}}{%- endif -%}",
)


def thought(text):
    return f"<think>\n{text}\n</think>\n\n"


def brew(tea, cups=2):
    """A call that is spelled as no template would spell it."""
    return f'<tool_call>{{"name":"brew","arguments":{{"tea":"{tea}",  "cups":{cups}}}}}</tool_call>'


FIRST = thought("Mint is at hand.") + "One moment. \n" + brew("mint")


def counts_calls(template):
    """Whether the template numbers the calls of a whole conversation by itself."""
    return "tool_call_counter" in template or "tool_idx" in template


def writing(fmt, word, reasons, call=None, number=None):
    """What a model of this format writes after a prompt: reasoning, and a call or an answer."""

    def write(prompt):
        text = ""
        if reasons and may_reason(fmt, prompt):
            if closer := close_reasoning(fmt, prompt):
                text = f"I want {word}. {closer}"
            else:
                text = fmt.reasoning.open.removeprefix(lead(fmt, prompt))
                text += f"I want {word}. {fmt.reasoning.close}"
        if call is None:
            closer = fmt.content.close if fmt.content else ""
            return text + enter_answer(fmt, prompt + text) + f"Here is {word}." + closer
        text += enter_calls(fmt, prompt + text)
        numbered = replace(fmt, first_index=fmt.first_index + (number or 0))
        call_id = f"{word}00001" if number is None else str(number)
        written = write_calls(numbered, [Invocation("brew", call, call_id)])
        return text + written.removeprefix(lead(fmt, prompt + text)).replace('": ', '":')

    return write


@dataclass
class Model:
    """A server that holds one text. It counts a token for each four characters."""

    script: list = field(default_factory=list)
    slow_slice: int = 0  # the number of a slice that lasts until a turn has waited for it
    released: asyncio.Event = field(default_factory=asyncio.Event)
    reports_cache: bool = True
    warming_error: Exception | None = None
    kind: str = "scripted"
    ollama_api: bool = False
    held: str = ""
    turns: list = field(default_factory=list)  # each prompt, with what the model wrote
    warmed: list = field(default_factory=list)  # the requests for slices
    unread: list = field(default_factory=list)  # for each turn, the characters it had to read
    running: int = 0
    most_running: int = 0

    async def complete(self, request):
        is_slice = not request.may_load
        if is_slice:
            self.warmed.append(request)
            if self.warming_error:
                raise self.warming_error
        cached = shared_size(self.held, request.prompt)
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            if is_slice and len(self.warmed) == self.slow_slice:
                await self.released.wait()
        finally:
            self.running -= 1
        text = "" if is_slice else self.script.pop(0)
        text = text(request.prompt) if callable(text) else text
        self.held = request.prompt + text
        if not is_slice:
            self.turns.append((request.prompt, text))
            self.unread.append(len(request.prompt) - cached)
        yield Token(text)
        yield Usage(len(request.prompt) // 4, len(text) // 4, cached // 4 * self.reports_cache)
        yield Finish("stop")

    async def count(self, request):
        return None

    @property
    def prompt(self):
        return self.turns[-1][0]

    @property
    def continued(self):
        """Whether the last prompt begins with the prompt and the reply before it."""
        return self.prompt.startswith("".join(self.turns[-2]))


@dataclass
class _Registry:
    settings: Settings
    target: Target

    async def resolve(self, name):
        return self.target


@cache
def _profile(template, abilities):
    return replace(profile_of(template), abilities=abilities)


def new_store():
    return MemoryStore(1 << 24, 3600)


def pipeline_of(
    model, store, template=FORGETFUL_TEMPLATE, abilities=NO_ABILITIES, store_url="local", **options
):
    settings = Settings(backend="http://127.0.0.1:1", store=store_url, **options)
    profile = _profile(template, abilities)
    target = Target(Server(None, "", model), model, "tiny", profile, settings)
    return Pipeline(_Registry(settings, target), store)


def unchanged(reply):
    return reply


def without_reasoning(reply):
    return replace(reply, reasoning="")


def respelled(reply):
    """Keys sorted, other spacing, numbers as floats, text trimmed and no reasoning."""
    calls = []
    for call in reply.calls:
        value = json.loads(call.arguments, parse_int=float)
        calls.append(replace(call, arguments=json.dumps(value, sort_keys=True, indent=1)))
    return Message("assistant", (reply.text.strip(),), calls=tuple(calls))


def with_own_ids(reply):
    calls = [replace(call, id=f"mine{index}") for index, call in enumerate(reply.calls)]
    return replace(reply, calls=tuple(calls), reasoning="")


@dataclass
class Agent:
    runner: asyncio.Runner
    pipeline: Pipeline
    model: Model
    sends_back: object = unchanged
    messages: list = field(default_factory=list)
    fields: dict = field(default_factory=dict)
    trace: Trace | None = None
    waits: float = 0.01  # how long a slow slice goes on after this agent has come

    def ask(self, text, *outputs):
        self.messages.append(Message("user", (text,)))
        return self.step(*outputs)

    def give_results(self, text, *outputs):
        for call in self.messages[-1].calls:
            self.messages.append(Message("tool", (text,), call_id=call.id))
        return self.step(*outputs)

    def conversation(self, question):
        return Conversation((Message("user", (question,)),), tools=TOOLS)

    def step(self, *outputs):
        return self.runner.run(self.astep(*outputs))

    async def astep(self, *outputs):
        self.model.script += outputs
        conversation = Conversation(tuple(self.messages), **{"tools": TOOLS} | self.fields)
        received, self.trace = Received(), Trace()

        async def emit(events):
            for event in events:
                received.add(event)

        job = await self.pipeline.prepare(conversation, self.trace)
        if self.model.running:
            asyncio.get_running_loop().call_later(self.waits, self.model.released.set)
        await self.pipeline.run(job, self.trace, emit)
        self.messages.append(self.sends_back(received.message()))
        return received.message()

    def another(self, **changes):
        """A second conversation, by default on the same pipeline."""
        return replace(self, **{"messages": [], "fields": {}} | changes)

    def wait(self, condition=None, seconds=30.0):
        """Lets background work run until `condition` holds, or with none for `seconds`."""

        async def until():
            if condition is None:
                await asyncio.sleep(seconds)
                return
            async with asyncio.timeout(seconds):
                while not condition():
                    await asyncio.sleep(0.002)

        self.runner.run(until())
