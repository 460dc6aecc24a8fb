"""The arrays that a model is run on: given, read from files, or random."""

from __future__ import annotations

import math
import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from tokenize import TokenError
from typing import Any, TypeAlias
from zipfile import BadZipFile

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gedump.errors import ArgumentError, FormatError
from gedump.storage.writing import AnyPath, naming

Given: TypeAlias = Mapping[str, ArrayLike | AnyPath]
"""The inputs of one step, as arrays or `.npy` files."""
Shapes: TypeAlias = Mapping[str, Sequence[int] | int]
"""The shapes of inputs, or the sizes of named axes."""

_MAX_RANDOM_VALUES = 1 << 32


@dataclass
class Expected:
    name: str
    dtype: np.dtype[Any]
    axes: list[int | str] | None
    """A dynamic axis has a name, or "?"."""
    is_optional: bool

    def __str__(self) -> str:
        axes = " of any shape" if self.axes is None else f"[{', '.join(map(str, self.axes))}]"
        return f"{self.name} {self.dtype}{axes}"

    def fits(self, shape: Sequence[int]) -> bool:
        return self.axes is None or (
            len(shape) == len(self.axes)
            and all(
                isinstance(axis, str) or axis == size for axis, size in zip(self.axes, shape, strict=True)
            )
        )


def load_arrays(path: AnyPath) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """The array of a `.npy` file, or those of a `.npz` file."""
    with naming(path):
        try:
            loaded = np.load(path)
            if isinstance(loaded, np.ndarray):
                return loaded
            with loaded:
                return dict(loaded)
        except (ValueError, EOFError, SyntaxError, TokenError, BadZipFile, zlib.error):
            raise FormatError("not a whole .npy or .npz file of numbers") from None


class Feeder:
    def __init__(self, expected: Sequence[Expected], shapes: Shapes, seed: int, notices: list[str]) -> None:
        self.expected = {item.name: item for item in expected}
        self.required = [item for item in expected if not item.is_optional]
        self.shapes = {
            name: [shape] if isinstance(shape, int) else list(shape) for name, shape in shapes.items()
        }
        self.seed, self.notices = seed, notices
        axes = {axis for item in expected for axis in item.axes or ()}
        for name, shape in self.shapes.items():
            if name not in self.expected and not (name in axes and len(shape) == 1):
                raise self._refusal(f"a shape is given for {name}, which is no input or axis")

    def _refusal(self, message: str) -> ArgumentError:
        return ArgumentError(
            f"{message}. The model expects: {'; '.join(map(str, self.required)) or 'no inputs'}"
        )

    def feeds(self, given: Given, step: int) -> dict[str, NDArray[Any]]:
        if strangers := given.keys() - self.expected.keys():
            raise self._refusal(f"there is no input {min(strangers)}")
        feeds = {name: self._checked(self.expected[name], value) for name, value in given.items()}
        for item in (item for item in self.required if item.name not in feeds):
            # Random values beside real ones are more often a slip than a wish.
            if given and item.name not in self.shapes:
                raise self._refusal(f"input {item.name} is missing")
            feeds[item.name] = self._random(item, step)
        return feeds

    def _checked(self, item: Expected, value: ArrayLike | AnyPath) -> NDArray[Any]:
        array = load_arrays(value) if isinstance(value, str | os.PathLike) else np.asarray(value)
        if isinstance(array, dict):
            if item.name not in array and len(array) != 1:
                raise self._refusal(f"{value!s} holds no array {item.name}")
            array = array[item.name] if item.name in array else next(iter(array.values()))
        if not item.fits(array.shape):
            raise self._refusal(f"input {item.name} has the shape {list(array.shape)}")
        if array.dtype.name != item.dtype.name:
            if not _survives(array, item.dtype):
                raise self._refusal(
                    f"input {item.name} is {array.dtype}, and its values do not fit {item.dtype}"
                )
            self.notices.append(f"input {item.name} was cast from {array.dtype} to {item.dtype}")
        return np.asarray(array, item.dtype, order="C")

    def _random(self, item: Expected, step: int) -> NDArray[Any]:
        sizes = [
            self.shapes.get(axis, [-1])[0] if isinstance(axis, str) else axis for axis in item.axes or ()
        ]
        shape = self.shapes.get(item.name, sizes)
        if item.name not in self.shapes and (item.axes is None or -1 in sizes):
            raise self._refusal(f"input {item.name} is missing, and random values need its shape (--shape)")
        if not item.fits(shape) or min(shape, default=0) < 0:
            raise self._refusal(f"input {item.name} cannot have the shape {shape}")
        if math.prod(size or 1 for size in shape) > _MAX_RANDOM_VALUES:
            limit = f"{_MAX_RANDOM_VALUES:,} random values"
            raise self._refusal(f"input {item.name} cannot have the shape {shape}: the limit is {limit}")
        self.notices.append(f"input {item.name} is random, with seed {self.seed}")
        generator = np.random.default_rng([self.seed, step, zlib.crc32(item.name.encode())])
        # 0 and 1 are valid as indexes, as masks and as token types.
        values = (
            generator.integers(0, 2, shape) if item.dtype.kind in "biu" else generator.standard_normal(shape)
        )
        return np.asarray(values, item.dtype)


def _survives(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    """Floats may be rounded, but not overflow. Integers must stay exact."""
    if array.dtype.kind not in "biuf" or (array.dtype.kind == "f" and dtype.kind in "biu"):
        return False
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        if dtype.kind in "biu":
            return bool(np.array_equal(cast, array))
        return bool(np.array_equal(np.isfinite(cast), np.isfinite(array)))
