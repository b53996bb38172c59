"""Where a template differs from one that can render any conversation as it comes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Literal

from proxy.conversation import MediaKind

# The content of a turn that has only calls: no key, "", None, or a list of one empty text.
BlankContent = Literal["absent", "empty", "null", "listed"]
# Nine letters and digits, or `functions.NAME:N` with N counted in the turn or in the conversation.
IdStyle = Literal["given", "nine", "indexed", "counted"]
ReasoningPlace = Literal["fields", "tool_plan", "blocks"]
# Where text beside a call goes: to the template as it is, into one text with the call, into the
# rendered prompt before the call, or into a turn of its own.
TextBesideCalls = Literal["native", "inline", "spliced", "separate"]

_USUAL_BLANKS: tuple[BlankContent, ...] = ("absent", "empty")
_INDEX = "{index}"


class Quirk(Enum):
    """Something that a template needs or lacks, and what is done about it."""

    CONTENT_AS_PARTS = "strings", "content is passed as a list of parts"
    ARGUMENTS_AS_TEXT = "arguments", "arguments are passed as JSON text"
    OWN_BLANKS = "blanks", "missing content is passed in a form that the template takes"
    OWN_IDS = "ids", "call ids are rewritten in the family's form"
    NO_TOOLS = "tools", "tools are described in the system prompt"
    TOOLS_IN_A_FIELD = "tools_field", "tools are passed in a field of the system message"
    SIMPLE_SCHEMAS = "schemas", "what the template would hide of a schema is put in other words"
    NO_CALLS = "calls", "past calls are written into the assistant's text"
    NO_RESULTS = "results", "tool results become user turns that are marked as results"
    NO_MEDIA_IN_RESULTS = "media_in_results", "a result's media go in a user turn that follows"
    NO_ORPHANS = "orphans", "a result whose call is not just before it becomes a user turn"
    RESULTS_BY_ORDER = (
        "unordered_results",
        "results are put in the order of their calls, with a note in place of a missing one",
    )
    NO_REPEATED_IDS = "repeated_ids", "a call id that an earlier turn had is made unique"
    ONE_CALL_A_TURN = "parallel", "several calls in a turn are split into one turn each"
    NO_TEXT_BESIDE_CALLS = (
        "text_with_calls",
        "text beside a call is written with the call, or gets a turn of its own",
    )
    OWN_REASONING_PLACE = "reasoning", "past reasoning is passed where the template looks for it"
    ALWAYS_REASONING = "empty_reasoning", "a past reply with no reasoning is given an empty one"
    NO_DEVELOPER = "developer", "developer messages become system messages"
    NO_SYSTEM = "system", "the system prompt is folded into the first user turn"
    NO_SYSTEM_IN_A_LOOP = (
        "system_in_a_loop",
        "after a tool result, the system prompt is folded into the first user turn",
    )
    NO_SYSTEM_RUNS = "system_runs", "leading system messages are merged"
    NO_LATE_SYSTEM = "late_system", "a late system message is folded into the adjacent user turn"
    NO_USER_RUNS = "user_runs", "user turns in a row are merged"
    NO_ASSISTANT_RUNS = "assistant_runs", "assistant turns in a row are merged"
    NO_ASSISTANT_FIRST = "assistant_first", "a user turn is put before an opening assistant turn"
    NO_ANSWER_LAST = "answer_last", "a user turn is put after a closing assistant turn"
    NO_CALL_LAST = "call_last", "a user turn is put after a closing call that has no result"
    NO_USER_AFTER_RESULT = (
        "user_after_result",
        "an assistant turn is put between a result and a user",
    )
    NO_NAMES = "names", "a user's name is put before the text"

    def __init__(self, key: str, adaptation: str) -> None:
        self.key = key  # its name in the output of `inspect`
        self.adaptation = adaptation


@dataclass(frozen=True)
class ToolsField:
    """A field of the system message that a template reads in place of `tools`."""

    name: str
    bare: bool  # it holds each tool's `function`, without the wrapper
    as_text: bool  # it holds JSON text, not a list


@dataclass(frozen=True)
class Quirks:
    """One template's quirks. Test for one with `in`."""

    flags: frozenset[Quirk] = frozenset()  # those of which there is no more to say
    blanks: tuple[BlankContent, ...] = _USUAL_BLANKS
    ids: IdStyle = "given"
    beside: TextBesideCalls = "native"
    reasoning: ReasoningPlace = "fields"
    tools_field: ToolsField | None = None
    part_separator: str = "\n"

    @cached_property
    def _present(self) -> frozenset[Quirk]:
        implied = {
            Quirk.OWN_BLANKS: self.blanks != _USUAL_BLANKS,
            Quirk.OWN_IDS: self.ids != "given",
            Quirk.NO_TEXT_BESIDE_CALLS: self.beside != "native",
            Quirk.OWN_REASONING_PLACE: self.reasoning != "fields",
            Quirk.TOOLS_IN_A_FIELD: self.tools_field is not None,
        }
        return self.flags | {quirk for quirk, present in implied.items() if present}

    def __contains__(self, quirk: Quirk) -> bool:
        return quirk in self._present

    def describe(self) -> dict[str, str]:
        """The adaptations that this template needs."""
        return {quirk.key: quirk.adaptation for quirk in Quirk if quirk in self}

    def adding(self, *quirks: Quirk) -> "Quirks":
        return replace(self, flags=self.flags.union(quirks))

    def folded(self) -> "Quirks":
        """With no system message anywhere."""
        folded = self.adding(Quirk.NO_SYSTEM, Quirk.NO_SYSTEM_RUNS, Quirk.NO_LATE_SYSTEM)
        if self.tools_field:
            return replace(folded.adding(Quirk.NO_TOOLS), tools_field=None)
        return folded

    def plainest(self) -> "Quirks":
        """Nothing but user and assistant text, in turns: what every chat template can render."""
        return self.folded().adding(
            Quirk.NO_TOOLS,
            Quirk.NO_CALLS,
            Quirk.NO_RESULTS,
            Quirk.NO_DEVELOPER,
            Quirk.NO_USER_RUNS,
            Quirk.NO_ASSISTANT_RUNS,
            Quirk.NO_ASSISTANT_FIRST,
            Quirk.NO_ANSWER_LAST,
            Quirk.NO_NAMES,
        )


class QuirksMet:
    """Keeps track of the quirks that one conversation meets."""

    def __init__(self, quirks: Quirks) -> None:
        self.quirks = quirks
        self.met: set[Quirk] = set()

    def meets(self, quirk: Quirk) -> bool:
        """Whether the template has `quirk`. Ask only where the conversation would run into it."""
        if quirk not in self.quirks:
            return False
        self.met.add(quirk)
        return True

    def adaptations(self) -> list[str]:
        return sorted(quirk.adaptation for quirk in self.met)


@dataclass(frozen=True)
class MediaSupport:
    """What one server and one template can show a model together. By default, nothing."""

    kinds: frozenset[MediaKind] = frozenset()
    marker: str = ""  # the server's own; empty where it wants the template's placeholder
    # The markers that the template writes for a part of each kind.
    placeholders: Mapping[MediaKind, tuple[str, ...]] = field(default_factory=dict)
    in_results: frozenset[MediaKind] = frozenset()  # the kinds that it writes in a tool result too

    def marker_for(self, index: int) -> str:
        return self.marker.replace(_INDEX, str(index))

    def spellings(self) -> list[str]:
        """What would make a place for media if it stood in a client's text."""
        own = [marker for markers in self.placeholders.values() for marker in markers]
        return [self.marker.partition(_INDEX)[0], *own]
