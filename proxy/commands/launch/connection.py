"""What an agent has to be told, and the form in which it is told."""

from dataclasses import dataclass

KEY_VARIABLE = "CALLWRIGHT_AGENT_KEY"  # so that the key is in no file and on no command line

_MOST_OUTPUT = 32_000  # no agent asks for more by itself


@dataclass(frozen=True)
class Connection:
    url: str  # without /v1
    key: str
    model: str
    context: int | None
    sees: bool

    @property
    def output(self) -> int:
        """The longest reply. Agents keep this much free, so it has to shrink with the context."""
        if self.context is None:
            return _MOST_OUTPUT
        return min(self.context // 4, _MOST_OUTPUT)


@dataclass(frozen=True)
class Setup:
    variables: dict[str, str]
    flags: tuple[str, ...] = ()
    unset: tuple[str, ...] = ()  # variables that would lead the agent elsewhere
