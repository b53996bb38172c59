"""`callwright doctor`: checks a backend and its model, and says how to fix what fails."""

import asyncio
import json as json_module
import logging
from collections.abc import Callable
from dataclasses import asdict

from proxy.commands.checks import Checks, Finding, Status
from proxy.commands.local import find_target
from proxy.commands.terminal import show
from proxy.errors import CallwrightError, ConfigError, NotFoundError
from proxy.models.registry import Registry, Target
from proxy.observe.metrics import configure_logging
from proxy.pipeline import Pipeline
from proxy.settings import Settings

Tell = Callable[[str, Finding], None]

_SECONDS = 50  # for all the checks that generate
_SLOW = "Run the doctor again once the model is loaded, or give the server more threads or a GPU."


async def examine(settings: Settings, tell: Tell) -> None:
    registry = Registry(settings)
    try:
        if target := await _reach(registry, tell):
            await _run_checks(Checks(target, Pipeline(registry)), tell)
    finally:
        await registry.close()


async def _reach(registry: Registry, tell: Tell) -> Target | None:
    try:
        target = await find_target(registry)
    except (ConfigError, NotFoundError) as error:
        at_fault = "model"
        if registry.link:
            tell("reachable", Finding(Status.OK, registry.link.url))
            if isinstance(error, ConfigError):
                at_fault = "template"
        tell(at_fault, Finding(Status.FAIL, "it cannot be used", error.message))
        return None
    except CallwrightError as error:
        fix = "Start the server, or correct --backend."
        tell("reachable", Finding(Status.FAIL, error.message, fix))
        return None
    inputs = ", ".join(["text", *sorted(target.profile.builder.sight.kinds)])
    detail = f"{target.backend.kind}, model {target.model}, which takes {inputs}"
    tell("reachable", Finding(Status.OK, detail))
    return target


async def _run_checks(checks: Checks, tell: Tell) -> None:
    deadline = asyncio.get_running_loop().time() + _SECONDS
    for name, check in checks.by_name().items():
        try:
            async with asyncio.timeout_at(deadline):
                finding = await check()
        except TimeoutError:
            finding = Finding(Status.FAIL, f"no result within {_SECONDS} s in all", _SLOW)
        except CallwrightError as error:
            finding = Finding(Status.FAIL, error.message, "See the server's own log.")
        tell(name, finding)


def run(settings: Settings, *, json: bool) -> int:
    configure_logging(as_json=False, level=logging.ERROR)
    findings: dict[str, Finding] = {}

    def tell(name: str, finding: Finding) -> None:
        findings[name] = finding
        if not json:
            show(f"{finding.status:5} {name:18} {finding.detail}")
            if finding.fix:
                show(f"{'':25}fix: {finding.fix}")

    asyncio.run(examine(settings, tell))
    passed = all(finding.status is not Status.FAIL for finding in findings.values())
    if json:
        checks = [{"name": name, **asdict(finding)} for name, finding in findings.items()]
        show(json_module.dumps({"ok": passed, "checks": checks}, indent=2))
    return 0 if passed else 1
