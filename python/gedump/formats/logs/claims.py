"""Which files may be logs, and who wrote them, going by their names and first bytes."""

from __future__ import annotations

import codecs
import posixpath
import re
from functools import lru_cache
from typing import Literal, TypeAlias

from gedump.formats.reader import Claim, Request
from gedump.records.where import Where
from gedump.storage.batch import Head
from gedump.storage.compression import inner_name
from gedump.storage.file import File, Folder

Source: TypeAlias = Literal["cann", "system", "console", "unknown"]

_CANN_NAME = re.compile(r"(?:plog|device)-(?:app-)?(?P<pid>\d{1,9})_\d{17}.*\.log")
_SYSTEM_NAME = re.compile(
    r"(?:device-os|device-\d+|event)_\d+.*|history\.log|kbox\.txt|(?:.*[-_.])?dmesg.*|(?:messages|syslog|kern\.log)[-.\d]*"
)
_LOG_NAME = re.compile(
    r".*\.(log|out|err|stdout|stderr)([._-][\d._-]+|\.old|\.bak)?|std(out|err).*|(.*[\W_])?(logs?|output|console)([\W_].*)?\.txt",
    re.I,
)
_SOURCE_CODE = (
    r"py[icx]?|sh|bash|bat|ps1|c|cc|cce|cpp|cu|h|hpp|rs|go|java|js|ts|css|cmake|mk|proto|patch|diff|jinja"
    r"|ya?ml|toml|ini|cfg|conf|lock"
)
_DOCUMENTS = r"md|mdx|rst|tex|html?|xml|svg|po"
_DATA = r"[ct]sv|np[yz]|bin|raw|safetensors|pth?|ckpt|vocab|tiktoken|pbtxt"
_NO_LOG = (
    rf"(?i).*\.(?:{_SOURCE_CODE}|{_DOCUMENTS}|{_DATA})"
    r"|(?:readme|license|changelog|notice|makefile|dockerfile|cmakelists|requirements|vocab|merges)\b.*"
    r"|\..*"
)
# Data sets are JSON too, so only the name or the keys can tell.
_JSON_DATA = r"(?i)(?!.*(?:log|err|std|console)).*\.jsonl?"
_KEY_OF_A_LOG = rb'"(?:log|error|stderr|stdout|traceback|msg|MESSAGE)": ?["\[]'
_FOLDER_OF_CODE = r"/(?:\.git|(?:site|dist)-packages|node_modules|\.ipynb_checkpoints)(?:/|$)"
_BINARY = re.compile(rb"[\x01-\x06\x0e-\x1a]")
# CANN's own folders, and those that collectors put around them.
_LOG_FOLDERS = re.compile(
    r"(/(debug|run|security|plog|plogs|device-\d+|logs?|ascend|process_log|dfx|host|cann|console|rank_?\d+"
    r"|slog|dev-os-\d+|device-os|event|hisi_logs|bbox|\d{14}-\d+|\d{4}(-\d\d){5}|device_log|host_log"
    r"|environment_check|var|driver|ascend-toolkit|latest|\w+-linux))*$",
    re.I,
)


def has_cann_name(file: File) -> bool:
    return file.name.startswith(("plog-", "device-")) and _CANN_NAME.fullmatch(file.name) is not None


def has_log_name(file: File) -> bool:
    return _LOG_NAME.fullmatch(inner_name(file.name)) is not None


def pid_in_name(file: File) -> int | None:
    named = _CANN_NAME.match(file.name)
    return int(named["pid"]) if named else None


def source_of(file: File) -> Source:
    if _CANN_NAME.match(file.name):
        return "cann"
    if _SYSTEM_NAME.fullmatch(file.name):
        return "system"
    return "console" if file.is_named or has_log_name(file) else "unknown"


def claims(file: File, head: Head, request: Request) -> Claim:
    """Any text may be a log. Only its lines can tell."""
    if request.dtype and file.is_named:
        return Claim.NO
    if has_log_name(file) or _SYSTEM_NAME.fullmatch(file.name):
        return Claim.LIKELY if is_text(head.data) else Claim.MAYBE
    if not is_text(head.data) or file.name.endswith((".npy", ".npz", ".bin", ".raw", ".safetensors")):
        return Claim.NO
    return Claim.TEXT if file.is_named or not _is_something_else(file, head) else Claim.NO


def is_text(head: bytes) -> bool:
    """A crash or a rotation can leave zeros in a log, and a few bytes of anything."""
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return is_utf16 or 100 * len(_BINARY.findall(head)) <= len(head)


def _is_something_else(file: File, head: Head) -> bool:
    if re.fullmatch(_JSON_DATA, file.name):
        return not re.search(_KEY_OF_A_LOG, head.data)
    is_script = head.data.startswith(b"#!")
    return is_script or bool(
        re.fullmatch(_NO_LOG, file.name) or re.search(_FOLDER_OF_CODE, file.folder.location)
    )


@lru_cache(maxsize=1024)
def where_of_log(folder: Folder) -> Where:
    root = _LOG_FOLDERS.sub("", folder.location, count=1) or folder.location
    device = re.search(r"/device-(\d{1,3})(?:/\d{14}-\d+(?:/\w+)?)?$", folder.location)
    return Where(
        root, posixpath.basename(root), device=int(device[1]) if device else None, aliases=folder.aliases
    )
