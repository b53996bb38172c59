"""What a client dialect is: a reader of requests, and a writer of replies and errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from starlette.routing import Route

from proxy.conversation import Conversation
from proxy.dialects.fields import Json as Json
from proxy.dialects.writer import Writer as Writer
from proxy.errors import CallwrightError

Reading = tuple[Conversation, Callable[[Conversation], Writer]]


class Dialect(ABC):
    query_fields: tuple[str, ...] = ()  # may stand in the URL, where the body leaves them out

    async def reader(self, body: Json) -> Callable[[Json], Reading]:
        """Fetch whatever `body` refers to. What is returned reads it, and may run in a thread."""
        return self.read

    @abstractmethod
    def read(self, body: Json) -> Reading: ...

    @abstractmethod
    def error(self, error: CallwrightError) -> Json: ...

    def routes(self) -> list[Route]:
        """Its routes besides the one that runs a turn."""
        return []
