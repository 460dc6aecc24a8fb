"""`TensorData`: a move-only owner of one share of a buffer."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, Any, NoReturn

from gedump._core import TensorDataBase, host_manager
from gedump.errors import ArgumentError

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Placement(IntEnum):
    """Where a tensor's bytes are."""

    ON_DEVICE_HBM = 0
    ON_HOST = 1
    FOLLOWING = 2
    ON_DEVICE_P2P = 3
    END = 4

    def is_on_device(self) -> bool:
        return self in (Placement.ON_DEVICE_HBM, Placement.ON_DEVICE_P2P)

    def is_on_host(self) -> bool:
        return self in (Placement.ON_HOST, Placement.FOLLOWING)

    def is_on_host_following(self) -> bool:
        return self == Placement.FOLLOWING

    def is_on_host_not_following(self) -> bool:
        return self == Placement.ON_HOST

    def is_on_device_hbm(self) -> bool:
        return self == Placement.ON_DEVICE_HBM

    def is_on_device_p2p(self) -> bool:
        return self == Placement.ON_DEVICE_P2P


class TensorOperation(IntEnum):
    """What a manager is asked to do with a handle."""

    GET_TENSOR_ADDRESS = 0
    FREE_TENSOR = 1
    PLUS_SHARE_COUNT = 2
    END = 3


_PLACEMENTS = {int(placement): placement for placement in Placement}


class TensorData(TensorDataBase):
    """An address, the manager that owns it, a size and a placement.

    A manager is called as `manager(handle, operation)`. It returns the address when asked for one,
    and fails by raising.
    """

    __slots__ = ("__weakref__",)

    @classmethod
    def allocate(cls, size: int, placement: Placement = Placement.ON_HOST) -> TensorData:
        """A zeroed, reference-counted host buffer."""
        return cls(host_manager.allocate(size), host_manager, size, placement)

    @property
    def placement(self) -> Placement | int:
        """A plain number only if it is none of CANN's; like CANN, we store it unchecked."""
        return _PLACEMENTS.get(self._placement, self._placement)

    @placement.setter
    def placement(self, placement: int) -> None:
        self._placement = placement

    def take(self) -> TensorData:
        """Move construction: the result owns the buffer, and this object is left empty."""
        taken = TensorData()
        taken.assign(self)
        return taken

    def numpy(self) -> NDArray[Any]:
        """A uint8 view of a buffer from `allocate`. The view keeps the memory alive."""
        view = host_manager.view
        if self.manager is not host_manager:
            raise ArgumentError("only a live buffer from TensorData.allocate can be viewed")
        return view(self.handle)[: self.size]

    def __enter__(self) -> TensorData:
        return self

    def __exit__(self, *exception: object) -> None:
        self.free()

    def __del__(self) -> None:
        # A finalizer runs while a reference cycle is still whole, so its manager can be called.
        self._destroy()

    def __reduce__(self) -> NoReturn:
        raise TypeError("TensorData cannot be copied; use share_from() or take()")

    def __repr__(self) -> str:
        placement = getattr(self.placement, "name", self.placement)
        owner = "managed" if self.manager is not None else "unmanaged"
        return f"<TensorData {self.handle:#x}, {self.size} bytes, {placement}, {owner}>"
