"""A call that cannot be read: whether it was meant, which tool it names, and where it ends."""

import re

from parsers.arguments.envelope import ARGUMENT_KEYS
from parsers.arguments.partial import Draft
from parsers.damage.closers import BRACKETS, skip_strays
from parsers.damage.names import guess_name
from parsers.damage.shapes import Shape
from parsers.events import Malformed
from parsers.format import Envelope, Literal, Tags
from parsers.header import MAX_HEADER, arguments_opener
from parsers.pattern import fill, follows, pieces, skip, trigger
from parsers.read.cursor import Reader, discard, markers
from parsers.read.grammar import is_markup
from parsers.read.markdown import is_mid_sentence
from parsers.source import Source

_WORDS_FOLLOW = re.compile(r"[,.;:!?)\"'*`”’]+(?: |$)| +[^\W\d_]+(?:[ ,.]|$)")
_NAME_IN_JSON = re.compile(r"""name["']?\s*[:=]\s*["']?([\w.:/-]+)""")
_ARGUMENTS = re.compile(r"[{(=]\s*\S|</")
_LOOK_BACK = 64


class Wreck:
    def __init__(self, source: Source, shape: Shape, draft: Draft, reason: str) -> None:
        self.shape = shape
        self.draft = draft
        self.offset = source.cursor.tell()  # where reading failed
        self.closed_section = False
        self._source = source
        self._cursor = source.cursor
        self.reason = reason or "the call's markup cannot be read"

    @property
    def is_named(self) -> bool:
        return self.draft.name in self._source.tools

    def is_talk(self, start: int) -> Reader[bool]:
        """Whether the opener at `start` is only spoken of in a sentence."""
        cursor = self._cursor
        if self.draft.announced:
            return False
        in_sentence = is_mid_sentence(cursor, start)
        if self.is_named:
            cursor.seek(self.offset)
            return in_sentence and bool(_WORDS_FOLLOW.match((yield from cursor.line(_LOOK_BACK))))
        cursor.seek(start)
        if not (yield from skip(cursor, self.shape.opener)):
            yield from cursor.take(self.shape.trigger)
        line = yield from cursor.line(MAX_HEADER)
        if _WORDS_FOLLOW.match(line):
            return in_sentence or not line.rstrip().endswith(self._source.grammar.closers)
        return in_sentence and not (yield from self._guess())

    def looks_like_a_call(self) -> Reader[bool]:
        """Whether text inside a section is an argument, or has a tool's name in markup."""
        cursor = self._cursor
        cursor.seek(self.draft.start)
        if (yield from self._source.at_end()) or (yield from self._source.call_follows()):
            return False
        if isinstance(self.shape.arguments, Tags) and (
            yield from follows(cursor, self.shape.arguments.open)
        ):
            return True
        first_word = yield from cursor.preview(markers(" ", "\n"), MAX_HEADER)
        has_markup = is_markup(first_word) or "{" in first_word or "(" in first_word
        return has_markup and (yield from self.find_name())

    def find_name(self) -> Reader[bool]:
        """Look for an offered tool in a header that could not be read. True if there is one."""
        if not (self.is_named or self.draft.announced) and (name := (yield from self._guess())):
            self.draft.name = name
            self.draft.has_own_header = False
        return self.is_named

    def _guess(self) -> Reader[str]:
        cursor, source = self._cursor, self._source
        cursor.seek(self.draft.start)
        ends = (*source.grammar.closers, *source.ends, *cursor.stops)
        text = yield from cursor.preview(markers(*ends), MAX_HEADER)
        openers = list(ARGUMENT_KEYS)
        if not isinstance(self.shape.arguments, Envelope):
            openers.append(arguments_opener(self.shape))
        header = text
        for opener in filter(None, openers):
            header = header.partition(opener)[0]
        if name := guess_name(header, source.tools, source.grammar.header_words):
            return name
        written = _NAME_IN_JSON.search(text)
        return written[1] if written and written[1] in source.tools else ""

    def read(self) -> Reader[Malformed | None]:
        """Move past the wreck. None for a false start: a header that the model begins again."""
        cursor, draft = self._cursor, self.draft
        is_variant = self.shape.heads != self._source.grammar.shapes[0].heads
        if is_variant and not draft.has_arguments:  # it may be the start of the usual header
            draft.has_own_header = False
        cursor.seek(self.offset)
        is_cut = yield from cursor.at_cut()
        if not is_cut:
            if (yield from cursor.at_end()) or (
                yield from cursor.comes(*self._source.grammar.closers)
            ):
                draft.confirm_last()
            # A string that was never closed may have run over the end of its call.
            cursor.seek(self.offset if draft.open_string is None else draft.open_string)
        is_closed = yield from self._skip()
        if not is_closed and (yield from self._is_false_start()):
            return None
        is_cut = not is_closed and (yield from cursor.at_cut())
        return draft.fail(cursor.slice(draft.start, cursor.tell()), self.reason, cut=is_cut)

    def _skip(self) -> Reader[bool]:
        """Move past the call's closers (True), or up to the next call or the end (False)."""
        cursor, source = self._cursor, self._source
        closers = self._closers()
        openers = (*source.grammar.triggers, self._list_separator())
        until = markers(*map(trigger, closers), *openers, *source.ends, *cursor.stops)
        examples = 0  # calls that are quoted in this one's values
        while (yield from cursor.scan(until, discard)):
            here = cursor.tell()
            if here >= self.offset and (yield from source.at_end()):
                return False
            if (yield from self._next_in_list()):
                return False
            if (yield from source.call_follows()):
                if self._ends_before(here):
                    return False
                if not is_mid_sentence(cursor, here) and (
                    yield from follows(cursor, self.shape.opener)
                ):
                    examples += 1
            elif (yield from self._take_closers(closers)):
                if not examples:
                    return True
                examples -= 1
                continue
            cursor.seek(here)
            yield from cursor.char()
        return False

    def _closers(self) -> list[str]:
        """The markers that close the call and then its section."""
        shape = self.shape
        opener = shape.arguments.open if isinstance(shape.arguments, Tags) else ""
        found = pieces(fill(shape.close, name=self.draft.name), opener)
        found += pieces(shape.section.close, opener)
        return [piece for piece in found if not piece.lstrip().startswith(BRACKETS)]

    def _take_closers(self, closers: list[str]) -> Reader[bool]:
        cursor, source, start = self._cursor, self._source, self._cursor.tell()
        taken = []
        for closer in closers:
            if (yield from skip(cursor, closer)):
                taken.append(closer)
        if not taken:
            return False
        is_last = taken[-1] == closers[-1] and not is_mid_sentence(cursor, start)
        yield from skip_strays(source)
        is_over = is_last or (yield from source.at_end()) or (yield from source.call_follows())
        self.closed_section = is_over and taken[-1] in self.shape.section.close
        return is_over

    def _list_separator(self) -> str:
        """What parts the calls of a list, in which they have no markers of their own."""
        if is_markup(self.shape.heads[0]):
            return ""
        return self.shape.separator.strip() or self.shape.separator

    def _next_in_list(self) -> Reader[bool]:
        cursor, shape, separator = self._cursor, self.shape, self._list_separator()
        if not separator or not self._before(cursor.tell()).endswith(("}", ")")):
            return False
        if not (yield from cursor.sees(separator)):
            return False
        heads = [shape.heads[0]]
        if isinstance(shape.arguments, Literal):
            heads = [shape.heads[0] + shape.arguments.open]
        elif isinstance(shape.arguments, Envelope):
            heads = [f'{{"{shape.arguments.name_key}": "{{name}}"']
            if shape.arguments.id_key:
                heads.append(f'{{"{shape.arguments.id_key}": "{{id}}", {heads[0][1:]}')
        for head in heads:
            if (yield from follows(cursor, separator + head, self._source.names)):
                return True
        return False

    def _ends_before(self, opener: int) -> bool:
        """Whether the opener at this offset begins another call, and is no part of a value."""
        if opener <= self.draft.start:
            return False
        if self._is_only_header(opener):
            return True
        before = self._before(opener)
        if isinstance(self.shape.arguments, Tags):
            return False
        begins_a_line = self._cursor.behind(opener, 1) == "\n"
        return begins_a_line or before.endswith(
            ("}", "]", ")", "```", *self._source.grammar.closers)
        )

    def _before(self, offset: int) -> str:
        return self._cursor.behind(offset, _LOOK_BACK).rstrip()

    def _is_only_header(self, end: int) -> bool:
        draft = self.draft
        if draft.announced or end - draft.start > MAX_HEADER:
            return False
        if 0 < draft.arguments_at <= end:
            return not self._cursor.slice(draft.arguments_at, end).strip(" \n{(")
        return not _ARGUMENTS.search(self._cursor.slice(draft.start, end))

    def _is_false_start(self) -> Reader[bool]:
        cursor, source, here = self._cursor, self._source, self._cursor.tell()
        if not self._is_only_header(here) or not (yield from source.call_follows()):
            return False
        if not self.is_named or self.draft.name not in cursor.slice(self.draft.start, here):
            return True
        again = yield from cursor.preview(markers(*source.grammar.closers), MAX_HEADER)
        return guess_name(again, source.tools, source.grammar.header_words) == self.draft.name
