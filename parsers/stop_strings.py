"""Finds the first of some stop strings in text that is still arriving."""

from collections.abc import Sequence

from parsers.cursor import Markers


class StopStrings:
    """Passes text on up to a stop string, and holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._markers = Markers(stops)
        self._held = ""
        self.matched: str | None = None

    def feed(self, text: str) -> str:
        if not self._markers.all:
            return text
        if self.matched:
            return ""
        text = self._held + text
        at, whole = self._markers.find(text, 0)
        self._held = "" if whole else text[at:]
        if whole:
            self.matched = next(stop for stop in self._markers.all if text.startswith(stop, at))
        return text[:at]

    def flush(self) -> str:
        """What was held, now that nothing more can complete it. It may hide a shorter stop."""
        passed = ""
        while held := self._held:
            self._held = ""
            passed += held[0] + self.feed(held[1:])
        return passed
