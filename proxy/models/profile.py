"""Everything that callwright has worked out about one model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from enum import Enum, auto
from functools import cached_property
from itertools import chain
from typing import Any

from parsers import Format
from parsers.detect import GENERIC, Evidence, fit, without
from parsers.markup import MARKER, is_ordinary_markup, literal_text, special_tokens, stray_tokens
from proxy.conversation import Conversation
from proxy.errors import ConfigError
from proxy.models.families import FAMILIES, guess_family, named_format
from proxy.models.format_file import load_format
from proxy.models.info import Abilities, ModelInfo, ReasoningTags, ServerDefaults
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
# gpt-oss's markers. llama.cpp prints the first five, whatever type the model's file gives them.
_ALWAYS_PRINTED = {"<|start|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|end|>"}
_END_GENERATION = {"<|call|>", "<|return|>"}
_USUAL_BOS_AND_EOS = ("<s>", "</s>")
_NO_SERVER = Abilities()


class Concern(Enum):
    UNREADABLE_LOCATION = auto()
    GUESSED_TEMPLATE = auto()
    GENERIC_FORMAT = auto()
    DROPPED_TOKENS = auto()
    UNKNOWN_EOS = auto()
    SMALLER_CONTEXT = auto()
    UNMATCHED_PROMPT = auto()


@dataclass(frozen=True)
class Caveat:
    concern: Concern
    text: str


_UNMATCHED = Caveat(
    Concern.UNMATCHED_PROMPT,
    "the server's own chat route writes its prompts a little differently. If it was started with "
    "--chat-template-kwargs, give callwright the same",
)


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
    relayed: bool = (
        False  # the raw route cannot carry the format, so the server's own routes answer
    )
    server_defaults: ServerDefaults = field(default_factory=ServerDefaults)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(caveat.text for caveat in self.caveats)

    @property
    def thinks(self) -> bool:
        return self.format.reasoning is not None or self.format.channels is not None

    def with_defaults(self, defaults: ServerDefaults) -> "Profile":
        caveats = self.caveats if defaults.renders_alike else (*self.caveats, _UNMATCHED)
        return replace(self, server_defaults=defaults, caveats=caveats)

    def server_variables(self, *, has_effort: bool) -> dict[str, Any]:
        """The server's template variables. An effort overrules all that any effort sets."""
        variables = dict(self.server_defaults.variables)
        if variables and has_effort:
            for name in chain(*self.builder.analysis.efforts.values()):
                variables.pop(name, None)
        for name, layout in self.server_defaults.dates.items():
            variables[name] = date.today().strftime(layout)
        return variables

    def reasoning_tags(self, prompt: str) -> ReasoningTags | None:
        if self._reasoning_tags is None or not self.server_defaults.limits_reasoning:
            return self._reasoning_tags
        tags = replace(self._reasoning_tags, message=self.server_defaults.budget_message)
        if not prompt.rstrip().endswith(tags.start):
            return tags
        return replace(tags, start=prompt[prompt.rindex(tags.start) :], opened=True)

    @cached_property
    def _reasoning_tags(self) -> ReasoningTags | None:
        fmt = self.format
        if channels := fmt.channels:
            start = channels.channel + channels.reasoning + channels.body
            return ReasoningTags(start, channels.ends[:1])
        if fmt.reasoning is None:
            return None
        # A call may begin before the reasoning is closed, and must not be broken into.
        call_markers = MARKER.findall((fmt.section or fmt.call).open)[:1]
        close = fmt.reasoning.close
        ends = dict.fromkeys((close.rstrip(), close.strip(), *call_markers))
        return ReasoningTags(fmt.reasoning.open.strip(), tuple(ends))

    @cached_property
    def call_opener(self) -> str:
        """Empty if calls do not begin with a marker."""
        found = MARKER.match((self.format.section or self.format.call).open.lstrip())
        return found[0] if found else ""

    def builder_for(self, conversation: Conversation) -> PromptBuilder:
        return self.builder if conversation.callable_tools else self.chat_builder

    @cached_property
    def special_tokens(self) -> tuple[str, ...]:
        """Every string that may be a token which the parser has to see."""
        return special_tokens(self.format, self.info.control_tokens)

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
    info, caveats = choose_template(served, settings)
    control = (info.control_tokens | {info.bos, info.eos}) - {""}
    template = ChatTemplate(_source(info, "tool_use"), info, render_timeout)
    evidence = _evidence(info, settings)
    builder = PromptBuilder(template, evidence, control, abilities)
    detection = builder.analysis.detection
    if detection.generic and not settings.format:
        text = f"using the generic tool prompt, because {detection.reason}"
        caveats.append(Caveat(Concern.GENERIC_FORMAT, text))

    fmt: Format | None = builder.format
    relayed = False
    if lost := _lost_tokens(builder.format, served, info):
        fmt = without(builder.format, lost)
        hides_reasoning = _hides_reasoning(builder.format, lost)
        relayed = (hides_reasoning and abilities.own_chat) or (fmt is None and abilities.own_tools)
        caveats += _dropped_caveats(
            builder.format, lost, is_readable=fmt is not None, relayed=relayed
        )
    else:
        info = replace(info, drops_control_tokens=False)
    if fmt is None:
        builder = PromptBuilder(template, replace(evidence, given=GENERIC), control, abilities)
        fmt = builder.format
    if template.uses("eos_token") and not info.eos:
        text = "the template prints an EOS token that is not known here: set --eos-token"
        caveats.append(Caveat(Concern.UNKNOWN_EOS, text))

    generic = builder.analysis.detection.generic
    chat_builder = builder
    if _source(info, "default") != _source(info, "tool_use"):
        chat = ChatTemplate(_source(info, "default"), info, render_timeout)
        same_format = Evidence(given=GENERIC if generic else builder.format)
        chat_builder = PromptBuilder(chat, same_format, control, abilities)
    fmt = _with_tokens(fit(fmt, builder.analysis.replies, _end_tokens(info)), info, control)
    sampling = _sampling(info, settings)
    return Profile(
        info, builder, chat_builder, fmt, sampling, tuple(caveats), abilities, generic, relayed
    )


def _source(info: ModelInfo, name: str) -> str:
    """The template of that name, or else the nearest that there is."""
    templates = info.templates
    names = (name, "default", "tool_use", *templates)
    return next(templates[each] for each in names if each in templates)


def _evidence(info: ModelInfo, settings: ModelSettings) -> Evidence:
    family = FAMILIES.get(info.family)
    return Evidence(
        given=load_format(settings.format) if settings.format else None,
        named=named_format(info),
        usual=family.format if family else None,
        vocabulary=info.control_tokens | info.added_tokens,
        foreign_template=info.go_template,
    )


def _end_tokens(info: ModelInfo) -> list[str]:
    ends = [info.eos]
    if family := FAMILIES.get(info.family):
        ends += family.stops
    return ends + [token for token in _END_TOKENS if token in info.control_tokens]


def _with_tokens(fmt: Format, info: ModelInfo, control: frozenset[str]) -> Format:
    """Drop stray control tokens from text, but leave text that only spells one.

    The server ends a reply at the real EOS token by itself, so a `</s>` that arrives is HTML.
    """
    tokens = (info.bos, info.eos) if info.eos else (info.bos, *_USUAL_BOS_AND_EOS)
    spelled = set(filter(is_ordinary_markup, tokens))
    noise = dict.fromkeys((*fmt.noise, *stray_tokens(fmt, control)))
    return replace(
        fmt,
        stops=tuple(stop for stop in fmt.stops if stop not in spelled),
        noise=tuple(marker for marker in noise if marker not in spelled),
    )


def _sampling(info: ModelInfo, settings: ModelSettings) -> dict[str, Any]:
    sampling = {**info.sampling, **settings.sampling}
    if family := FAMILIES.get(info.family):
        sampling = {**family.sampling, **sampling}
    return {key: value for key, value in sampling.items() if value is not None}


def _lost_tokens(fmt: Format, served: ModelInfo, info: ModelInfo) -> list[str]:
    """The format's markers that this server leaves out of its output."""
    if not info.drops_control_tokens:
        return []
    markup = literal_text(replace(fmt, noise=()), stops=False)
    if served.control_tokens:  # converters differ in which tokens they make control tokens
        control = served.control_tokens
    elif info.vocabulary_size:
        control = info.control_tokens
    else:
        control = frozenset(MARKER.findall(markup))
    if fmt.channels:
        control -= _ALWAYS_PRINTED | _END_GENERATION
    return sorted(token for token in control if token in markup)


def _hides_reasoning(fmt: Format, lost: list[str]) -> bool:
    return fmt.reasoning is not None and any(token in fmt.reasoning.close for token in lost)


def _dropped_caveats(
    fmt: Format, lost: list[str], *, is_readable: bool, relayed: bool
) -> list[Caveat]:
    dropped = f"this server drops the control tokens {' '.join(lost)}"
    if relayed:
        effect = (
            f"without which the {fmt.name} format cannot be read. So this model's requests are "
            "relayed to the server's own routes, where callwright's settings do not apply. "
            "Give Ollama a large context with OLLAMA_CONTEXT_LENGTH"
        )
        return [Caveat(Concern.DROPPED_TOKENS, f"{dropped}, {effect}")]
    effects = []
    if _hides_reasoning(fmt, lost):
        effects.append("so reasoning cannot be told from the answer. Use llama-server")
    if is_readable:
        effects.append("so calls are recognised by the names of the offered tools")
    else:
        effects.append(
            f"without which the {fmt.name} format cannot be read. Using the generic tool prompt in "
            "its place; for the model's own format, use llama-server"
        )
    return [Caveat(Concern.DROPPED_TOKENS, f"{dropped}, {effect}") for effect in effects]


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
    context = settings.context_size
    if context and served.max_context and context > served.max_context:
        context = served.max_context
        text = f"the context is {context} tokens: the server gives no more than the trained size"
        caveats.append(Caveat(Concern.SMALLER_CONTEXT, text))
    chosen = ModelInfo(bos=settings.bos_token or "", eos=settings.eos_token or "", context=context)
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
        if info.hub_id.lower().endswith("gguf"):
            sentences.append("If its page has only GGUF files, name the model that they came from.")
        sentences.append(f"For this model, add: --template {info.hub_id}")
    return ConfigError(" ".join(sentences))
