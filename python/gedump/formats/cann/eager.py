"""An aclnn call writes its inputs before and its outputs after, once for the API and once for each kernel.

The files are `<api>_<n>_L2.<api>` and `<api>_<n>_L0.<kernel>`, or `L2DfxAbscent_<n>._L0<type>` with a
new n each.
"""

from __future__ import annotations

import re

from gedump.records.base import Execution, Part

_CALL = re.compile(r"(?P<call>(?P<api>.+)_\d+)_L(?P<level>[02])")
_WITHOUT_API = re.compile(r"L2DfxAbscent_\d+_?")


def as_part_of_call(execution: Execution) -> Execution:
    kernel = execution.op_name.removeprefix("_L0")
    if call := _CALL.fullmatch(execution.op_type):
        execution.op_name, execution.alias = f"{call['call']}/{kernel}", f"{call['api']}/{kernel}"
        execution.source = "API call" if call["level"] == "2" else execution.source
    elif _WITHOUT_API.fullmatch(execution.op_type):
        execution.op_name = kernel
    else:
        return execution
    execution.op_type = kernel
    execution.part = Part(
        execution.op_name, int(any(tensor.role == "output" for tensor in execution.tensors()))
    )
    return execution
