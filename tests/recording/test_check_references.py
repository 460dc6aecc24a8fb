"""The references for fused operators, against kernels that were written apart from them."""

import pytest

import gedump
from synth.checked import DTYPES, MARKS, blamed, checked, noise, planted, tallies, times
from synth.vendor import SCHEMAS
from synth.vendor.calls import CALLS
from torch_or_skip import torch

pytestmark = MARKS
npu, pytree = torch.ops.npu, torch.utils._pytree
KNOWN_CALLS = [name for name in CALLS if not name.endswith("BNSD_BSND pse")]


def on_device(name, dtype):
    op, *rest = CALLS[name](dtype)
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to("npu"), rest)
    return op, args, kwargs


def test_every_operator_has_a_call():
    assert {name.partition("/")[0] for name in CALLS} == set(SCHEMAS)


@pytest.mark.parametrize("name", KNOWN_CALLS)
def test_a_reference_agrees_with_an_independent_kernel(tmp_path, name):
    for dtype in DTYPES:
        op, args, kwargs = on_device(name, dtype)
        with gedump.check(None, tmp_path / str(dtype)):
            op(*args, **kwargs)
        assert gedump.analyze(tmp_path / str(dtype)).conclusion is None


@pytest.mark.parametrize("name", KNOWN_CALLS)
def test_a_reference_finds_a_wrong_first_output(tmp_path, name):
    op, args, kwargs = on_device(name, torch.bfloat16)
    written = [at for at, item in enumerate(op._schema.arguments) if item.alias_info]

    def faulty(kernel, *args, **kwargs):
        result = kernel(*args, **kwargs)
        output = args[written[0]] if result is None else pytree.tree_leaves(result)[0]
        output.copy_(
            output * (1.1 if "gating" in name else 1.03) if output.is_floating_point() else output // 2
        )
        return result

    with planted(op._schema.name.partition("::")[2], faulty):
        assert blamed(checked(tmp_path, lambda: op(*args, **kwargs))) == [op._schema.name]


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("npu_rms_norm", 1),
        ("npu_rms_norm_backward", 1),
        ("npu_add_rms_norm", 2),
        ("npu_dynamic_quant", 1),
        ("npu_moe_gating_top_k_softmax", 1),
        ("npu_moe_gating_top_k_softmax", 2),
        ("npu_moe_gating_top_k", 1),
        ("npu_moe_init_routing_v2", 1),
        ("npu_moe_token_permute", 1),
        ("npu_fusion_attention", 2),
    ],
)
def test_a_reference_finds_a_wrong_later_output(tmp_path, name, output):
    def faulty(kernel, *args, **kwargs):
        result = kernel(*args, **kwargs)
        result[output].view(-1)[1] += 3
        return result

    op, args, kwargs = on_device(next(key for key in CALLS if key.partition("/")[0] == name), torch.bfloat16)
    with planted(name, faulty):
        told = checked(tmp_path, lambda: op(*args, **kwargs)).conclusion
    assert told.evidence[0].text.startswith(f"output [{output}] differs")


def test_a_call_with_an_argument_that_the_reference_does_not_know_is_declined(tmp_path):
    q = noise(1, 2, 8, 16)
    findings = checked(tmp_path, lambda: npu.npu_fusion_attention(q, q, q, 2, "BNSD", sink=q[0, :, 0, 0]))
    assert findings.exit_status == 2
    assert "does not know an argument of npu::npu_fusion_attention (sink)" in findings.problems[0].message


def test_a_gate_may_choose_by_scores_that_it_has_rounded(tmp_path):
    def in_16_bits(kernel, x, k, *, bias, norm_type):
        experts = (x.sigmoid() + bias).topk(k).indices
        weights = x.sigmoid().gather(1, experts)
        return weights / weights.sum(1, keepdim=True), experts.int(), x.float()

    x, bias = noise(256, 64), noise(64) / 10
    with planted("npu_moe_gating_top_k", in_16_bits):
        assert (
            checked(tmp_path, lambda: npu.npu_moe_gating_top_k(x, 8, bias=bias, norm_type=1)).exit_status == 0
        )


def test_attention_with_dropout_is_random(tmp_path):
    q = noise(1, 2, 8, 16)
    checked(tmp_path, lambda: npu.npu_fusion_attention(q, q, q, 2, "BNSD", keep_prob=0.9))
    assert tallies(tmp_path)["npu::npu_fusion_attention"]["gaps"] == {"random": ""}


@pytest.mark.parametrize(
    "shapes", [[(2, 5, 8), (8, 3)], [(5, 8), (2, 8, 3)], [(8,), (8, 3)], [(2, 5, 8), (8,)]]
)
def test_the_reference_for_the_gradients_of_matmul_agrees_with_autograd(shapes):
    from gedump.recording.checking.fused.products import matmul_backward

    x, other = (noise(*shape, dtype=torch.float64, device="cpu").requires_grad_() for shape in shapes)
    grad = torch.randn_like(x @ other)
    expected = torch.autograd.grad(x @ other, (x, other), grad)
    torch.testing.assert_close(matmul_backward(grad, x, other, [True, True]), expected)


_library = torch.library.Library("mylib", "DEF")
_library.define("scale(Tensor self, float factor=2., *, bool negate=False) -> Tensor")
_library.define("scale_into(Tensor x, Tensor(a!) target) -> ()")
_library.impl("scale", lambda x, factor=2.0, *, negate=False: x * (-factor if negate else factor), "CPU")
_library.impl("scale_into", lambda x, target: target.__setitem__(..., x * 2), "CPU")
scale, scale_into = torch.ops.mylib.scale, torch.ops.mylib.scale_into


@pytest.mark.parametrize(
    "reference",
    [
        lambda self, factor: self * factor,
        lambda factor, self: self * factor,
        lambda a, b=5: a * b,
        lambda x: 2 * x,
        lambda x, *, factor, of_a_later_release=1: x * factor * of_a_later_release,
        lambda *args, **kwargs: args[0] * args[1],
    ],
)
def test_a_users_reference_gets_the_arguments_by_name_or_else_by_position(tmp_path, reference):
    x, references = noise(64, 96), {"mylib::scale": reference}
    assert checked(tmp_path / "right", lambda: scale(x), references=references).exit_status == 0
    with planted("scale", times(1.02)):
        assert blamed(checked(tmp_path / "wrong", lambda: scale(x), references=references)) == [
            "mylib::scale"
        ]


@pytest.mark.parametrize("reference", [lambda x, target: target.copy_(2 * x), lambda x, target: 2 * x])
def test_a_users_reference_may_write_its_result_or_return_it(tmp_path, reference):
    x, target, references = noise(64, 96), noise(64, 96, seed=1), {"mylib::scale_into": reference}
    assert checked(tmp_path / "right", lambda: scale_into(x, target), references=references).exit_status == 0
    with planted("scale_into", lambda kernel, x, target: kernel(x.flip(0), target)):
        assert (
            checked(tmp_path / "wrong", lambda: scale_into(x, target), references=references).exit_status == 1
        )


def test_a_custom_kernel_on_the_cpu_is_not_its_own_second_opinion(tmp_path):
    x = noise(64, 96, device="cpu")
    assert blamed(checked(tmp_path, lambda: scale(x), references={"mylib::scale": lambda x: 3 * x})) == [
        "mylib::scale"
    ]


def endless(x):
    while True:
        x = x + 1


@pytest.mark.parametrize(
    ("references", "message"),
    [
        ({}, "no reference for mylib::scale"),
        (
            {"mylib::scale": lambda x, factor: x * factor},
            "does not know an argument of mylib::scale (negate)",
        ),
        ({"mylib::scale": lambda x, negate: 1 / 0}, "(ZeroDivisionError: division by zero)"),
        ({"mylib::scale": lambda x, negate: x[0]}, "gave the shape [96] for [64, 96]"),
        ({"mylib::scale": lambda x, negate: None}, "gave no tensor to compare"),
        ({"mylib::scale": lambda x, negate: endless(x)}, "the reference is too slow for mylib::scale"),
    ],
)
def test_an_operator_without_a_working_reference_gets_no_all_clear(
    tmp_path, monkeypatch, references, message
):
    monkeypatch.setattr("gedump.recording.checking.limits.MAX_SECONDS", 0.5)
    x = noise(64, 96)
    findings = checked(tmp_path, lambda: scale(x, negate=True), references=references)
    assert (findings.exit_status, message in findings.problems[0].message) == (2, True)


@pytest.mark.parametrize(
    "options", [{"calls": "some"}, {"references": {"rope": abs}}, {"references": {"a::b": 1}}]
)
def test_a_wrong_option_is_refused_at_once(tmp_path, options):
    with pytest.raises(ValueError, match="must"):
        gedump.check(None, tmp_path, **options)
