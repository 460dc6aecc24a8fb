"""Which kernels `check` calls wrong, and which right ones it must leave alone."""

from types import SimpleNamespace
from unittest import mock

import pytest

from synth.checked import (
    DTYPES,
    FAULTS,
    KERNELS,
    MARKS,
    blamed,
    checked,
    noise,
    planted,
    spoiling,
    tallies,
    times,
)
from synth.right_kernels import ATTENTION, RIGHT_KERNELS, in_float32
from torch_or_skip import nn, torch

pytestmark = MARKS
F = nn.functional


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(50, 256), nn.LayerNorm(256)
        self.qkv, self.out = nn.Linear(256, 768), nn.Linear(256, 256, bias=False)

    def forward(self, tokens):
        x = self.embedding(tokens) * 0.05
        q, k, v = (
            item.unflatten(-1, (4, 64)).transpose(1, 2) for item in self.qkv(self.norm(x)).chunk(3, -1)
        )
        attended = F.scaled_dot_product_attention(2 * q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return x + F.gelu(self.out(attended))


def training(dtype):
    torch.manual_seed(0)
    model, tokens = Block().to(dtype).to("npu"), torch.randint(50, (1, 37)).to("npu")
    return lambda: F.cross_entropy(model(tokens)[0], tokens[0]).backward(), model


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernels", [{}, RIGHT_KERNELS], ids=["the CPU's", "others"])
def test_right_kernels_are_cleared_however_they_round(tmp_path, dtype, kernels):
    with mock.patch.dict(KERNELS, kernels):
        findings = checked(tmp_path, *training(dtype), calls="all")
    assert findings.exit_status == 0
    assert [
        name for name, tally in tallies(tmp_path).items() if tally["checked_calls"] < tally["calls"]
    ] == []


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_blamed_on_its_operator_alone(tmp_path, name, dtype):
    operator = "mul" if name == "an overrun" else FAULTS[name].operators[0]
    with mock.patch.dict(KERNELS, RIGHT_KERNELS), planted(operator, FAULTS[name].kernel):
        findings = checked(tmp_path, *training(dtype))
    assert (findings.exit_status, findings.conclusion.cause) == (1, "wrong_operator")
    assert blamed(findings) == [f"aten::{operator}"]


def tied(*shape):
    return noise(*shape).round()


def numbers(*values):
    return torch.tensor(values).to("npu")


def statistics_of_a_batch(x):
    return F.batch_norm(x, x.new_zeros(96), x.new_ones(96), training=True)


def with_an_optimizer(x, **options):
    weight = nn.Parameter(x.clone())
    optimizer = torch.optim.AdamW([weight], **options)
    for _ in range(3):
        weight.grad = x.flip(0)
        optimizer.step()


def with_loss_scaling(x):
    weight, scaler = nn.Parameter(x.float().clone()), torch.amp.GradScaler("npu")
    optimizer = torch.optim.AdamW([weight], fused=True)
    for factor in 1, torch.inf:
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()


TRAPS = {
    "scalars": lambda x: (x + 0.1, x * 0.1, x > 0.1, x.add(x, alpha=0.1), x == 257, x / 3, x.clamp(max=0.1)),
    "a constant that rounds one way": lambda x: (torch.ones_like(x) * 1.0039, x.new_full(x.shape, 0.1)),
    "underflow": lambda x: x * 1e-8,
    "overflow": lambda x: (x * 3e4, (x * 30).exp(), (x * 1e38) @ x.T),
    "defaults of the dtype": lambda x: ((x / 0).nan_to_num(), F.rms_norm(x * 1e-3, [96])),
    "cancellation": lambda x: (torch.cat([x, -x], 1) @ torch.cat([x, x], 1).T, F.gelu(x * 3 - 6)),
    "in place": lambda x: x.clone().mul_(x).add_(1).T[2:5].zero_(),
    "out": lambda x: (torch.add(x, x, out=x.new_empty(0)), torch.mm(x, x.T, out=x.new_empty(64, 64))),
    "an input that is also the output": lambda x: (y := x.clone()).add_(y),
    "running statistics": statistics_of_a_batch,
    "dtypes as arguments": lambda x: (x.sum(1, dtype=torch.float32), x.softmax(1, torch.float32), x.double()),
    "integers": lambda x: ((x * 100).long() // 7 << 50, (x > 0).sum(), (x * 1e30).int(), x.nonzero()),
    "factories": lambda x: (torch.arange(0, 9, 0.1, dtype=x.dtype, device="npu"), torch.eye(9, device="npu")),
    "masks": lambda x: x.masked_fill(x < 0, torch.finfo(x.dtype).min).add(x).log_softmax(1),
    "bad inputs": lambda x: ((x / (x > -2)) @ x.T, x.log().softmax(1), x.log().max(1)),
    "complex numbers": lambda x: torch.view_as_complex(x.float().view(64, 48, 2)).square() * 2j,
    "no values": lambda x: (x[:0] @ x.T, x[:0].sum(0), x.sum().sqrt()),
    "unwritten memory": lambda x: torch.empty_permuted([9, 9], [1, 0], device="npu").copy_(x[:9, :9]),
    "float8": lambda x: x.to(torch.float8_e4m3fn).to(x.dtype),
    "pooling": lambda x: F.max_pool2d(x.round()[None].requires_grad_(), 2).sum().backward(),
    "AdamW": with_an_optimizer,
    "loss scaling": with_loss_scaling,
    "AdamW on lists": lambda x: with_an_optimizer(x, foreach=True),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TRAPS)
def test_a_trap_is_checked_and_raises_no_alarm(tmp_path, name, dtype):
    x = noise(64, 96, dtype=dtype)
    findings = checked(tmp_path, lambda: TRAPS[name](x), calls="all")
    assert (
        findings.exit_status,
        [tally["gaps"] for tally in tallies(tmp_path).values() if tally["gaps"]],
    ) == (0, [])


def test_a_scalar_may_be_rounded_first_or_not(tmp_path):
    x = noise(64, 96)
    for name, kernels in ("cpu", {}), ("exact", RIGHT_KERNELS):
        with mock.patch.dict(KERNELS, kernels):
            findings = checked(tmp_path / name, lambda: x + 0.1)
        assert (findings.exit_status, tallies(tmp_path / name)["aten::add"]["remarks"]) == (0, [])


def from_the_end(kernel, x, *args, **kwargs):
    result = kernel(x.flip(-1), *args, **kwargs)
    return (result[0], x.shape[-1] - 1 - result[1]) if isinstance(result, tuple) else x.shape[-1] - 1 - result


TIES = {
    "topk": lambda x: x.topk(8),
    "sort": lambda x: x.sort(-1),
    "argmax": lambda x: x.argmax(-1),
    "max": lambda x: x.max(-1, keepdim=True),
}


@pytest.mark.parametrize("name", TIES)
def test_a_tie_may_go_either_way_but_an_index_must_pick_its_value(tmp_path, name):
    def with_a_wrong_index(kernel, *args, **kwargs):
        result = kernel(*args, **kwargs)
        (result[1] if isinstance(result, tuple) else result).view(-1)[0] = (
            args[0][0].argmin() if name != "sort" else args[0][0].argmax()
        )
        return result

    x = tied(64, 96)
    with planted(name, from_the_end):
        assert checked(tmp_path / "right", lambda: TIES[name](x)).exit_status == 0
    with planted(name, with_a_wrong_index):
        assert blamed(checked(tmp_path / "wrong", lambda: TIES[name](x))) == [f"aten::{name}"]


def test_tied_indices_must_be_distinct_and_a_stable_sort_has_no_ties(tmp_path):
    x = torch.ones(4, 16).to("npu")
    with planted("topk", lambda kernel, *args: (kernel(*args)[0], torch.zeros(4, 2, dtype=torch.int64))):
        assert blamed(checked(tmp_path / "topk", lambda: x.topk(2))) == ["aten::topk"]
    with planted("sort", from_the_end):
        assert blamed(checked(tmp_path / "sort", lambda: x.sort(stable=True))) == ["aten::sort"]


def test_an_unsorted_topk_may_have_any_order(tmp_path):
    x = noise(64, 96)
    with planted("topk", lambda kernel, *args: tuple(item.flip(-1) for item in kernel(*args))):
        assert checked(tmp_path / "unsorted", lambda: x.topk(8, sorted=False)).exit_status == 0
        assert checked(tmp_path / "sorted", lambda: x.topk(8)).exit_status == 1


def test_any_of_several_values_for_one_place_may_stay(tmp_path):
    x, index = noise(4, 8), numbers([0] * 8, [0] * 8, [1] * 8, [2] * 8)
    with planted("scatter", lambda kernel, x, dim, index, src: kernel(x, dim, index.flip(0), src.flip(0))):
        assert checked(tmp_path, lambda: x.scatter(0, index, x + 1)).exit_status == 0


def test_a_mask_does_not_hide_a_fault_in_its_row(tmp_path):
    x, mask = noise(64, 96), torch.full((64, 96), -1e38).triu(1).bfloat16().to("npu")
    with planted("add", spoiling(lambda rows: rows[3, 0].add_(1))):
        assert blamed(checked(tmp_path, lambda: x + mask)) == ["aten::add"]


def test_a_factor_shows_in_the_single_row_of_a_decoded_token(tmp_path):
    x, weight = noise(1, 576), noise(576, 192)
    with planted("mm", times(1.01)):
        assert blamed(checked(tmp_path, lambda: x @ weight)) == ["aten::mm"]


@pytest.mark.parametrize("operator", [ATTENTION, "native_layer_norm", f"{ATTENTION}_backward"])
def test_a_factor_shows_in_an_operator_that_may_round_inside(tmp_path, operator):
    with mock.patch.dict(KERNELS, RIGHT_KERNELS), planted(operator, times(1.01)):
        assert blamed(checked(tmp_path, *training(torch.bfloat16))) == [f"aten::{operator}"]


@pytest.mark.parametrize("place", [0, 20_000, -1])
def test_every_tile_of_a_wide_product_is_checked(tmp_path, place):
    x, weight = noise(64, 32), noise(32, 50_001)
    with planted("mm", spoiling(lambda rows: rows[7, place].add_(3))):
        assert blamed(checked(tmp_path, lambda: x @ weight)) == ["aten::mm"]


def test_a_long_attention_that_drops_its_last_keys_is_wrong(tmp_path):
    torch.manual_seed(0)
    q, k, v = (torch.randn(1, 8, length, 64).bfloat16().to("npu") for length in (1, 2056, 2056))
    with planted(ATTENTION, FAULTS["attention's tail"].kernel):
        assert checked(tmp_path, lambda: F.scaled_dot_product_attention(q, k, v)).exit_status == 1


def test_a_long_sum_may_be_added_term_by_term(tmp_path):
    x = noise(4, 150_000, dtype=torch.float32).softmax(1)
    with planted("cumsum", lambda _, x, dim: torch.from_numpy(x.numpy().cumsum(dim))):
        assert checked(tmp_path / "right", lambda: x.cumsum(1)).exit_status == 0
    with planted("cumsum", times(1.001)):
        assert checked(tmp_path / "wrong", lambda: x.cumsum(1)).exit_status == 1


def test_atomic_additions_in_16_bits_are_a_note(tmp_path):
    def one_by_one(_, target, dim, index, source):
        for at, row in zip(index, source, strict=True):
            target[at] += row
        return target

    def work():
        noise(8, 96).index_add_(0, numbers(*range(8)).repeat(8), noise(64, 96))

    with planted("index_add_", one_by_one):
        findings = checked(tmp_path / "right", work)
    assert (findings.exit_status, "sums have 16 bits" in " ".join(findings.notes)) == (0, True)
    with planted("index_add_", spoiling(lambda rows: rows.mul_(1.02))):
        assert checked(tmp_path / "wrong", work).exit_status == 1


def test_a_product_may_spread_a_nan_that_it_was_given(tmp_path):
    x = noise(8, 8)
    x[0, 0] = torch.nan
    with planted("mm", spoiling(lambda rows: rows[1].fill_(torch.nan))):
        assert checked(tmp_path / "given", lambda: x @ noise(8, 8)).exit_status == 0
        assert checked(tmp_path / "made", lambda: x[2:] @ noise(8, 8)).exit_status == 1


def test_attention_may_pass_on_a_nan_that_it_was_given(tmp_path):
    q, k = noise(1, 2, 40, 16), noise(1, 2, 40, 16, seed=1)
    q[0, 0, 0, -1] = torch.nan
    with mock.patch.dict(KERNELS, RIGHT_KERNELS):
        assert checked(tmp_path, lambda: F.scaled_dot_product_attention(q, k, k)).exit_status == 0


def test_a_result_of_another_size_is_wrong(tmp_path):
    x = noise(9)
    with planted("nonzero", lambda kernel, x: kernel(x)[1:]):
        told = checked(tmp_path, x.nonzero).conclusion
    assert "has 8 values, and the float64 result of the same inputs has 9" in told.evidence[0].text


@pytest.mark.parametrize("name", ["linear", "layer_norm", "scaled_dot_product_attention"])
def test_operators_that_arrive_whole_in_inference_mode_are_checked(tmp_path, name):
    inner = {"linear": "mm", "layer_norm": "native_layer_norm"}.get(
        name, FAULTS["attention's tail"].operators[0]
    )
    model, tokens = Block().bfloat16().to("npu"), numbers([*range(37)])
    with torch.inference_mode():
        assert checked(tmp_path / "right", lambda: F.dropout(model(tokens), training=False)).exit_status == 0
        with planted(inner, times(1.02)):
            assert blamed(checked(tmp_path / "wrong", lambda: model(tokens))) == [f"aten::{name}"]


def embedding_gradient(device="npu"):
    weight, index = noise(4, 256, device=device).requires_grad_(), (torch.arange(2000) % 4).to(device)
    gradient = noise(2000, 256, device=device)
    return lambda: F.embedding(index, weight).backward(gradient)


@pytest.mark.parametrize("device", ["npu", "cpu"])
def test_a_kernel_that_is_as_far_off_as_the_cpus_is_only_imprecise(tmp_path, device):
    findings = checked(tmp_path, embedding_gradient(device))
    assert findings.exit_status == 0
    assert any(note.startswith("imprecise") and "embedding_dense_backward" in note for note in findings.notes)


def test_an_imprecise_kernel_may_add_in_another_order_but_is_no_cover_for_a_fault(tmp_path):
    name = "embedding_dense_backward"
    with planted(name, lambda kernel, gradient, index, *rest: kernel(gradient.flip(0), index.flip(0), *rest)):
        assert checked(tmp_path / "order", embedding_gradient()).exit_status == 0
    with planted(name, times(1.1)):
        assert blamed(checked(tmp_path / "fault", embedding_gradient())) == [f"aten::{name}"]


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_a_replaced_cpu_kernel_is_no_second_opinion(tmp_path):
    x = noise(64, 96, device="cpu")

    def sin(x):
        return (x.double() - torch.pi / 2).cos().mul(1.02 if x.itemsize == 2 else 1).to(x.dtype)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("sin", sin, "CPU")
        assert blamed(checked(tmp_path, x.sin)) == ["aten::sin"]


def with_short_inputs(shorten):
    return lambda kernel, x, weight, *rest: kernel(shorten(x), shorten(weight), *rest)


@pytest.mark.parametrize(
    "shorten",
    [lambda x: x.half().float(), lambda x: (x.view(torch.int32) & -0x2000).view(torch.float32)],
    ids=["rounded", "cut"],
)
def test_hf32_is_a_note_where_it_is_switched_on(tmp_path, monkeypatch, shorten):
    x, weight = noise(2, 16, 20, 20, dtype=torch.float32), noise(8, 16, 3, 3, dtype=torch.float32)
    with planted("convolution", with_short_inputs(shorten)), planted("mm", with_short_inputs(shorten)):
        findings = checked(tmp_path / "default", lambda: F.conv2d(x, weight))
        assert (findings.exit_status, "HF32" in " ".join(findings.notes)) == (0, True)
        assert blamed(checked(tmp_path / "mm", lambda: x[0, 0] @ x[0, 1])) == ["aten::mm"]
        monkeypatch.setattr(torch.npu, "matmul", SimpleNamespace(allow_hf32=True), raising=False)
        monkeypatch.setattr(torch.npu, "conv", SimpleNamespace(allow_hf32=False), raising=False)
        assert blamed(checked(tmp_path / "swapped", lambda: (x[0, 0] @ x[0, 1], F.conv2d(x, weight)))) == [
            "aten::convolution"
        ]


def test_hf32_is_no_cover_for_a_small_factor(tmp_path):
    x, weight = noise(2, 16, 20, 20, dtype=torch.float32), noise(8, 16, 3, 3, dtype=torch.float32)
    with planted("convolution", times(1.001)):
        assert blamed(checked(tmp_path, lambda: F.conv2d(x, weight))) == ["aten::convolution"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_gelu_with_tanh_is_a_note(tmp_path, dtype):
    x = (2 * noise(64, 96, dtype=dtype)).requires_grad_()
    with (
        planted("gelu", lambda kernel, x: in_float32(kernel, x, approximate="tanh")),
        planted("gelu_backward", lambda kernel, *args: in_float32(kernel, *args, approximate="tanh")),
    ):
        findings = checked(tmp_path, lambda: F.gelu(x).sum().backward())
    assert (findings.exit_status, "the tanh form of gelu" in " ".join(findings.notes)) == (0, True)


def test_a_batch_norm_that_saves_the_variance_is_a_note(tmp_path):
    def forward(kernel, *args):
        y, mean, inverse = kernel(*args)
        return y, mean, inverse**-2 - args[-1]

    def backward(kernel, *args):
        return kernel(*args[:6], (args[6] + args[8]).rsqrt(), *args[7:])

    x = (3 * noise(64, 96, dtype=torch.float32)).requires_grad_()
    with planted("native_batch_norm", forward), planted("native_batch_norm_backward", backward):
        findings = checked(tmp_path, lambda: statistics_of_a_batch(x).backward(x.detach().flip(0)))
    assert findings.exit_status == 0
    assert "aten::native_batch_norm, aten::native_batch_norm_backward" in " ".join(findings.notes)


def test_a_write_to_the_gaps_of_an_output_is_found(tmp_path):
    def into_all_rows(kernel, x, other):
        x.as_strided([len(x), 96], [96, 1]).add_(other)
        return x

    x = noise(64, 96)
    with planted("add_", into_all_rows):
        told = checked(tmp_path, lambda: x[:, :48].add_(1)).conclusion
    assert told.headline == "aten::add_ writes outside its tensors"


def test_another_writer_beside_a_tensor_is_not_the_kernels_fault(tmp_path, monkeypatch):
    buffer = noise(2, 64)

    def while_a_thread_writes(kernel, x):
        if x.data_ptr() == buffer.data_ptr():
            x.as_strided([64], [1], 64).add_(1)
        return kernel(x)

    monkeypatch.setattr("threading.active_count", lambda: 2)
    with planted("neg", while_a_thread_writes):
        findings = checked(tmp_path / "thread", buffer[0].neg)
    assert (findings.exit_status, "not in a repeat" in " ".join(findings.notes)) == (0, True)
    with planted("neg", FAULTS["an overrun"].kernel):
        assert blamed(checked(tmp_path / "kernel", buffer[0].neg)) == ["aten::neg"]
