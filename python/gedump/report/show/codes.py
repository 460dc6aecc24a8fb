"""`gedump.explain`: what an error code means."""

from __future__ import annotations

import re

import msgspec

from gedump.errors import ArgumentError
from gedump.formats.logs.codes import (
    Code,
    CoreError,
    core_errors,
    core_errors_named,
    look_up,
    numbers_in_masks,
)
from gedump.formats.logs.events import SIGNALS
from gedump.report.wording import advice_for
from gedump.translation import N_, tr

_FAMILIES = {
    "return": N_("a return code of ACL or the runtime"),
    "aclnn": N_("a return code of an aclnn operator"),
    "ecode": N_("a code of CANN's error block"),
    "torch_npu": N_("a code of torch_npu"),
    "hccl_result": N_("a result of HCCL"),
    "retCode": N_("a task's retCode"),
    "event": N_("an event of a device"),
}
_WITHOUT_CAUSE = {
    "(wrapper)": N_("it only says that a call failed; run gedump analyze on the plog files to find why"),
    "(consequence)": N_(
        "it follows from another failure, often on another rank; run gedump analyze on all logs"
    ),
    "(none)": N_("it does not end a job"),
}
_MAY_BE_AN_EVENT = re.compile("0[xX][0-9a-fA-F]{2}(?!0{6})[0-9a-fA-F]{6}")
_EXIT_STATUSES = {
    "130": N_("Ctrl-C stopped the process"),
    "134": N_("the process aborted itself, as a watchdog does"),
    "137": N_("the process was killed, as when the host runs out of memory"),
    "139": N_("the process crashed in native code"),
    "143": N_("the process was told to stop"),
}
_CAUSE_OF_KIND = {"hardware": "hardware", "timeout": "aicore_timeout", "trap": "kernel_assert"}


class Explanation(msgspec.Struct, kw_only=True):
    """One reading of a code."""

    code: str
    family: str
    symbol: str
    meaning: str
    cause: str | None
    advice: list[str]


def explain(code: str | int) -> list[Explanation]:
    """Looks up a return code, an E-code, an ERR code, or an AI Core's error mask, number or symbol.

    A small number may mean several things, and each is returned.
    """
    text = str(code).strip(" \t:,.()[]'\"\uff1a")
    if pasted := re.search(r"[a-z] .*?\b([1-5]\d{5}|E[0-9A-Z]\d{4}|ERR\d{5})\b", text[:1000]):
        text = pasted[1]
    if re.fullmatch("[0-9a-fA-F]{8}", text):
        text = f"0x{text}"  # npu-smi prints events so.
    known = look_up(f"{int(text, 16):#x}" if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}", text) else text)
    found = [_of_code(text, known)] if known else []
    if text in _EXIT_STATUSES:
        found.append(_of_exit_status(text))
    if not known and _MAY_BE_AN_EVENT.fullmatch(text):
        found.append(_unknown_event(text))
    found += [_of_core_error(text, error) for error in _core_readings(text)]
    if not found:
        raise ArgumentError(
            tr(
                "{text!r} is no code that gedump knows; try one such as 507011, EI0002 or 0x800000",
                text=text[:40],
            )
        )
    return found


def _core_readings(text: str) -> list[CoreError]:
    parts = [part.strip() for part in text.split(",")]
    if all(re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}|0", part) for part in parts) and not look_up(text):
        return core_errors(numbers_in_masks([int(part, 16) for part in parts]), "A2")
    if all(re.fullmatch(r"[0-9]{1,4}", part) for part in parts):
        numbers = list(map(int, parts))
        return core_errors(numbers, "A2") + core_errors(numbers, "A5")
    return core_errors_named(text)


def _of_exit_status(text: str) -> Explanation:
    symbol, _, cause = SIGNALS[int(text) - 128]
    return Explanation(
        code=text,
        family=tr("if it is from a shell, an exit status"),
        symbol=symbol,
        meaning=tr(_EXIT_STATUSES[text]),
        cause=cause,
        advice=advice_for("logs", cause),
    )


def _unknown_event(text: str) -> Explanation:
    return Explanation(
        code=text,
        family=tr("perhaps an event of a device"),
        symbol="",
        meaning=tr("it has the form of an event id, but is none that gedump knows"),
        cause=None,
        advice=[tr("if it is from npu-smi or an event log, read its text with npu-smi info -t health")],
    )


def _of_code(text: str, code: Code) -> Explanation:
    advice = advice_for("logs", code.cause)
    if code.code.upper() != text.upper() and "x" in code.code[2:]:
        guess = tr(
            "not a code that gedump knows; others of the form {code} mean: {meaning}",
            code=code.code,
            meaning=code.meaning,
        )
        code = code._replace(meaning=guess)
    return Explanation(
        code=text,
        family=tr(_FAMILIES[code.family]),
        symbol=code.symbol,
        meaning=code.meaning,
        cause=code.cause if advice else None,
        advice=advice or [tr(_WITHOUT_CAUSE[code.cause])],
    )


def _of_core_error(text: str, error: CoreError) -> Explanation:
    cause = _CAUSE_OF_KIND.get(error.kind, "aicore_error")
    chips = error.chips.replace(",", ", ")
    return Explanation(
        code=text,
        family=tr(
            "if it is from a core's error line, AI Core error {number} on {chips}",
            number=error.number,
            chips=chips,
        ),
        symbol=error.symbol,
        meaning=error.meaning,
        cause=cause,
        advice=advice_for("logs", cause),
    )
