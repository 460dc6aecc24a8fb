"""Exception dumps as real NPUs leave them, and the kernel descriptions beside them."""

import json
import struct

import numpy as np

from synth.operators import message, shape_message

HEX = "[AIC_INFO] args(0 to 8) after execute:0x12d340000400, 0x12c200000000, 0, 0xa5a5a5a500000000, \n"


def write_fault(root, arrays, time, *, task=2, stream=11, device=0, text=HEX, op_name=""):
    """Every argument is an input without a dtype, and the tiling data comes last."""
    inputs = [
        message((3, shape_message(array.shape)), (5, array.nbytes), (10, at), (11, 1))
        for at, array in enumerate(arrays)
    ]
    inputs.append(message((5, 32), (10, len(arrays)), (11, 7)))
    header = message((1, "2.0"), (2, time), *((4, item) for item in inputs), (9, text))
    header += message((6, op_name)) if op_name else b""
    path = root / "extra-info" / "data-dump" / str(device) / f"exception_info.{stream}.{task}.{time}"
    path.parent.mkdir(parents=True, exist_ok=True)
    payloads = b"".join(array.tobytes() for array in arrays) + b"\1" * 32
    path.write_bytes(struct.pack("<Q", len(header)) + header + payloads)
    return path


def write_kernel(folder, name, inputs, output, tiling=32):
    support = {"inputs": [{"dtype": dtype} for dtype in inputs], "outputs": [{"dtype": output}]}
    kernel = f"{name}_{output.encode().hex():0<32}_high_performance"
    document = {"binFileName": kernel, "kernelName": kernel, "opParaSize": tiling, "supportInfo": support}
    (folder / f"{kernel}.json").write_text(json.dumps(document))


def cast_arguments(first=1):
    return [np.float32([first, *range(63)]).reshape(4, 16), np.ones((4, 16), np.float16)]
