"""Finds CANN's libraries, and calls their functions with declared types."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress
from ctypes import POINTER, c_char_p, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from gedump.errors import DeviceError

ExceptionCallback = ctypes.CFUNCTYPE(None, c_void_p)
SwitchCallback = ctypes.CFUNCTYPE(c_int32, c_uint64, c_void_p, c_int32)
REGISTER_DUMP_SWITCH = "_ZN3Adx21AdumpRegisterCallbackEjPFimPKciES3_"
"""`Adx::AdumpRegisterCallback`, which has no C name."""
UNSUPPORTED = 207000

_ACL_NAMES = ("libacl_rt.so", "libascendcl.so")
_COMPANIONS = ("libruntime.so", "libascend_dump.so", "libprofapi.so")
_ROOTS = ("/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit/latest")
# Without declarations, ctypes would cut pointers and sizes to 32 bits.
_ARGUMENTS: dict[str, list[Any]] = {
    "aclInit": [c_char_p],
    "aclFinalizeReference": [POINTER(c_uint64)],
    "aclGetRecentErrMsg": [],
    "aclrtGetSocName": [],
    "aclrtSetDevice": [c_int32],
    "aclrtResetDevice": [c_int32],
    "aclrtGetDevice": [POINTER(c_int32)],
    "aclrtGetCurrentContext": [POINTER(c_void_p)],
    "aclrtSetCurrentContext": [c_void_p],
    "aclrtSynchronizeDevice": [],
    "aclrtMalloc": [POINTER(c_void_p), c_size_t, c_int32],
    "aclrtFree": [c_void_p],
    "aclrtMemcpy": [c_void_p, c_size_t, c_void_p, c_size_t, c_int32],
    "aclrtMemcpy2d": [c_void_p, c_size_t, c_void_p, c_size_t, c_size_t, c_size_t, c_int32],
    "aclrtExceptionInfoCallbackRegister": [ExceptionCallback],
    "aclrtExceptionInfoCallbackUnregister": [ExceptionCallback],
    "rtRegTaskFailCallbackByModule": [c_char_p, c_void_p],
    "rtDatadumpInfoLoad": [c_void_p, c_uint32],
    "rtDebugRegister": [c_void_p, c_uint32, c_void_p, POINTER(c_uint32), POINTER(c_uint32)],
    "rtDebugUnRegister": [c_void_p],
    "rtSetExceptionExtInfo": [c_void_p],
    "AdxDataDumpServerInit": [],
    "AdxDataDumpServerUnInit": [],
    "MsprofRegisterCallback": [c_uint32, c_void_p],
    "AdumpGetSizeInfoAddr": [c_uint32, POINTER(c_uint32)],
    REGISTER_DUMP_SWITCH: [c_uint32, c_void_p, c_void_p],
}
_RESULTS: dict[str, Any] = {
    "aclGetRecentErrMsg": c_char_p,
    "aclrtGetSocName": c_char_p,
    "AdumpGetSizeInfoAddr": c_void_p,
}
for _field in ("TaskId", "StreamId", "DeviceId", "ErrorCode"):
    _ARGUMENTS[f"aclrtGet{_field}FromExceptionInfo"] = [c_void_p]
    _RESULTS[f"aclrtGet{_field}FromExceptionInfo"] = c_uint32


def _folders() -> list[Path]:
    roots = filter(None, [os.environ.get("ASCEND_HOME_PATH"), *_ROOTS])
    searched = map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    # Same-named libraries in these folders are only for linking.
    usable = [folder for folder in searched if not {"devlib", "stub"} & set(folder.parts)]
    return [*(Path(root, "lib64") for root in roots), *usable]


def _open(names: tuple[str, ...], folder: Path | None) -> ctypes.CDLL | None:
    """Without a folder, a copy that the process has loaded comes first: two would not share their devices."""
    for name in names if folder is None and hasattr(os, "RTLD_NOLOAD") else ():
        with suppress(OSError):
            return ctypes.CDLL(name, os.RTLD_NOLOAD)
    for path in (place / name for place in ([folder] if folder else _folders()) for name in names):
        if path.is_file():
            try:
                return ctypes.CDLL(str(path.absolute()))
            except OSError as error:
                raise DeviceError(
                    f"CANN cannot be loaded ({error}); source its set_env.sh first", 500001
                ) from None
    return None


class AclLibrary:
    def __init__(self, folder: Path | None) -> None:
        if not (acl := _open(_ACL_NAMES, folder)):
            searched = ", ".join(map(str, [folder] if folder else _folders()))
            raise DeviceError(
                f"CANN was not found: there is no {' or '.join(_ACL_NAMES)} in {searched}. Source CANN's "
                "set_env.sh, which sets ASCEND_HOME_PATH, or use HostRuntime, which needs no NPU",
                500001,
            )
        libraries = [acl, *filter(None, (_open((name,), folder) for name in _COMPANIONS))]
        self._functions = {}
        # Releases differ in what they have, so each symbol is probed.
        for name, arguments in _ARGUMENTS.items():
            if function := next((getattr(one, name) for one in libraries if hasattr(one, name)), None):
                function.argtypes, function.restype = arguments, _RESULTS.get(name, c_int32)
                self._functions[name] = function

    def has(self, name: str) -> bool:
        return name in self._functions

    def raw(self, name: str, *arguments: object) -> Any:
        if name not in self._functions:
            raise DeviceError(f"this release of CANN has no {name}", UNSUPPORTED)
        return self._functions[name](*arguments)

    def _take_message(self) -> str:
        """CANN keeps a failure's message until it is read, and would put it in front of the next one."""
        message = self.raw("aclGetRecentErrMsg") if self.has("aclGetRecentErrMsg") else None
        return (message or b"").decode(errors="replace").strip()

    def call(self, name: str, *arguments: object, tolerate: int = 0) -> None:
        if code := self.raw(name, *arguments):
            message = self._take_message()
            if code != tolerate:
                raise DeviceError(f"{name} failed with {code}" + (f": {message}" if message else ""), code)

    def attempt(self, name: str, *arguments: object) -> bool:
        """For a call whose failure is no error: a question, or a step that may already be undone."""
        try:
            self.call(name, *arguments)
        except DeviceError:
            return False
        return True
