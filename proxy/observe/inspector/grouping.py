"""Which earlier turn a request continues. No dialect says so, but a request's history shows it.

Each turn has marks: hashes of its reply and of its messages. A later request has claims: the marks
that it would find on a turn at each point of its history. The latest claim that is met wins, so a
changed system prompt or a shortened history keeps a conversation together, and a request on the
side, such as for a title, stays out of it.
"""

from collections.abc import Iterator, Sequence

from proxy.conversation import Message


def marks(messages: Sequence[Message], replies: Sequence[Message]) -> set[int]:
    found = {mark for reply in replies for mark in _reply_marks(messages[-1:], reply)}
    *_, whole = _histories(messages)
    return found.union(whole)


def claims(messages: Sequence[Message]) -> dict[int, int]:
    """Each with its rank, of which the highest is the best."""
    found: list[int] = []
    for at, (message, before) in enumerate(zip(messages, _histories(messages), strict=False)):
        exact, without_instructions = before
        if message.role == "assistant":
            found += [without_instructions, exact, *_reply_marks(messages[at - 1 : at], message)]
        elif message.role == "user":  # the turn before it may have failed
            found.append(exact)
    return {claim: rank for rank, claim in enumerate(found)}


def _histories(messages: Sequence[Message]) -> Iterator[tuple[int, int]]:
    """For no messages, and then after each: a hash of them all, and one without instructions."""
    exact, without_instructions = 1, 2
    yield exact, without_instructions
    for message in messages:
        meaning = _meaning(message)
        exact = hash((exact, meaning))
        if not message.is_instruction:
            without_instructions = hash((without_instructions, meaning))
        yield exact, without_instructions


def _reply_marks(prompting: Sequence[Message], reply: Message) -> list[int]:
    """The surest comes last. Some clients send no ids back."""
    by_words = hash((*map(_meaning, prompting), _meaning(reply)))
    return [by_words, *(hash(call.id) for call in reply.calls[:1])]


def _meaning(message: Message) -> int:
    """Only what clients send back unchanged. They respell arguments, and drop reasoning."""
    return hash((message.role, message.text.strip(), *(call.name for call in message.calls)))
