"""Reads an operator dump without gedump, and refuses what msaccucmp 26.2.0 cannot read."""

import json
import math
import re
import struct
from collections import defaultdict

import ml_dtypes
import numpy as np
from google.protobuf.descriptor_pb2 import SourceCodeInfo
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from synth.operators import DTYPES

# The type, the name, the task, the stream and the time.
FILE_NAME = re.compile(r"[\w-]+\.[\w-]+\.\d+(\.\d+)?\.\d+", re.ASCII)
BY_NUMBER = {number: np.dtype(getattr(ml_dtypes, name, name)) for name, number in DTYPES.items()}
# In the order of their payloads: the field in the header, and the field of the size.
PARTS = {"input": (4, 5), "output": (3, 6), "buffer": (5, 3), "workspace": (8, 3)}


def fields(message):
    found = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        found[field.field_number].append(field.data)
    return found


def shape_in(tensor):
    """This message of Google's begins with packed numbers too."""
    return list(SourceCodeInfo.Location.FromString(b"".join(tensor[3])).path)


def read(path):
    """The inputs and the outputs, by role."""
    assert FILE_NAME.fullmatch(path.name), "it takes no file of this name"
    content = path.read_bytes()
    at = 8 + struct.unpack_from("<Q", content)[0]
    assert at <= len(content), "the header is longer than the file"
    header = fields(content[8:at])
    for attribute in header[7][:1]:
        slices = json.loads(b"".join(fields(attribute)[2]))
        assert not slices or "threadMode" in slices, "it takes the first attribute for the operator's slices"
    arrays = {"input": [], "output": []}
    for role, (number, size_number) in PARTS.items():
        for tensor in map(fields, header[number]):
            size = sum(tensor[size_number])
            payload, at = content[at : at + size], at + size
            assert len(payload) == size, "a payload ends after the file"
            if role in arrays and size:
                shape = shape_in(tensor)
                values = np.frombuffer(payload, BY_NUMBER[sum(tensor[1])], math.prod(shape))
                arrays[role].append(values.reshape(shape))
    return arrays
