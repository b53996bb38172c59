"""A model's chat template, with the variables that templates expect."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from proxy.errors import ConfigError, RenderError, RenderLimitError
from proxy.models.info import ModelInfo
from proxy.prompt.sandbox import SandboxedTemplate

RESERVED = ("messages", "tools", "add_generation_prompt")

# Blank lines that an editor left after the last tag. Jinja would print them.
_BLANK_END = re.compile(r"(?<=[%#}]\})\s+\Z")


class ChatTemplate:
    def __init__(self, source: str, info: ModelInfo, timeout: float) -> None:
        try:
            self._template = SandboxedTemplate(_BLANK_END.sub("", source), timeout)
        except RenderError as error:
            raise ConfigError(
                f"the template from {info.source} is not valid Jinja: {error}"
            ) from error
        self._tokens = {**info.special_tokens, "bos_token": info.bos, "eos_token": info.eos}

    def uses(self, variable: str) -> bool:
        return variable in self._template.variables

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]] = (),
        *,
        add_generation_prompt: bool = True,
        variables: Mapping[str, Any] | None = None,
    ) -> str:
        """The template may change `messages` and `tools`, so callers pass copies."""
        context: dict[str, Any] = {"documents": None, **self._tokens}
        if self.uses("functions") and self.uses("datetime"):  # Firefunction's names
            context["functions"] = json.dumps([tool["function"] for tool in tools], indent=4)
        if self.uses("datetime"):  # no clock time, which would spoil the prefix cache
            context["datetime"] = date.today().strftime("%b %d %Y")
        context |= variables or {}
        context |= {
            "messages": list(messages),
            "tools": list(tools) or None,
            "add_generation_prompt": add_generation_prompt,
        }
        try:
            return self._template.render(context)
        except RenderLimitError:
            raise
        except RenderError:
            if tools or not self.uses("tools"):
                raise
            # A template written only for tool use loops over them without looking.
            return self._template.render(context | {"tools": []})
