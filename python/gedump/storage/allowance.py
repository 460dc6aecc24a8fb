"""How far the files of one command may expand.

Bytes count when they are unpacked, and when they are read more than once, as through links or overlapping
tensors. Members count too, since a million empty ones take longer than a gigabyte.
"""

from __future__ import annotations

from gedump.errors import FormatError
from gedump.storage.file import Span
from gedump.translation import tr

FREE_BYTES = 4 << 30
MAX_RATIO = 100
"""Raw MC2 windows are mostly zeros, so the ratio alone would refuse real jobs."""
FREE_MEMBERS = 50_000
BYTES_PER_MEMBER = 10
MEMBERS_PER_OPENING = 10
"""Opening an archive or a compressed file inside another takes as long as listing this many."""


class Allowance:
    def __init__(self) -> None:
        self._bytes, self.members = FREE_BYTES, FREE_MEMBERS
        self._granted: set[bytes] = set()
        self.refusal: str | None = None
        """Why something in the file that is being listed was refused. The lister resets it."""

    def grant_for(self, span: Span) -> None:
        """Only a file on disk adds to the allowance, and only once."""
        if span.size is None and span.source not in self._granted:
            self._granted.add(span.source)
            self.grant(span.length())

    def open(self, span: Span) -> None:
        """Call it before an archive or a compressed file is unpacked."""
        self.grant_for(span)
        self.spend(members=0 if span.size is None else MEMBERS_PER_OPENING)

    def grant(self, size: int) -> None:
        self._bytes += MAX_RATIO * size
        self.members += size // BYTES_PER_MEMBER

    def check(self, size: int = 0, members: int = 0) -> None:
        if size > self._bytes:
            limit = tr("{gib} GiB plus {ratio} times its size", gib=FREE_BYTES >> 30, ratio=MAX_RATIO)
        elif members > self.members:
            limit = tr(
                "{count:,} files plus one for every {size} bytes", count=FREE_MEMBERS, size=BYTES_PER_MEMBER
            )
        else:
            return
        self.refusal = tr("it expands past the limit of {limit}; unpack it yourself", limit=limit)
        raise FormatError(self.refusal)

    def spend(self, size: int = 0, members: int = 0) -> None:
        self.check(size, members)
        self._bytes, self.members = self._bytes - size, self.members - members

    def spend_on_parts(self, whole: Span, size: int) -> None:
        """`size` is that of all parts together. It exceeds the whole only if they overlap."""
        if (repeated := size - whole.length()) > 0:
            self.grant_for(whole)
            self.spend(repeated)
