"""Everything that callwright has worked out about one model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

from parsers import Format
from parsers.detect import fit, without
from parsers.pattern import HOLE, MARKER
from parsers.phases import reasoning_pairs
from parsers.presets import GENERIC
from parsers.tolerance import literal_text
from proxy.conversation import Conversation
from proxy.errors import ConfigError
from proxy.models.abilities import Abilities
from proxy.models.families import FAMILIES, guess_family
from proxy.models.format_file import load_format
from proxy.models.info import ModelInfo
from proxy.models.sources import HOW_TO_GIVE, load_source
from proxy.prompt.builder import PromptBuilder
from proxy.prompt.template import ChatTemplate
from proxy.settings import ModelSettings

# Where a vocabulary has one of these, and the format no use for it, it ends the turn.
_END_TOKENS = (
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<end_of_turn>",
    "<|endoftext|>",
    "<|end_of_text|>",
)
_MAX_NOISE = 64
_NO_SERVER = Abilities()


class Concern(Enum):
    """What a caveat is about."""

    UNREADABLE_LOCATION = auto()
    GUESSED_TEMPLATE = auto()
    GENERIC_FORMAT = auto()
    DROPPED_TOKENS = auto()
    UNKNOWN_EOS = auto()


@dataclass(frozen=True)
class Caveat:
    concern: Concern
    text: str


@dataclass(frozen=True)
class Profile:
    info: ModelInfo
    builder: PromptBuilder  # for conversations with tools
    chat_builder: PromptBuilder  # the same, unless the model has a template just for tools
    format: Format  # as this server delivers it
    sampling: Mapping[str, Any]
    caveats: tuple[Caveat, ...]
    abilities: Abilities
    generic: bool  # the model has no tool format of its own here, and gets our tool prompt

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(caveat.text for caveat in self.caveats)

    def builder_for(self, conversation: Conversation) -> PromptBuilder:
        return self.builder if conversation.callable_tools else self.chat_builder

    @cached_property
    def special_tokens(self) -> tuple[str, ...]:
        """Every string that may be a token which the parser has to see."""
        pairs = "\n".join(f"{pair.open}\n{pair.close}" for pair in reasoning_pairs(self.format))
        text = literal_text(self.format) + "\n" + pairs
        found = {token for token in self.info.control_tokens if token in text}
        found.update(MARKER.findall(text), re.findall(r"｜\w+｜", text))
        words = HOLE.sub(" ", MARKER.sub(" ", text)).split()
        found.update(word for word in words if re.fullmatch(r"[^\w\"]{2,}\w+[^\w\"]{2,}", word))
        return tuple(sorted(found))

    @cached_property
    def lacks_bos(self) -> bool:
        """The template prints a BOS token, but nothing told us its spelling."""
        return self.builder.template.uses("bos_token") and not self.info.bos


def build_profile(
    served: ModelInfo,
    settings: ModelSettings,
    render_timeout: float,
    abilities: Abilities = _NO_SERVER,
) -> Profile:
    """`served` is what the backend tells; the user's settings win over it."""
    caveats: list[Caveat] = []
    info = _find_template(served, settings, caveats)
    family = FAMILIES.get(info.source.removeprefix("built-in "))
    control = info.control_tokens | {info.bos, info.eos} - {""}

    def builder_of(name: str, given: Format | None) -> PromptBuilder:
        source = info.templates.get(name) or info.templates.get("default")
        template = ChatTemplate(source or next(iter(info.templates.values())), info, render_timeout)
        return PromptBuilder(template, given, control, abilities)

    given = load_format(settings.format) if settings.format else None
    builder = builder_of("tool_use", given)
    detection = builder.prober.detection
    generic = given is GENERIC or detection.method == "fallback"
    if detection.method == "fallback":
        caveats.append(
            Caveat(
                Concern.GENERIC_FORMAT, f"using the generic tool prompt, because {detection.reason}"
            )
        )
    fmt = builder.format
    if info.drops_control_tokens:
        native = builder
        builder, fmt = _without_markers(native, info, caveats)
        generic = generic or builder is not native
    if builder.template.uses("eos_token") and not info.eos:
        caveats.append(
            Caveat(
                Concern.UNKNOWN_EOS,
                "the template prints an EOS token that is not known here: set --eos-token",
            )
        )
    ends = (info.eos, *(family.stops if family else ()), *(t for t in _END_TOKENS if t in control))
    fmt = fit(fmt, builder.prober.transcript, ends)
    markup = literal_text(fmt) + "".join(p.open + p.close for p in reasoning_pairs(fmt))
    stray = sorted(t for t in control if t not in markup and MARKER.fullmatch(t))
    noise = [token for token in stray if not re.search(r"\d", token)][:_MAX_NOISE]
    sampling = {**(family.sampling if family else {}), **info.sampling, **settings.sampling}
    separate = {"tool_use", "default"} <= info.templates.keys()
    return Profile(
        info,
        builder,
        builder_of("default", builder.format) if separate else builder,
        replace(fmt, noise=(*fmt.noise, *noise)),
        {key: value for key, value in sampling.items() if value is not None},
        tuple(caveats),
        abilities,
        generic,
    )


def _find_template(served: ModelInfo, settings: ModelSettings, caveats: list[Caveat]) -> ModelInfo:
    info = served
    if settings.template:
        given = load_source(settings.template)
        # What the server itself does with a prompt is not the template's to say.
        facts = ModelInfo(bos=served.bos, adds_bos=served.adds_bos, context=served.context)
        info = facts.over(given).over(replace(served, templates={}))
    elif not served.templates and served.location:
        try:
            info = served.over(load_source(served.location))
        except ConfigError as error:
            caveats.append(
                Caveat(
                    Concern.UNREADABLE_LOCATION,
                    f"the server names {served.location} as its model, but {error}",
                )
            )
    if not info.templates:
        name = guess_family(info) if settings.guess_template else None
        if name is None:
            where = f"{settings.template} holds" if settings.template else "the server reports"
            raise ConfigError(
                " ".join([f"{where} no chat template.", *(c.text for c in caveats), HOW_TO_GIVE])
            )
        caveats.append(
            Caveat(
                Concern.GUESSED_TEMPLATE,
                f"the model brings no template, so the built-in {name} is a guess from its "
                "architecture and vocabulary. Set --template if that is wrong",
            )
        )
        info = info.over(FAMILIES[name].info(name))
    chosen = ModelInfo(
        bos=settings.bos_token or "", eos=settings.eos_token or "", context=settings.context_size
    )
    return chosen.over(info)


def _without_markers(
    builder: PromptBuilder, info: ModelInfo, caveats: list[Caveat]
) -> tuple[PromptBuilder, Format]:
    """Cope with a server that leaves control tokens out of its output."""
    fmt = builder.format
    markup = literal_text(replace(fmt, noise=()), stops=False)
    known = info.control_tokens if info.vocabulary_size else set(MARKER.findall(markup))
    lost = sorted(token for token in known if token in markup)
    if not lost:
        return builder, fmt
    dropped = f"this server drops the control tokens {' '.join(lost)}"
    if fmt.reasoning and any(token in fmt.reasoning.close for token in lost):
        caveats.append(
            Caveat(
                Concern.DROPPED_TOKENS,
                f"{dropped}, so reasoning cannot be told from the answer. Use llama-server",
            )
        )
    if reader := without(fmt, lost):
        caveats.append(
            Caveat(
                Concern.DROPPED_TOKENS,
                f"{dropped}, so calls are recognised by the names of the offered tools",
            )
        )
        return builder, reader
    caveats.append(
        Caveat(
            Concern.DROPPED_TOKENS,
            f"{dropped}, without which the {fmt.name} format cannot be read. Using the generic "
            "tool prompt in its place; for the model's own format, use llama-server",
        )
    )
    builder = PromptBuilder(builder.template, GENERIC, info.control_tokens, builder.abilities)
    return builder, builder.format
