"""What a template cannot do. The defaults describe a template that can do everything."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

Blank = Literal["absent", "empty", "null"]


def _quirk(default: Any, adaptation: str) -> Any:
    return field(default=default, metadata={"adaptation": adaptation})


@dataclass(frozen=True)
class Quirks:
    strings: bool = _quirk(True, "content is passed as a list of parts")
    arguments: Literal["object", "string"] = _quirk("object", "arguments are passed as JSON text")
    blanks: tuple[Blank, ...] = _quirk(
        ("absent", "empty"), "missing content is passed in a form that the template takes"
    )
    ids: Literal["given", "nine", "indexed", "counted"] = _quirk(
        "given", "call ids are rewritten in the family's form"
    )
    tools: bool = _quirk(True, "tools are described in the system prompt")
    schemas: bool = _quirk(True, "schemas that the template would break on or hide are simplified")
    calls: bool = _quirk(True, "past calls are written into the assistant's text")
    results: bool = _quirk(True, "tool results become user turns")
    orphans: bool = _quirk(True, "a result whose call is not just before it becomes a user turn")
    unordered_results: bool = _quirk(True, "results are put in the order of their calls")
    parallel: bool = _quirk(True, "several calls in a turn are split into one turn each")
    text_with_calls: Literal["native", "inline", "separate"] = _quirk(
        "native", "text beside a call is written with the call, or gets a turn of its own"
    )
    reasoning: Literal["fields", "tool_plan", "blocks"] = _quirk(
        "fields", "past reasoning is passed where the template looks for it"
    )
    developer: bool = _quirk(True, "developer messages become system messages")
    system: bool = _quirk(True, "the system prompt is folded into the first user turn")
    system_runs: bool = _quirk(True, "leading system messages are merged")
    late_system: bool = _quirk(True, "a late system message is folded into the adjacent user turn")
    user_runs: bool = _quirk(True, "user turns in a row are merged")
    assistant_runs: bool = _quirk(True, "assistant turns in a row are merged")
    assistant_first: bool = _quirk(True, "a user turn is put before an opening assistant turn")
    user_after_result: bool = _quirk(True, "an assistant turn is put between a result and a user")
    names: bool = _quirk(True, "a user's name is put before the text")
    part_separator: str = "\n"

    def describe(self) -> dict[str, str]:
        """The adaptations that this template needs, by quirk."""
        return {
            item.name: item.metadata["adaptation"]
            for item in fields(self)
            if item.metadata and getattr(self, item.name) != item.default
        }

    def folded(self) -> "Quirks":
        return replace(self, system=False, system_runs=False, late_system=False)

    def plainest(self) -> "Quirks":
        """Nothing but user and assistant text, in turns: what every chat template can render."""
        return replace(
            self.folded(),
            tools=False,
            calls=False,
            results=False,
            developer=False,
            user_runs=False,
            assistant_runs=False,
            assistant_first=False,
            names=False,
        )
