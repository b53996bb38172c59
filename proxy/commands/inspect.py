"""`callwright inspect`: what callwright makes of a template, a file's or a running server's."""

import asyncio
import json as json_module
import textwrap
from typing import Any

from parsers import Invocation, write_calls
from proxy.cache.dry_run import DryRun, dry_run
from proxy.commands.discovery import resolve_backend
from proxy.commands.in_process import find_target
from proxy.commands.terminal import show
from proxy.errors import ConfigError
from proxy.models.format_file import dump_format
from proxy.models.info import ModelInfo
from proxy.models.profile import Profile, build_profile
from proxy.models.registry import Registry
from proxy.settings import ModelSettings, Settings


def report(profile: Profile, settings: ModelSettings) -> dict[str, Any]:
    fmt, analysis = profile.format, profile.builder.analysis
    sample = Invocation("get_weather", {"city": "Oslo", "days": 2})
    played = dry_run(profile, settings)
    return {
        "format": fmt.name,
        "found_by": analysis.detection.method,
        "reason": analysis.detection.reason,
        "template": profile.info.source,
        "architecture": profile.info.architecture,
        "bos_token": profile.info.bos,
        "eos_token": profile.info.eos,
        "sample_call": write_calls(fmt, [sample]),
        "reasoning": fmt.reasoning and [fmt.reasoning.open, fmt.reasoning.close],
        "stops": list(fmt.stops),
        "sampling": dict(profile.sampling),
        "quirks": profile.builder.quirks.describe(),
        "extends_previous_prompt": played.extends,
        "cache": _cache_notes(played, settings),
        "warnings": list(profile.warnings),
        "definition": dump_format(fmt),
    }


def _cache_notes(played: DryRun, settings: ModelSettings) -> list[str]:
    notes = []
    if not settings.replay:
        notes.append(
            "Replay is off, so a yes holds only if the model spells its reply as the template "
            "does, and the client sends it back unchanged."
        )
    elif not played.replays:
        notes.append("Replies cannot be replayed in this template, so it renders them anew.")
    elif not played.replays_several_calls:
        notes.append("A reply with several calls is rendered anew, one call to a turn.")
    if played.drops_reasoning:
        notes.append(
            "If the model has reasoned, a user turn drops that reasoning and the last task is read "
            "again. --warm-cache does that ahead of time, and --keep-reasoning avoids it."
        )
    return notes


def _report_of(settings: Settings) -> dict[str, Any]:
    if settings.backend or settings.models:
        return asyncio.run(_report_of_server(resolve_backend(settings, needs_model=True)))
    if not settings.template:
        raise ConfigError("name a template's source, or a running server with --backend")
    return report(build_profile(ModelInfo(), settings, settings.render_timeout), settings)


async def _report_of_server(settings: Settings) -> dict[str, Any]:
    registry = Registry(settings)
    try:
        target = await find_target(registry)
    finally:
        await registry.close()
    return report(target.profile, target.settings)


def run(settings: Settings, *, json: bool, print_format: bool) -> int:
    found = _report_of(settings)
    if json or print_format:
        value = found["definition"] if print_format else found
        show(json_module.dumps(value, indent=2, ensure_ascii=False))
        return 0
    for title, lines in _sections(found).items():
        if lines:
            show(title, style="bold")
            show(textwrap.indent("\n".join(lines), "  "))
    return 0


def _sections(found: dict[str, Any]) -> dict[str, list[str]]:
    quirks = [f"{quirk}: {adaptation}" for quirk, adaptation in found["quirks"].items()]
    return {
        "Template": [found["template"]],
        "Format": [f"{found['format']} ({found['found_by']}: {found['reason']})"],
        "Sample call": [found["sample_call"]],
        "Reasoning": [" ... ".join(map(repr, found["reasoning"] or ())) or "none in the template"],
        "Stop strings": [", ".join(map(repr, found["stops"])) or "none"],
        "Quirks and their adaptations": quirks or ["none"],
        "Each prompt extends the previous prompt and reply": [
            *(
                f"{step}: {'yes' if extends else 'no, the template rewrites earlier turns'}"
                for step, extends in found["extends_previous_prompt"].items()
            ),
            *found["cache"],
        ],
        "Warnings": found["warnings"],
    }
