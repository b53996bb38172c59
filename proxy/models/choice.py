"""Chooses a model's template: the user's, the server's, or that of a built-in family."""

from dataclasses import replace

from proxy.errors import ConfigError
from proxy.models.builtin import FAMILIES
from proxy.models.caveats import Caveat, Concern
from proxy.models.families import guess_family
from proxy.models.info import ModelInfo
from proxy.models.sources import HOW_TO_GIVE, load_source
from proxy.settings import ModelSettings


def choose_template(served: ModelInfo, settings: ModelSettings) -> tuple[ModelInfo, list[Caveat]]:
    """`served` is what the backend tells; the user's settings win over it."""
    info, caveats = served, []
    if settings.template:
        # What the server runs, and what it does with a prompt, is not the template's to say.
        facts = ModelInfo(
            bos=served.bos,
            adds_bos=served.adds_bos,
            context=served.context,
            parameters=served.parameters,
        )
        info = facts.over(load_source(settings.template)).over(replace(served, templates={}))
    elif not served.templates and served.location:
        try:
            info = served.over(load_source(served.location))
        except ConfigError as error:
            text = f"the server names {served.location} as its model, but {error}"
            caveats.append(Caveat(Concern.UNREADABLE_LOCATION, text))
    if not info.templates:
        name = guess_family(info)
        if name is None or not settings.guess_template:
            raise _no_template(info, settings, caveats)
        caveats.append(_guessed(name, info))
        info = info.over(FAMILIES[name].info(name))
    chosen = ModelInfo(
        bos=settings.bos_token or "", eos=settings.eos_token or "", context=settings.context_size
    )
    return chosen.over(info), caveats


def _guessed(name: str, info: ModelInfo) -> Caveat:
    advice = "add --template with its hub id or its GGUF file"
    if info.hub_id:
        advice = f"add: --template {info.hub_id}"
    text = (
        f"the model brings no template, so the built-in {name} is a guess from its architecture "
        f"and vocabulary. For its own, {advice}"
    )
    return Caveat(Concern.GUESSED_TEMPLATE, text)


def _no_template(info: ModelInfo, settings: ModelSettings, caveats: list[Caveat]) -> ConfigError:
    where = f"{settings.template} holds" if settings.template else "the server reports"
    sentences = [f"{where} no chat template.", *(caveat.text for caveat in caveats), HOW_TO_GIVE]
    if info.hub_id:
        sentences.append(f"For this model, add: --template {info.hub_id}")
    return ConfigError(" ".join(sentences))
