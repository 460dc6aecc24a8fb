"""A PyTorch device named `npu`, whose memory is the host's and whose kernels are the CPU's.

Importing this module adds it to the process. It needs torch 2.10 or later, and has no streams.
"""

import weakref
from dataclasses import dataclass, field

import torch
from torch.utils import _pytree, backend_registration

aten = torch.ops.aten
DEVICE_TYPE = "npu"
_AS_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# Their CPU kernels only compute sizes and strides, so they work on any device.
_ONLY_GEOMETRY = {"_reshape_alias", "as_strided", "unfold", "view", "view_as_complex", "view_as_real"}
# torch would split these into parts that a vendor's backend must supply.
_KEPT_WHOLE = {"convolution", "convolution_backward", "embedding", "native_group_norm", "native_layer_norm"}


@dataclass
class Usage:
    launches: list[tuple[str, list[tuple]]] = field(default_factory=list)
    """Each kernel's name, with the dtype and the shape of its tensors."""
    waits: int = 0
    memory: int = 0
    peak_memory: int = 0
    is_capturing: bool = False
    has_failed: bool = False
    """From then on, each launch raises."""

    def reset(self):
        self.launches, self.waits, self.peak_memory = [], 0, self.memory

    def allocate(self, size):
        self.memory += size
        self.peak_memory = max(self.memory, self.peak_memory)

    def launch(self, name, tensors):
        if self.has_failed:
            raise RuntimeError("the device has failed")
        self.launches.append((name, [(tensor.dtype, tuple(tensor.shape)) for tensor in tensors]))


usage = Usage()
KERNELS = {}
"""By name, such as "mm". Each takes the CPU's kernel, and then the arguments as CPU tensors."""


class _Backend(backend_registration._DummyBackendModule):
    get_rng_state = staticmethod(lambda device=None: torch.get_rng_state())
    set_rng_state = staticmethod(lambda state, device=None: torch.set_rng_state(state))
    get_amp_supported_dtype = staticmethod(lambda: [torch.bfloat16, torch.float16])
    is_current_stream_capturing = staticmethod(lambda: usage.is_capturing)


backend_registration._setup_privateuseone_for_python_backend(DEVICE_TYPE, backend_module=_Backend())


def _is_ours(value):
    return isinstance(value, torch.Tensor) and value.device.type == DEVICE_TYPE


def _twin(tensor):
    """A CPU tensor over the same memory."""
    twin, owner = torch.empty(0, dtype=tensor.dtype), getattr(tensor.untyped_storage(), "owner", None)
    if owner is not None:
        twin.set_(owner, tensor.storage_offset(), tensor.shape, tensor.stride())
    return twin


def _give_memory(tensor, twin):
    owner = twin.untyped_storage()
    size = owner.nbytes()
    storage = torch._C._construct_storage_from_data_pointer(
        owner.data_ptr(), torch.device(DEVICE_TYPE, 0), size
    )
    storage.owner = owner
    usage.allocate(size)
    weakref.finalize(storage, usage.allocate, -size)
    geometry = twin.storage_offset(), twin.shape, twin.stride()
    return aten.set_.source_Storage_storage_offset.redispatch(_AS_CPU, tensor, storage, *geometry)


def _below_all_modes():
    return torch._C._DisableTorchDispatch()


def _has_bare_numbers(operator, args):
    """The dispatcher unwraps a number that stood for a tensor."""
    pairs = zip(args, operator._schema.arguments, strict=False)
    return any(isinstance(value, int | float) and str(wanted.type) == "Tensor" for value, wanted in pairs)


def _kernel(operator, *args, **kwargs):
    leaves, structure = _pytree.tree_flatten((args, kwargs))
    if not operator.__name__.startswith("empty"):
        usage.launch(operator._schema.name, filter(_is_ours, leaves))
    usage.waits += operator is aten._local_scalar_dense.default
    with _below_all_modes(), torch._C._AutoDispatchBelowADInplaceOrView():
        twins = [_twin(leaf) if _is_ours(leaf) else leaf for leaf in leaves]
        twins = [torch.device("cpu") if isinstance(leaf, torch.device) else leaf for leaf in twins]
        cpu_args, cpu_kwargs = _pytree.tree_unflatten(twins, structure)
        function = operator.overloadpacket if _has_bare_numbers(operator, args) else operator
        if kernel := KERNELS.get(operator._schema.name.partition("::")[2]):
            function = _bound(kernel, function)
        result = function(*cpu_args, **cpu_kwargs)
        given = {id(twin): leaf for leaf, twin in zip(leaves, twins, strict=True)}
        for leaf, twin in zip(leaves, twins, strict=True):
            if operator._schema.is_mutable and _is_ours(leaf) and leaf.shape != twin.shape:
                _give_memory(leaf, twin)

        def on_device(twin):
            if id(twin) in given:
                return given[id(twin)]
            return _give_memory(torch._C._acc.create_empty_tensor((0,), twin.dtype), twin)

        return _pytree.tree_map_only(torch.Tensor, on_device, result)


def _copy(source, target, non_blocking=False):
    usage.launch("aten::copy_", [source])
    usage.waits += target.is_cpu and not non_blocking
    with _below_all_modes(), torch._C._AutoDispatchBelowADInplaceOrView():
        (_twin(target) if _is_ours(target) else target).copy_(_twin(source) if _is_ours(source) else source)
    return target


def _attention(
    query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False
):
    """One kernel, as on a real device."""
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -torch.inf)
    if dropout_p or query.dim() != 4 or (attn_mask is not None and attn_mask.requires_grad):
        unfused = aten._scaled_dot_product_attention_math
        return unfused(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )[0]
    query, key, value = (item if item.stride(-1) == 1 else item.contiguous() for item in (query, key, value))
    fused = aten._scaled_dot_product_flash_attention_for_cpu
    return fused(query, key, value, 0.0, is_causal, attn_mask=attn_mask, scale=scale)[0]


def _register(library):
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for full_name in (name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")):
        name = full_name.removeprefix("aten::")
        packet, _, overload = name.partition(".")
        is_needed = name in _KEPT_WHOLE or has_kernel(full_name, "CPU")
        if (
            not is_needed
            or packet in ("is_set_to", "set_")
            or has_kernel(full_name, "CompositeImplicitAutograd")
        ):
            continue
        operator = getattr(getattr(aten, packet), overload or "default")
        if name in _ONLY_GEOMETRY:
            library.impl(operator, _bound(operator.redispatch, _AS_CPU), "PrivateUse1")
        else:
            library.impl(operator, _bound(_kernel, operator), "PrivateUse1")
    library.impl("_copy_from", _copy, "PrivateUse1")
    for key in "AutogradPrivateUse1", "PrivateUse1":
        library.impl("scaled_dot_product_attention", _attention, key)


def _bound(function, first):
    return lambda *args, **kwargs: function(first, *args, **kwargs)


_LIBRARIES = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
_register(_LIBRARIES[0])
_LIBRARIES[1].fallback(_kernel, "PrivateUse1")
_LIBRARIES[1].fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
