"""What can be noted about a turn. A new kind is one line here, and `trace.note` where it happens.

A kind is logged and counted. Its text may quote the conversation, so only the inspector has that.
"""

from dataclasses import dataclass
from typing import Literal, get_args

# What callwright did unasked. Each is named in the log line and counted in the metrics.
Intervention = Literal[
    "repaired",  # a call had one reading, which is not letter for letter what the model wrote
    "asked_again",  # for a call or an answer that was faulty; once for each try
    "faulty_answer_cut",  # at its first fault, to be asked for again under the constraint
    "arguments_steered",  # by a grammar, for a model that has written them as a string
    "made_up_turn_cut",  # the model went on with a turn or a tool's result of its own
    "empty_reply_continued",
    "open_reasoning_closed",  # the reply ended in its reasoning, or right after it
    "reasoning_loop_closed",
    "long_reasoning_closed",  # it had used its budget, or all of the limit but the reserve
    "own_limit_continued",  # callwright's own cap on tokens would have cut a call
    "asked_for_answer",  # nothing that the model wrote could go out
    "call_forced",
    "led",
    "loop_cut",
    "told_of_repeat",
    "replayed",
    "warmed",
    "checkpointed",
    "cache_saved",
    "cache_restored",
    "truncated",
    "media_left_out",
]
Observation = Literal[
    "request",  # a part of the request that was read as something else, or left out
    "prompt",  # the history was adapted to the template or the server
    "waited",  # for something other than the turn's own completions
    "faulty",  # what is wrong with a call or an answer
    "rejected",  # why an attempt at mending was not taken
    "mended",
    "unmended",  # it went out faulty
    "unknown_tool",
    "as_text",  # a call that nobody could read went out as text
    "example",  # a call that was only shown, as in a code span, stayed text
    "call_in_reasoning",  # and it stayed there
    "call_cut",  # by the token limit, so it was left out
    "call_ruled_out",  # by `tool_choice`
    "dropped",  # anything else that the model wrote and the client did not get
    "led_to_no_tool",
    "stopped",  # a completion was ended at a limit or a stop string
    "failed",  # the turn ended in an error
]
NoteKind = Intervention | Observation

INTERVENTIONS: frozenset[str] = frozenset(get_args(Intervention))


@dataclass(frozen=True)
class Annotation:
    """A note, and the place in its turn that it is about."""

    kind: NoteKind
    text: str  # a clause with no capital and no full stop, so that it can stand in a sentence
    step: int | None = None  # the index of the completion
    choice: int = 0
    call: int = 0  # how many calls of that choice had ended: the index of the one that goes out
    seconds: float | None = None  # how long the client waited for it
