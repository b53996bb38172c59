"""Plays a short task against a template, to see where the server's cache would hold."""

from dataclasses import dataclass, replace

from parsers.detect import sentinels
from parsers.phases import may_reason
from proxy.cache.keys import outline
from proxy.cache.raw_reply import own_raw_reply, rewritten_raw_reply
from proxy.cache.replay import ReplayPlanner
from proxy.cache.reply_store import StoredReply
from proxy.cache.splicing import ENDING_SIZE, SpliceError, probe_kept_reasoning, probe_splice_points
from proxy.conversation import Conversation
from proxy.models.profile import Profile
from proxy.prompt.probe import AGAIN, ANSWER, ASK, SYSTEM, TOOLS, call, result
from proxy.settings import ModelSettings

# Each reply of the model's, and the message that follows it.
_STEPS = {
    "after a tool result": (call("red"), result("red")),
    "after a second result": (call("blue"), result("blue")),
    "after a user turn": (ANSWER, AGAIN),
}


@dataclass(frozen=True)
class DryRun:
    extends: dict[str, bool]  # whether each step's prompt begins with the last prompt and reply
    replays: bool
    replays_several_calls: bool
    drops_reasoning: bool  # at a user turn, if the model is allowed to reason


def dry_run(profile: Profile, settings: ModelSettings) -> DryRun:
    on_server = profile.server_variables(has_effort=bool(settings.reasoning_effort))
    conversation = Conversation(
        (SYSTEM, ASK),
        tools=TOOLS[:1],
        reasoning_effort=settings.reasoning_effort,
        template_kwargs=on_server | settings.chat_template_kwargs,
    )
    builder = profile.builder
    splice_points, kept = (
        probe_splice_points(profile, builder),
        probe_kept_reasoning(builder, conversation),
    )
    planner = ReplayPlanner(profile, splice_points, kept, settings.keep_reasoning)
    can_reason = may_reason(profile.format, splice_points.endings["user"])
    if_reasoning = probe_kept_reasoning(builder, replace(conversation, reasoning_effort="high"))
    keeps = settings.keep_reasoning or (if_reasoning.calls and if_reasoning.answers)
    return DryRun(
        extends=_play(planner, conversation, replay=settings.replay),
        replays=all(splice_points.fits(reply) for reply, _ in _STEPS.values()),
        replays_several_calls=splice_points.parallel,
        drops_reasoning=can_reason and not keeps,
    )


def _play(planner: ReplayPlanner, conversation: Conversation, *, replay: bool) -> dict[str, bool]:
    profile = planner.profile
    prompt = profile.builder.build(conversation).text
    reasons = may_reason(profile.format, prompt)
    entries: list[StoredReply | None] = []
    extends = {}
    for step, (plain, following) in _STEPS.items():
        reply = replace(plain, reasoning=sentinels.THOUGHT) if reasons else plain
        conversation = replace(conversation, messages=(*conversation.messages, reply))
        raw = _as_written(profile, conversation, prompt, like_template=not replay)
        raw_reply = own_raw_reply(profile, prompt, "", reply, raw)
        entries.append(StoredReply(reply, raw_reply) if replay else None)
        conversation = replace(conversation, messages=(*conversation.messages, following))
        held, prompt = prompt + raw, _prompt(planner, conversation, entries)
        extends[step] = prompt.startswith(held)
    return extends


def _as_written(
    profile: Profile, conversation: Conversation, prompt: str, *, like_template: bool
) -> str:
    """What the model would write after `prompt` to make the conversation's last message."""
    reply = conversation.messages[-1]
    if like_template:
        text = profile.builder.build(conversation, add_generation_prompt=False).text
        if text.startswith(prompt) and reply.reasoning in text[len(prompt) :]:
            *_, last_word = sentinels.WORD.finditer(text)
            return text[len(prompt) : last_word.start()]
    ending = prompt[-ENDING_SIZE:]
    raw_reply = rewritten_raw_reply(profile, ending, reply)
    assert raw_reply is not None
    return (raw_reply.ending + raw_reply.text).removeprefix(ending)


def _prompt(
    planner: ReplayPlanner, conversation: Conversation, entries: list[StoredReply | None]
) -> str:
    builder = planner.profile.builder
    plan = planner.plan(conversation, outline(conversation, "").replies, entries)
    # A real model numbers its calls as its template does, and this one's numbers are made up.
    patches = [replace(patch, labels=()) for patch in plan.patches]
    try:
        return planner.splice_points.splice(builder.build(plan.conversation).text, patches)
    except SpliceError:
        return builder.build(conversation).text
