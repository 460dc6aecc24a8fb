import pytest

from gedump.values.operators import Kind, kind_of


@pytest.mark.parametrize(
    ("op_type", "kind"),
    [
        ("ConcatV2D", Kind.MOVING),
        ("PadV3D", Kind.MOVING),
        ("GatherV2D", Kind.PICKING),
        ("ReduceSumD", Kind.REDUCING),
        ("Conv2D", Kind.PRODUCT),
        ("Conv3DV2", Kind.PRODUCT),
        ("InstanceNorm1d", Kind.NORMALIZING),
    ],
)
def test_a_final_d_may_mark_a_variant_or_dimensions(op_type, kind):
    assert kind_of(op_type) is kind


@pytest.mark.parametrize(
    ("op_type", "kind"),
    [
        ("ResizeBilinearV2", Kind.UNKNOWN),
        ("Functional.upsample_bilinear2d", Kind.UNKNOWN),
        ("aten::upsample_trilinear3d", Kind.UNKNOWN),
        ("Renorm", Kind.UNKNOWN),
        ("QKVParallelLinear", Kind.PRODUCT),
        ("Conv2D", Kind.PRODUCT),
        ("npu_add_rms_norm", Kind.NORMALIZING),
        ("LlamaRMSNorm", Kind.NORMALIZING),
    ],
)
def test_only_a_whole_last_word_gives_an_unlisted_operator_a_kind(op_type, kind):
    assert kind_of(op_type) is kind
