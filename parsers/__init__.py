"""Model text in, events out. No I/O, and nothing from the service.

The names below are public, and stay. The service also uses the `__all__` of six modules, which may
change with it: `detect`, `markup`, `phases`, `schema`, `values` and `writer`.
"""

from parsers.events import Call, CallStart, DamagedCall, Event, Fragment, Reasoning, Skipped, Text
from parsers.format import Channels, Code, Envelope, Format, Json, Literal, Span, Tags
from parsers.presets import PRESETS
from parsers.read.parser import Parser, parse
from parsers.writer import Invocation, write_calls

Malformed = DamagedCall  # its first public name

__all__ = [
    "PRESETS",
    "Call",
    "CallStart",
    "Channels",
    "Code",
    "DamagedCall",
    "Envelope",
    "Event",
    "Format",
    "Fragment",
    "Invocation",
    "Json",
    "Literal",
    "Malformed",
    "Parser",
    "Reasoning",
    "Skipped",
    "Span",
    "Tags",
    "Text",
    "parse",
    "write_calls",
]
