"""Finds the files under some paths, and gives each to a reader, to the problems or to the ignored."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import msgspec
from msgspec.structs import replace

from gedump.formats.arrays.raw import HINT
from gedump.formats.cann.mapping import MAPPING_FILE, with_real_names
from gedump.formats.folders import MESSAGES_OF_RUN, where_of
from gedump.formats.reader import Claim, Reader, Request, unread
from gedump.formats.readers import BY_NAME, READERS
from gedump.job.copies import copies_among
from gedump.records.base import Unread
from gedump.records.facts import Fact
from gedump.records.where import Moment
from gedump.storage import compression
from gedump.storage.archives import MAX_NESTING, OUTSIDE_LINK, is_archive, is_foreign_archive, unpack
from gedump.storage.batch import Head, ReadError, read_heads
from gedump.storage.file import File, Folder, Obstacle
from gedump.storage.spool import STANDARD_INPUT, read_standard_input
from gedump.storage.walk import enclosing_file, walk
from gedump.translation import tr

# What downloads are called until they are whole. rsync hides the file and adds six letters.
_UNFINISHED = re.compile(
    r"(?P<name>.+)\.(?:filepart|part|partial|crdownload|download|downloading|tmp|!qB)|\.(?P<rsync>.+)\.\w{6}",
    re.ASCII | re.DOTALL,
)
_REFERRED_TO = (".json", ".pt", ".npy", "kernel_details.csv")
_APPLE_DOUBLE = b"\0\5\x16\7"


class ClaimedFiles(msgspec.Struct):
    """Files of one folder that one reader claims equally."""

    reader: str
    claim: Claim
    root: str
    files: list[File]


class Listing(msgspec.Struct):
    groups: list[ClaimedFiles] = []
    unread: list[Unread] = []
    ignored: Counter[tuple[str, str]] = msgspec.field(default_factory=Counter)
    """By folder and ending."""
    notes: list[Fact] = []

    def ignore(self, file: File) -> None:
        self.ignored[file.folder.path, ending_of(file)] += 1

    def endings(self) -> Counter[str]:
        """Of the ignored files."""
        counts: Counter[str] = Counter()
        for (_, ending), count in self.ignored.items():
            counts[ending] += count
        return counts


def ending_of(file: File) -> str:
    return os.path.splitext(file.name)[1].lower()[:16]


def list_files(roots: list[str], request: Request) -> Listing:
    lister = _Lister(request)
    members = {
        root: archive for root in roots if not os.path.lexists(root) and (archive := enclosing_file(root))
    }
    if STANDARD_INPUT in roots:
        lister.add_folder(STANDARD_INPUT, [read_standard_input(request.spool)])
    for found in walk([root for root in roots if root not in members and root != STANDARD_INPUT]):
        if isinstance(found, Obstacle):
            lister.add_obstacle(found)
        else:
            lister.add_folder(found.root, found.files)
    for root, archive in members.items():
        lister.add_member(root, archive)
    listing = lister.listing
    _leave_out_generic_files(listing)
    _leave_out_copies(listing)
    return listing


def _reader_by_name(file: File) -> Reader | None:
    for reader in READERS:
        if reader.knows_name(file):
            return reader
    return None


class _Lister:
    def __init__(self, request: Request) -> None:
        self.request, self.listing = request, Listing()
        self.only: str | None = None
        """While listing an archive for a path inside it, that path."""
        self._reported: set[str] = set()

    def _report(self, record: Unread) -> None:
        self.listing.unread.append(record)
        self._reported.add(record.file.path)

    def add_member(self, path: str, archive: str) -> None:
        before = len(self.listing.groups), len(self.listing.unread), self.listing.ignored.total()
        self.only = os.path.normpath(path)
        self.add_folder(path, [File.at(os.path.normpath(archive))])
        self.only = None
        if before == (len(self.listing.groups), len(self.listing.unread), self.listing.ignored.total()):
            self.add_obstacle(
                Obstacle(File.at(path), tr("{archive} holds no such file or folder", archive=archive))
            )

    def add_obstacle(self, obstacle: Obstacle) -> None:
        file, failure = obstacle.file, ReadError("io", obstacle.message)
        if reader := _reader_by_name(replace(file, name=compression.inner_name(file.name))):
            record = unread(file, failure, reader.holds)
        elif obstacle.hides_files:
            inside = Folder(file.path, f"{file.folder.location.rstrip('/')}/{file.name}".rstrip("/."))
            record = Unread(
                file, where_of(inside, device_only=True), Moment(), failure.message, "anything", "io"
            )
        else:
            record = unread(file, failure, "nothing")
        self._report(record)

    def add_folder(self, root: str, files: list[File], depth: int = 0) -> None:
        if files and files[0].folder.location.endswith(MESSAGES_OF_RUN):
            return
        files, obstacle = with_real_names(self._expanded(files, depth))
        if obstacle:
            self.add_obstacle(obstacle)
        groups: dict[tuple[str, Claim], list[File]] = defaultdict(list)
        unknown = []
        for file in self._wanted(files):
            if not file.name.startswith(".") and (reader := _reader_by_name(file)):
                groups[reader.name, Claim.NAME].append(file)
            elif file.name != MAPPING_FILE or file.is_named:
                unknown.append(file)
        for file, head in read_heads(unknown):
            if claimed := self._sort_by_content(root, file, head, depth):
                groups[claimed].append(file)
        self._add_claimed(root, groups)

    def _add_claimed(self, root: str, groups: dict[tuple[str, Claim], list[File]]) -> None:
        has_evidence = any(claim > Claim.MAYBE for _, claim in groups)
        for (name, claim), claimed_files in groups.items():
            is_left_out = claim == Claim.COMPANION and not has_evidence
            is_wanted = BY_NAME[name].holds == "operators" or not self.request.operators_only
            kept = [file for file in claimed_files if is_wanted and (file.is_named or not is_left_out)]
            if kept:
                self.listing.groups.append(ClaimedFiles(name, claim, root, kept))
            if len(kept) < len(claimed_files):
                for file in set(claimed_files).difference(kept):
                    self.listing.ignore(file)

    def _wanted(self, files: list[File]) -> Iterable[File]:
        if self.only is None:
            return files
        inside = os.path.join(self.only, "")
        return [
            replace(file, is_named=file.path == self.only)
            for file in files
            if file.path.startswith(inside) or inside.startswith(os.path.join(file.path, ""))
        ]

    def _expanded(self, files: list[File], depth: int) -> list[File]:
        """Puts what a compressed file holds in its place, if that may be evidence."""
        candidates = [file for file in files if file.is_named or compression.has_ending(file.name)]
        expanded = {}
        for file, head in read_heads(candidates):
            if isinstance(head, Head) and compression.is_compressed(head.data) and self._is_worth(file, head):
                expanded[file] = self._within_limit(file, depth, partial(self._expand, file, head))
        return list(filter(None, (expanded.get(file, file) for file in files))) if expanded else files

    def _expand(self, file: File, head: Head) -> File:
        inner, obstacle = compression.expand(file, head.data, self.request.spool)
        if obstacle:
            self.add_obstacle(obstacle)
        return inner

    def _within_limit(self, file: File, depth: int, unpack: Callable[[], File | None]) -> File | None:
        """A file on disk that expands too far is refused as a whole, with one problem."""
        allowance, listing = self.request.spool.allowance, self.listing
        if depth:
            return None if allowance.refusal else unpack()
        groups, problems, allowance.refusal = len(listing.groups), len(listing.unread), None
        result = unpack()
        if not allowance.refusal:
            return result
        del listing.groups[groups:], listing.unread[problems:]
        self.add_obstacle(Obstacle(file, allowance.refusal))
        return None

    def _is_worth(self, file: File, head: Head) -> bool:
        """A data set can be far larger than all the evidence."""
        inner = replace(file, name=compression.inner_name(file.name))
        if _UNFINISHED.fullmatch(file.name):
            return False
        if file.is_named or inner.name == MAPPING_FILE or _reader_by_name(inner):
            return True
        data = compression.peek(file, head.data)
        return data is None or is_archive(inner.name, data) or self._claim(inner, Head(data, 0))[1] > Claim.NO

    def _claim(self, file: File, head: Head) -> tuple[Reader, Claim]:
        claims = [(reader, reader.claims(file, head, self.request)) for reader in READERS]
        return max(claims, key=lambda pair: pair[1])

    def _sort_by_content(
        self, root: str, file: File, head: Head | ReadError, depth: int
    ) -> tuple[str, Claim] | None:
        """Returns the file's group, or else deals with it."""
        if isinstance(head, ReadError):
            self.add_obstacle(Obstacle(file, head.message))
        elif file.name.startswith("._") and (head.data.startswith(_APPLE_DOUBLE) or not head.data):
            self.listing.ignore(file)
        elif unfinished := _UNFINISHED.fullmatch(file.name):
            self._add_unfinished(replace(file, name=unfinished["name"] or unfinished["rsync"]), head)
        elif is_archive(compression.inner_name(file.name), head.data):
            self._within_limit(file, depth, partial(self._add_archive, root, file, depth))
        elif is_foreign_archive(file.name):
            self.add_obstacle(Obstacle(file, tr("gedump cannot open this kind of archive; unpack it first")))
        else:
            reader, claim = self._claim(file, head)
            if claim > Claim.NO:
                return reader.name, claim
            self._add_unknown(file)
        return None

    def _add_unfinished(self, file: File, head: Head) -> None:
        """`file` has the name that it would get when it is whole."""
        message = tr(
            "not read, since its name says that its copy did not finish; copy it again, or rename it"
        )
        reader, claim = self._claim(file, head)
        is_packed = compression.is_compressed(head.data) or is_archive(
            compression.inner_name(file.name), head.data
        )
        if is_packed or _reader_by_name(file):
            self.add_obstacle(Obstacle(file, message))
        elif claim >= Claim.GENERIC or file.is_named:
            self._report(unread(file, message, reader.holds))
        else:
            self.listing.ignore(file)

    def _add_archive(self, root: str, archive: File, depth: int) -> None:
        if depth == MAX_NESTING:
            self.add_obstacle(
                Obstacle(
                    archive, tr("archives are nested more than {max_nesting} deep", max_nesting=MAX_NESTING)
                )
            )
            return
        folders, obstacles = unpack(archive, self.request.spool)
        groups = len(self.listing.groups)
        for file in (file for files in folders for file in files if file.name.endswith(_REFERRED_TO)):
            self.request.members[f"{file.folder.location}/{file.name}"] = file
        for files in folders:
            self.add_folder(archive.path if archive.is_named else root, files, depth + 1)
        for obstacle in obstacles:
            # An archive of source code has such links too.
            is_harmless = obstacle.message == tr(OUTSIDE_LINK) and len(self.listing.groups) == groups
            if obstacle.file.path not in self._reported and not is_harmless:
                self.add_obstacle(obstacle)

    def _add_unknown(self, file: File) -> None:
        if file.is_named:
            hint = f"; {tr(HINT)}" if file.name.endswith((".bin", ".raw")) else ""
            failure = ReadError("foreign", tr("not a kind of file that gedump knows{hint}", hint=hint))
            self._report(unread(file, failure, "nothing"))
        else:
            self.listing.ignore(file)


def _leave_out_generic_files(listing: Listing) -> None:
    """A job's working folder holds weights and data sets, often in folders of their own."""
    with_evidence = {group.root for group in listing.groups if group.claim > Claim.MAYBE}
    left_out = []
    for group in listing.groups:
        if group.claim == Claim.GENERIC and group.root in with_evidence:
            left_out += [file for file in group.files if not file.is_named]
            group.files = [file for file in group.files if file.is_named]
    for file in left_out:
        listing.ignore(file)
    if left_out:
        listing.notes.append(Fact("files.arrays_left_out", count=len(left_out), example=left_out[0].path))


def _leave_out_copies(listing: Listing) -> None:
    copies = copies_among(
        [
            group.files
            for group in listing.groups
            if group.claim > Claim.COMPANION and not BY_NAME[group.reader].may_repeat
        ]
    )
    if copies:
        for group in listing.groups:
            group.files = [file for file in group.files if file not in copies]
        copy = min(copies, key=lambda file: file.path)
        original = copies[copy].path
        listing.notes.append(Fact("files.copies", count=len(copies), copy=copy.path, original=original))
