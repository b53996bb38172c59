"""Finds a format where a template shows no calls, or shows them wrongly."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from parsers.detect.replies import RenderedReplies
from parsers.detect.sentinels import SENTINEL, squash
from parsers.format import Envelope, Format, Span
from parsers.pattern import MARKER
from parsers.presets import CUSTOMARY, GENERIC, PRESETS, SIGNS
from parsers.writer import write_calls, write_opening

_NAME_KEYS = ("name", "tool_name", "tool", "function")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
# What stands for the first value may be anything: "f", <function-name>, [function name], {...}.
_JSON_EXAMPLE = re.compile(
    rf"(?:(?P<marker>{MARKER.pattern})\s*|(?P<word>\b[a-z_]+(?=\[)))?(?P<list>\[\s*)?"
    r"""\{+\s*["'](?P<first>\w+)["']\s*:[^,\n]{1,80},\s*["'](?P<second>\w+)["']\s*:"""
)
_PYTHON_EXAMPLE = re.compile(r"\[\w+\(\w+=")
_EXAMPLE_CHARS = 400


@dataclass(frozen=True)
class Evidence:
    """What is known of a model's format besides the calls that its template renders."""

    given: Format | None = None  # the user's choice
    named: Format | None = None  # the one that the server reads this model with
    usual: Format | None = None  # that of the model's family
    vocabulary: frozenset[str] = frozenset()  # the tokens that were added to the tokenizer
    foreign_template: str = ""  # one that cannot be rendered here, such as Ollama's in Go
    chat: str = ""  # prompts with no tools and with reasoning on
    efforts: tuple[str, ...] = ()  # the prompt for `ASKED` at each reasoning effort
    takes_results: bool = False  # the template knows the role `tool` from a made-up one


@dataclass(frozen=True)
class Clue:
    format: Format
    reason: str


def clues(renders: RenderedReplies, tool_prompt: str, evidence: Evidence) -> Iterator[Clue]:
    """From the strongest to the weakest."""
    if evidence.named:
        yield Clue(evidence.named, "the server reads this model in that format")
    if fmt := from_example(evidence.foreign_template, renders):
        yield Clue(fmt, "the server's own template shows such a call")
    sources: dict[str, Callable[[str], bool]] = {
        "the template's calls have": renders.one_call.__contains__,
        "the tool prompt has": tool_prompt.__contains__,
        "the server's own template has": evidence.foreign_template.__contains__,
        "the vocabulary has": evidence.vocabulary.__contains__,
        "the template's prompts have": evidence.chat.__contains__,
    }
    for source, has in sources.items():
        if fmt := _by_markers(has):
            yield Clue(fmt, f"{source} {_opening_markers(fmt)[0]}")
    for source, has in sources.items():
        yield from (Clue(fmt, f"{source} {sign!r}") for sign, fmt in SIGNS.items() if has(sign))
    if evidence.usual:
        yield Clue(evidence.usual, "it is the usual one in the model's family")
    if evidence.takes_results:
        for marker, fmt in CUSTOMARY.items():
            if marker in evidence.chat:
                yield Clue(fmt, f"the template takes tool results, and its turns have {marker}")


def _by_markers(has: Callable[[str], bool]) -> Format | None:
    """The preset with most of its markers present and fewest missing, of those that can open."""

    def can_open(fmt: Format) -> bool:
        markers = _opening_markers(fmt)
        return bool(markers) and all(map(has, markers))

    def score(fmt: Format) -> tuple[int, int]:
        markers = set(MARKER.findall(write_calls(fmt, [SENTINEL])))
        present = sum(map(has, markers))
        return present, present - len(markers)

    presets = (fmt for fmt in PRESETS.values() if fmt is not GENERIC)
    return max(filter(can_open, presets), key=score, default=None)


def _opening_markers(fmt: Format) -> list[str]:
    return MARKER.findall(write_opening(fmt, SENTINEL.name))


def from_example(prompt: str, renders: RenderedReplies) -> Format | None:
    """The format of the sample call in a tool prompt: a preset, if one writes calls that way."""
    examples = list(filter(None, map(_json_example, _JSON_EXAMPLE.finditer(prompt))))
    if _PYTHON_EXAMPLE.search(prompt):
        examples.append(PRESETS["pythonic"])
    if not examples:
        return None
    example = max(examples, key=_markup_size)  # a prompt may also show a part of a call
    written = _spelling(example)
    alike = [fmt for fmt in PRESETS.values() if fmt is not GENERIC and _spelling(fmt) == written]
    return min(alike, key=lambda fmt: stop_distance(fmt, renders), default=example)


def stop_distance(fmt: Format, renders: RenderedReplies) -> int:
    """Tells apart presets that write the same calls, by whether they end turns as this one."""
    if not fmt.stops:
        return 1
    return 0 if any(stop in renders.plain[1] for stop in fmt.stops) else 2


def _spelling(fmt: Format) -> str:
    without_id = re.sub(r',\s*"id": "\w+"', "", write_calls(fmt, [SENTINEL]))
    return squash(without_id)


def _markup_size(fmt: Format) -> int:
    return len(write_opening(fmt, None))


def _json_example(found: re.Match[str]) -> Format | None:
    name, arguments = found["first"], found["second"]
    if name in _ARGUMENT_KEYS:
        name, arguments = arguments, name
    is_call = name in _NAME_KEYS and arguments in _ARGUMENT_KEYS
    is_member = found.string[: found.start()].rstrip().endswith('":')  # of a tool or a schema
    if not is_call or is_member or "qz" in found.group():
        return None
    syntax = Envelope(name, arguments)
    opener = found["marker"] or found["word"] or ""
    closer = _closer(opener, found.string[found.end() : found.end() + _EXAMPLE_CHARS])
    if found["list"]:
        section = Span(opener + "[", "]" + closer)
        return Format("inferred", arguments=syntax, section=section, separator=", ")
    return Format("inferred", Span(opener, closer), syntax, separator="\n")


def _closer(opener: str, after: str) -> str:
    """The marker in `after` that has the opener's word: `</call>`, `<|call_end|>`."""
    stem = re.sub(r"[\W_]|begin|start", "", opener.lower())
    for marker in MARKER.findall(after):
        if marker != opener and re.sub(r"[\W_]|end", "", marker.lower()) == stem:
            return str(marker)
    return ""
