"""Every reference that gedump has. A new one is one more line here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gedump.recording.checking.fused import attention, caches, norms, products, quantizing, rope, routing

REFERENCES: dict[str, Callable[..., Any]] = {
    "npu::npu_rms_norm": norms.rms_norm,
    "npu::npu_rms_norm_backward": norms.rms_norm_backward,
    "npu::npu_add_rms_norm": norms.add_rms_norm,
    "npu::npu_add_rms_norm_quant": norms.add_rms_norm_quant,
    "npu::npu_swiglu": quantizing.swiglu,
    "npu::npu_dequant_swiglu_quant": quantizing.dequant_swiglu_quant,
    "npu::npu_dynamic_quant": quantizing.dynamic_quant,
    "npu::npu_rotary_mul": rope.rotary_mul,
    "npu::npu_apply_rotary_pos_emb": rope.apply_rotary_pos_emb,
    "npu::npu_interleave_rope": rope.interleave_rope,
    "npu::npu_fusion_attention": attention.fusion_attention,
    "npu::npu_fused_infer_attention_score": attention.fused_infer_attention_score,
    "atb::_npu_paged_attention": attention.paged_attention,
    "npu::npu_scatter_pa_kv_cache": caches.scatter_pa_kv_cache,
    "npu::npu_scatter_nd_update_": caches.scatter_nd_update,
    "npu::npu_grouped_matmul": products.grouped_matmul,
    "npu::npu_transpose_batchmatmul": products.transpose_batchmatmul,
    "npu::npu_quant_matmul": products.quant_matmul,
    "npu::npu_weight_quant_batchmatmul": products.weight_quant_batchmatmul,
    "npu::npu_moe_gating_top_k_softmax": routing.gating_top_k_softmax,
    "npu::npu_moe_gating_top_k": routing.gating_top_k,
    "npu::npu_moe_init_routing_v2": routing.init_routing,
    "npu::npu_moe_token_permute": routing.token_permute,
    "npu::npu_moe_token_unpermute": routing.token_unpermute,
    "npu::npu_top_k_top_p": routing.top_k_top_p,
    # torch_npu keeps `matmul` whole, so all gradients of products come from this one.
    "aten::matmul_backward": products.matmul_backward,
}
