"""Which prefixes of a prompt are sent ahead of it, and which of them is saved. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from proxy.backends.base import Completion
from proxy.backends.slots import Slots
from proxy.cache import checkpoints
from proxy.cache.checkpoints import NEAR, UserMessages
from proxy.cache.head_files import SHORTEST_HEAD, is_saved
from proxy.cache.keys import digest
from proxy.cache.ledger import HeldPrompt, Ledger, PrefixChecksums
from proxy.models.registry import Target
from proxy.prompt.builder import Prompt


@dataclass(frozen=True)
class Reading:
    """A prompt that the server is to read, and whose it is."""

    target: Target
    slots: Slots
    prompt: Prompt
    options: Mapping[str, Any]
    opening: str  # names the conversation
    users: UserMessages
    has_replies: bool = False
    is_unbroken: bool = False  # for all we know, the client has only added to its last request
    rewind: int = 0  # characters that warming may have read twice, to get lost checkpoints back
    may_load: bool = True
    may_save: bool = True  # to a file
    may_share: bool = True  # its checksums, through the store

    @property
    def salt(self) -> str:
        salt = self.options.get("cache_salt")
        return "" if salt is None else digest(repr(salt))

    def request(self, size: int) -> Completion:
        text, media = self.prompt.text[:size], self.prompt.media
        if media:
            media = media[: text.count(self.target.profile.abilities.media_marker)]
        request = self.target.completion(text, media)
        return replace(request, options=self.options, may_load=self.may_load)


@dataclass(frozen=True)
class PrefixPlan:
    sizes: list[int]
    begins_anew: bool = False  # the slot has no checkpoint yet
    head: int = 0  # the size of the one to save


class PrefixPlanner:
    def __init__(
        self, reading: Reading, sums: PrefixChecksums, ledger: Ledger, *, anywhere: bool
    ) -> None:
        """`anywhere` says that the model needs no checkpoint to resume."""
        self.resumption = ledger.resumption(sums, anywhere=anywhere)
        self._reading = reading
        self._sums = sums
        self._ledger = ledger
        self._anywhere = anywhere

    @property
    def may_be_held(self) -> bool:
        """Whether the server may have this conversation up to its last reply, unknown to us."""
        ledger = self._ledger
        if not self._reading.is_unbroken:
            return False
        if ledger.holds(self._reading.opening):
            return True
        return not (ledger.is_complete or ledger.overwrites(self.resumption, self._sums))

    def plan(self, *, may_save: bool) -> PrefixPlan:
        if self._reading.rewind:
            return PrefixPlan(self._lost_checkpoints())
        if self.may_be_held:
            return PrefixPlan(self._after_the_last_reply())
        partings = self._partings()
        sizes = [] if self._anywhere else self._checkpoints([size for size, _ in partings])
        head = self._head_to_save(partings) if may_save else 0
        if head:
            head = next((size for size in sizes if head - NEAR <= size <= head), head)
            sizes = sorted({*sizes, head})
        return PrefixPlan(sizes, not self.resumption.checkpoints, head)

    @property
    def _goes_on(self) -> bool:
        """Whether the server resumes an earlier prompt of this conversation."""
        held, reading = self.resumption.held, self._reading
        return reading.has_replies and held is not None and held.opening == reading.opening

    def _lost_checkpoints(self) -> list[int]:
        """Those that the server has thinned out, and passes on its way from an earlier one."""
        if self._anywhere or not self._goes_on:
            return []
        opening = self._reading.opening
        return self._checkpoints([at for at, held in self._partings() if held.is_another(opening)])

    def _after_the_last_reply(self) -> list[int]:
        users = self._reading.users
        if self._anywhere or not users.is_unanswered:
            return []
        later = [size for size, _ in self._partings() if 0 < users.last < size]
        wanted = [users.last, *checkpoints.best_branch_points(later)]
        return checkpoints.prefixes_to_send(wanted, self._sums.text, self.resumption)

    def _partings(self) -> list[tuple[int, HeldPrompt]]:
        """The prefix that this prompt has in common with each earlier one."""
        reading = self._reading
        text, markers = reading.prompt.text, reading.target.profile.builder.markers
        partings = []
        for size, held in self._ledger.partings(self._sums, reading.salt):
            if size != reading.users.head:
                size = checkpoints.before_parting(text, size, markers)
            partings.append((size, held))
        return partings

    def _checkpoints(self, branch_points: list[int]) -> list[int]:
        reading, text = self._reading, self._sums.text
        wanted = checkpoints.wanted_checkpoints(reading.users, branch_points)
        if self._goes_on:
            # A long window, or more `--ctx-checkpoints`, may let it resume later than we think.
            earliest = self.resumption.shared - reading.rewind - 2 * NEAR
            wanted = [size for size in wanted if size >= earliest]
        sizes = checkpoints.prefixes_to_send(wanted, text, self.resumption)
        renewed = checkpoints.prefix_to_renew(self.resumption)
        if renewed and renewed < len(text) and not reading.has_replies:
            return sorted({renewed, *sizes})
        return sizes

    def _head_to_save(self, partings: list[tuple[int, HeldPrompt]]) -> int:
        """How much of its head the prompt shares with another conversation, if that is unsaved."""
        reading = self._reading
        others = [size for size, held in partings if held.is_another(reading.opening)]
        size = min(max(others, default=0), reading.users.head)
        if size < SHORTEST_HEAD:
            return 0
        if is_saved(self._ledger, self._sums, reading.salt, size, anywhere=self._anywhere):
            return 0
        # The slot has to go back to the head, which is worth it only for one that is much used.
        is_free = self.resumption.size <= size + 2 * NEAR
        is_common = sum(other >= size for other in others) > 1 and not reading.has_replies
        return size if is_free or is_common else 0
