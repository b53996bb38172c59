"""Well-formed calls with one marker dropped, doubled or misspelt."""

import re

from parsers.pattern import MARKER

# A special token, a tag with attributes, a fence, or a tag that the format has no name for.
_MARKUP = re.compile(rf'<\|"\|>|{MARKER.pattern}|<[^<>\s][^<>\n]*>|```(?:json)?|>>>')


def misspellings(marker):
    middle = len(marker) // 2
    yield marker[:-1]
    yield marker[1:]
    yield marker[:2] + marker[3:]
    yield marker[:-1] + "1" + marker[-1]
    yield marker[:middle] + marker[middle + 1 :]
    yield marker.swapcase()
    yield marker.replace("_", "-")
    yield marker.replace("/", "")


def damaged(text, keep=()):
    """Every such text. The words in `keep`, such as names and keys, stay as they are."""
    for found in _MARKUP.finditer(text):
        marker = found.group()
        kept = [word for word in keep if word in marker]
        for wrong in dict.fromkeys(("", marker * 2, *misspellings(marker))):
            if wrong == marker or (wrong and not all(_has_word(wrong, word) for word in kept)):
                continue
            yield text[: found.start()] + wrong + text[found.end() :]


def _has_word(text, word):
    return re.search(rf"\b{re.escape(word)}\b", text)
