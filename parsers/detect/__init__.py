"""Finds a model's format from its template: `choose` decides, and the other files supply it."""

from parsers.detect import sentinels
from parsers.detect.choose import detect, fit, without
from parsers.detect.clues import Evidence
from parsers.detect.replies import RenderedReplies, SampleReply
from parsers.presets import GENERIC

__all__ = [
    "GENERIC",
    "Evidence",
    "RenderedReplies",
    "SampleReply",
    "detect",
    "fit",
    "sentinels",
    "without",
]
