"""The prompt for a turn, made off the event loop."""

import asyncio

from proxy.conversation import Conversation
from proxy.errors import RequestError
from proxy.prompt.builder import Prompt
from proxy.registry import Target
from proxy.schema.validation import SchemaError, require_usable


async def render(target: Target, conversation: Conversation, *, generate: bool = True) -> Prompt:
    """In a thread, because a long render must not stall other streams."""

    def work() -> Prompt:
        _check_schemas(conversation)
        builder = target.profile.builder_for(conversation)
        return builder.build(conversation, add_generation_prompt=generate)

    return await asyncio.to_thread(work)


def _check_schemas(conversation: Conversation) -> None:
    """A guarantee that cannot be checked is refused before the model is asked."""
    schemas = {f"strict tool {t.name!r}": t.parameters for t in conversation.tools if t.strict}
    if conversation.response_schema is not None:
        schemas["the response format"] = conversation.response_schema
    for owner, schema in schemas.items():
        try:
            require_usable(schema)
        except SchemaError as error:
            raise RequestError(f"the schema of {owner} cannot be enforced: {error}") from error
