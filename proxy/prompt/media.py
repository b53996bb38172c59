"""How pictures and sounds get their places in a prompt."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from proxy.conversation import MediaKind

_INDEX = "{index}"


@dataclass(frozen=True)
class Sight:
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
