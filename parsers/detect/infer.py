"""Works out a format from where a template puts the sentinels of a probe.

The template renders a turn with two made-up calls. Their names, keys and values are sentinels:
words that no template holds. Say that the turn, less what ends every turn, comes out as

    <calls><run qzfirst>{"qza": "Qzone", ...}</run>, <run qzsecond>{"qza": ...}</run></calls>

1. `infer_arguments` finds how the arguments are written, here as JSON, and cuts them out. With
   the names turned into holes and the arguments shown as @, a skeleton is left:

       <calls><run {name}>@</run>, <run {name}>@</run></calls>

2. The text between the two calls, `</run>, <run {name}>`, holds a closer, a separator and an
   opener. The closer is the part that also follows the last call, `</run>`. The opener is the part
   that also precedes the first, `<run {name}>`. The separator is the rest.
3. What remains at the two ends, `<calls>` and `</calls>`, is the section around all calls.
4. A turn with reasoning and one with plain text give the spans around those (`infer_prose`).

Texts are only ever cut between whole markers. A step may have several answers, so `infer` yields
candidates. It is `detect` that has the parser read other calls back, to see which one is right.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from parsers.detect.arguments import ARGUMENTS, InferenceError, split_between, syntaxes
from parsers.detect.probe import SAID, SECOND, SENTINEL, Reply, Transcript
from parsers.detect.prose import Prose, shown_prose
from parsers.format import Envelope, Format, Span, Syntax
from parsers.tolerance import shapes

_INDEX = re.compile(r"(?<![\w.])[0-2](?![\w.])")


def infer(transcript: Transcript) -> Iterator[Format]:
    text = transcript(Reply(transcript.most_calls)).removesuffix(transcript.ending)
    if str(SENTINEL.arguments["qzb"]) not in text:
        raise InferenceError("the template does not show a call's arguments")
    for syntax, skeleton in syntaxes(text, transcript):
        fmt = _frame(skeleton, syntax, transcript)
        if fmt.call.open.count('"') % 2:
            raise InferenceError("the template leaves a quote open in its calls")
        yield replace(fmt, after_text=_may_follow_text(fmt, transcript))


def _frame(skeleton: str, syntax: Syntax, transcript: Transcript) -> Format:
    """The format around arguments that have been cut out."""
    start = transcript.turn_start
    header = skeleton[:start]
    body, first_index = _with_holes(skeleton[start:], syntax)
    before, *between, after = body.split(ARGUMENTS)
    if between:
        close, separator, opener = split_between(header + before, between[0], after)
    else:
        close, separator, opener = after, "", before.lstrip()
    # The generation prompt may have written the start of the opener.
    borrowed = max(len(opener) - len(before), 0)
    prose = shown_prose(transcript, start - borrowed)
    section_open = (header[len(header) - borrowed :] + before).removesuffix(opener)
    section = Span(_past_empty_blocks(section_open, prose), after[len(close) :].rstrip())
    fmt = Format(
        "inferred",
        Span(_past_empty_blocks(opener, prose), close),
        syntax,
        separator=separator,
        reasoning=prose.reasoning,
        content=prose.content,
        parallel=transcript.parallel,
        first_index=first_index,
        noise=prose.noise,
    )
    if section.open:
        return replace(fmt, section=section)
    if section.close:  # it closes nothing, so it ends the turn
        return replace(fmt, stops=(section.close.strip(),))
    return fmt


def _with_holes(skeleton: str, syntax: Syntax) -> tuple[str, int]:
    """The skeleton with holes for names, ids and indexes, and the first call's index."""
    for call in (SENTINEL, SECOND):
        skeleton = skeleton.replace(call.name, "{name}").replace(call.id, "{id}")
    index = _INDEX.search(skeleton)
    if index is None or isinstance(syntax, Envelope):
        return skeleton, 0
    return _INDEX.sub("{index}", skeleton), int(index.group())


def _past_empty_blocks(text: str, prose: Prose) -> str:
    """Templates write the markers of reasoning and text even where a turn has neither."""
    for span in filter(None, (prose.reasoning, prose.content)):
        text = text.lstrip().removeprefix(span.open.strip())
        text = text.lstrip().removeprefix(span.close.strip())
    return text.lstrip()


def _may_follow_text(fmt: Format, transcript: Transcript) -> bool:
    """Whether the template writes text before a call that has no marker."""
    said, _, called = transcript(Reply((SENTINEL,), SAID)).partition(SAID)
    text_first = SENTINEL.name in called and SENTINEL.name not in said
    return text_first and is_bare(fmt)


def is_bare(fmt: Format) -> bool:
    """Whether calls have no marker to tell them from prose."""
    return shapes(fmt)[0].bare
