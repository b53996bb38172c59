"""Decides whether a model's raw text may stand in a prompt again.

Raw text does not pass the control-token guard, since its markers have to work. So it may hold no
marker but those that its own reasoning, answer and calls need.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from parsers import Call, Channels, Invocation, Reasoning, Span, Text, parse, write_calls
from parsers.markup import MARKER, literal_text
from parsers.phases import lead, reasoning_pairs
from parsers.values import from_json
from proxy.cache.reply_store import RawReply
from proxy.cache.splicing import ENDING_SIZE, turn_ends
from proxy.conversation import Message
from proxy.models.info import ModelInfo
from proxy.models.profile import Profile
from proxy.prompt.builder import PromptBuilder
from proxy.prompt.guard import BREAK


@dataclass(frozen=True)
class _Markup:
    """The markers that a reply in one format may hold."""

    once: Counter[str]  # around its reasoning and its answer
    of_calls: frozenset[str]  # in any of the format's variants
    text: str  # all of them
    has_ids: bool


_SOME_ID = "qzid00001"
_NUMBERED = re.compile(r"([^{}]*)\{index\}([^{}]*)")  # the text on both sides of a call's number
_MARKUP: WeakKeyDictionary[PromptBuilder, _Markup] = WeakKeyDictionary()


def own_raw_reply(
    profile: Profile, prompt: str, prefill: str, reply: Message, raw: str | None
) -> RawReply | None:
    """`reply` begins with the prefill, and `raw` is what the model wrote after it."""
    if raw is None or not prompt.endswith(prefill):
        return None
    if _drops_any_of(profile.info, _markup(profile).text):
        return None
    ending = prompt[-ENDING_SIZE - len(prefill) :].removesuffix(prefill)
    raw = prefill + raw
    for end in turn_ends(profile):
        if raw.rstrip().endswith(end):
            raw = raw.rstrip().removesuffix(end)
    raw_reply = RawReply(ending, raw)
    if any(spelling in raw for spelling in profile.abilities.reserved):
        return None
    if _has_stray_markers(profile, reply, raw) or _has_live_markers(profile, reply, raw_reply):
        return None
    return raw_reply


def rewritten_raw_reply(profile: Profile, ending: str, reply: Message) -> RawReply | None:
    """How the model would have written `reply`, for reasoning that only the client has kept."""
    invocations = _invocations(reply)
    if invocations is None or _spells_markers(profile, reply):
        return None
    fmt = profile.builder.format
    raw = ""
    if reply.reasoning:
        thought = reasoning_pairs(fmt)[0]
        raw = thought.open + reply.reasoning + thought.close
    if reply.text:
        content = fmt.content or Span()
        raw += content.open + reply.text + content.close
    if invocations:
        if reply.text and fmt.channels:
            raw += fmt.channels.ends[0]
        raw += write_calls(fmt, invocations)
    opened = lead(fmt, ending)
    if raw.startswith(opened.rstrip()):
        return RawReply(ending, raw.removeprefix(opened.rstrip()))
    return RawReply(ending.removesuffix(opened), raw)


def call_labels(profile: Profile, reply: Message, raw: RawReply) -> tuple[str, ...]:
    """The number or the id that each call has in the model's text, in formats that have one."""
    fmt = profile.format
    if not reply.calls:
        return ()
    if numbered := _NUMBERED.search(fmt.call.open):
        before, after = (re.escape(text.strip()) for text in numbered.groups())
        return tuple(re.findall(rf"{before}\s*(\d+)\s*{after}", raw.text))
    if not _markup(profile).has_ids:
        return ()
    events = parse(fmt, raw.text, _tools_of(reply), raw.ending)
    return tuple(event.id for event in events if isinstance(event, Call) and event.id)


def _tools_of(reply: Message) -> dict[str, dict[str, str]]:
    return {call.name: {"type": "object"} for call in reply.calls}


def _markup(profile: Profile) -> _Markup:
    builder = profile.builder
    if builder not in _MARKUP:
        fmt, find = builder.format, builder.markers.findall
        pairs = {pair.open.strip() + pair.close.strip() for pair in reasoning_pairs(fmt)}
        reasoning, literal = "\n".join(pairs), literal_text(fmt, stops=False)
        content = fmt.content or Span()
        _MARKUP[builder] = _Markup(
            once=Counter(find("\n".join([reasoning, content.open, content.close, *fmt.noise]))),
            of_calls=frozenset(find(literal)).difference(find(reasoning)),
            text=literal + reasoning,
            has_ids=_SOME_ID in write_calls(fmt, [Invocation("f", {}, _SOME_ID)]),
        )
    return _MARKUP[builder]


def _drops_any_of(info: ModelInfo, markup: str) -> bool:
    """Whether the server leaves markers out of a reply, although the model wrote them."""
    if not info.drops_control_tokens:
        return False
    if not info.vocabulary_size:  # there is no telling which tokens those are
        return True
    return any(token in markup for token in info.control_tokens)


def _invocations(reply: Message) -> list[Invocation] | None:
    try:
        calls = [Invocation(call.name, from_json(call.arguments), call.id) for call in reply.calls]
    except (ValueError, RecursionError):
        return None
    return calls if all(isinstance(call.arguments, dict) for call in calls) else None


def _has_stray_markers(profile: Profile, reply: Message, raw: str) -> bool:
    """The parser drops a stray marker, so the client's history would never have brought it back."""
    if channels := profile.builder.format.channels:
        if _has_another_author(channels, raw):
            return True
        raw = _without_header_notes(channels, raw)
    found = _unbroken(profile, raw)
    # Calls may have each of their markers once, which spares most replies being written out again.
    is_plain = len(found) == len(_markup(profile).of_calls.intersection(found))
    if not found or (is_plain and _invocations(reply)):
        return False
    return bool(Counter(found) - _needed_markers(profile, reply))


def _needed_markers(profile: Profile, reply: Message) -> Counter[str]:
    fmt, markup = profile.builder.format, _markup(profile)
    needed = markup.once.copy()
    if fmt.channels:
        needed.update(fmt.channels.ends * (len(reply.calls) + 1))
    if invocations := _invocations(reply):
        written = _unbroken(profile, write_calls(fmt, [_blanked(call) for call in invocations]))
        needed.update(written)
        needed.update(dict.fromkeys(markup.of_calls.difference(written), len(invocations)))
    return needed


def _has_another_author(channels: Channels, raw: str) -> bool:
    return raw.count(channels.start) > raw.count(channels.start + channels.author)


def _without_header_notes(channels: Channels, raw: str) -> str:
    """A header may end in a note on its body, such as `<|constrain|>json`."""
    channel, body = map(re.escape, (channels.channel, channels.body))
    return re.sub(rf"(?!{channel})(?:{MARKER.pattern}) ?\w+ ?(?={body})", "", raw)


def _blanked(call: Invocation) -> Invocation:
    """The call with its shape and none of its text."""

    def blank(value: object) -> object:
        if isinstance(value, dict):
            return {f"k{index}": blank(item) for index, item in enumerate(value.values())}
        if isinstance(value, list):
            return [blank(item) for item in value]
        return "v" if isinstance(value, str) else value

    arguments = {f"k{index}": blank(item) for index, item in enumerate(call.arguments.values())}
    return replace(call, arguments=arguments)


def _spells_markers(profile: Profile, reply: Message) -> bool:
    texts = [reply.text, reply.reasoning]
    for call in reply.calls:
        texts += [call.name, call.arguments, _unescaped(call.arguments)]
    said = "\n".join(texts)
    if any(spelling in said for spelling in profile.abilities.reserved):
        return True
    return profile.builder.markers.search(said) is not None


def _unescaped(arguments: str) -> str:
    if "\\u" not in arguments:
        return ""
    return json.dumps(json.loads(arguments), ensure_ascii=False)


def _has_live_markers(profile: Profile, reply: Message, raw_reply: RawReply) -> bool:
    """Whether a marker that the client got as text stands unbroken in the raw text."""
    if not _spells_markers(profile, reply):
        return False
    texts = []
    for event in parse(profile.format, raw_reply.text, _tools_of(reply), raw_reply.ending):
        if isinstance(event, Text | Reasoning):
            texts.append(event.text)
        elif isinstance(event, Call):
            texts += [event.name, event.arguments]
    return bool(_unbroken(profile, "".join(texts)))


def _unbroken(profile: Profile, text: str) -> list[str]:
    """The guard's pattern also finds its own breaks, which do no harm."""
    return [marker for marker in profile.builder.markers.findall(text) if marker != BREAK]
