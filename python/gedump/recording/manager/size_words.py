"""The words that tell a brief ("L0") exception dump the size of each kernel argument."""

from __future__ import annotations

from gedump.errors import StatusError
from gedump.recording.manager.tasks import SavedTask
from gedump.recording.runtime.records import Om2L0ArgKind as Kind, Om2L0TaskRawInfo

_MAX_WORDS = 998
_SHAPE, _SIZED = 3, 4


def _tagged(tag: int, value: int) -> int:
    return tag << 56 | value % (1 << 56)


def size_words(task: SavedTask, info: Om2L0TaskRawInfo) -> list[int]:
    # Of several tensors at one offset, the first counts.
    sizes: dict[int, dict[int, int]] = {
        Kind.INPUT: {argument.offset: argument.tensor.size for argument in reversed(task.inputs)},
        Kind.OUTPUT: {argument.offset: argument.tensor.size for argument in reversed(task.outputs)},
    }
    words, wants_log = [], bool(info.need_assert_or_printf)
    for number, slot in enumerate(info.args):
        if slot.kind in sizes and slot.args_offset in sizes[slot.kind]:
            words.append(sizes[slot.kind][slot.args_offset])
        elif slot.kind == Kind.WORKSPACE and 0 <= slot.related_index < len(task.workspaces):
            size = task.workspaces[slot.related_index][1]
            # The kernel's log goes to its first workspace.
            words.append(_tagged(_SIZED, size) if wants_log else size)
            wants_log = False
        elif slot.kind in (Kind.TILING, Kind.SHAPE_INFO):
            words.append(_tagged(_SIZED if slot.kind == Kind.TILING else _SHAPE, slot.value))
        elif Kind.LEVEL1_DESC <= slot.kind <= Kind.EMPTY_ADDR:
            # The graph engine sends tag 1. CANN reads that as a list of pointers, and may write no file.
            words.append(0)
        else:
            raise StatusError(
                f"argument {number} of {task.name!r} has an unknown kind, or matches no tensor: {slot}"
            )
    return words[:_MAX_WORDS]
