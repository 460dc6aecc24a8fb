"""A model and its port, each recorded by `watch`."""

import json

import pytest

import gedump
from torch_or_skip import nn, torch

pytestmark = pytest.mark.torch
F = nn.functional
WIDTH = 64


@pytest.fixture
def compare(tmp_path):
    """Each run is a model and a function that calls it."""

    def record_and_compare(mine, golden, run, **options):
        for side, model in ("mine", mine), ("golden", golden):
            torch.manual_seed(1)
            with torch.no_grad(), gedump.watch(model, tmp_path / side, **{"tensors": True} | options):
                run(model)
        return gedump.compare(tmp_path / "mine", tmp_path / "golden")

    return record_and_compare


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps = 1e-6

    def forward(self, x, residual=None):
        total = x.float() if residual is None else x.float() + residual
        y = (total * torch.rsqrt(total.square().mean(-1, keepdim=True) + self.eps)).to(x.dtype)
        return y if residual is None else (y, total.to(x.dtype))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.attention = Norm(), nn.Linear(WIDTH, WIDTH)
        self.between, self.mlp = Norm(), nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.SiLU())

    def forward(self, x):
        x = x + self.attention(self.before(x))
        return x + self.mlp(self.between(x))

    def ported(self, positions, x, residual):
        """As in vLLM, each norm adds the residual."""
        x, residual = (self.before(x), x) if residual is None else self.before(x, residual)
        x, residual = self.between(self.attention(x), residual)
        return self.mlp(x), residual


class Decoder(nn.Module):
    def __init__(self, is_ported):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.layers = nn.Embedding(200, WIDTH), nn.ModuleList(Layer() for _ in range(3))
        self.norm, self.head = Norm(), nn.Linear(WIDTH, 200)
        for item in (self, *self.layers) if is_ported else ():
            item.forward = item.ported

    def forward(self, ids):
        x = self.embed(ids)
        for layer in self.layers:
            x = layer(x)
        return self.head(self.norm(x))

    def ported(self, ids):
        x, residual = self.embed(ids.flatten()), None
        for layer in self.layers:
            x, residual = layer(torch.arange(len(x)), x, residual)
        return self.head(self.norm(x, residual)[0])


FAULTS = {
    "none": lambda model: None,
    "layers.2.attention.Linear": lambda model: model.layers[2].attention.weight.data.mul_(1.1),
    "layers.1.before.Norm": lambda model: setattr(model.layers[1].before, "eps", 1.0),
    "layers.1.mlp.1.SiLU": lambda model: setattr(model.layers[1].mlp[1], "forward", F.relu),
}


@pytest.mark.parametrize("options", [{}, {"tensors": False}, {"operators": True}], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_port_that_adds_the_residual_in_its_norms_shows_only_its_faults(
    compare, tmp_path, fault, dtype, options
):
    port = Decoder(is_ported=True).to(dtype)
    FAULTS[fault](port)
    result = compare(
        port, Decoder(False).to(dtype), lambda model: model(torch.randint(200, (2, 9))), **options
    )
    if fault == "none":
        assert (result.exit_status, "does not reach the outputs" in "".join(result.notes)) == (0, True)
        return
    parents = json.loads(next((tmp_path / "mine").rglob("construct.json")).read_text())
    name = result.first_divergence.op_name
    assert f"Module.{fault}.forward.0" in (name, parents[name])


def test_a_fused_norm_keeps_the_blame_if_its_reader_has_no_twin(compare):
    port = Decoder(is_ported=True)
    layer = port.layers[1]
    layer.between.eps, layer.fused = 1.0, layer.mlp
    del layer.mlp
    layer.mlp = layer.fused.__call__
    result = compare(port, Decoder(False), lambda model: model(torch.randint(200, (2, 9))))
    assert result.first_divergence.op_name == "Module.layers.1.between.Norm.forward.0"


def test_a_setting_of_a_module_that_differs_is_named(compare):
    mine = Norm()
    mine.eps = 0.5
    first = compare(mine, Norm(), lambda model: model(torch.randn(4, WIDTH))).first_divergence
    assert (first.arguments, first.inputs_agreed) == (["eps"], None)
    assert "eps is 0.5 in mine, and 1e-06 in golden" in first.evidence


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ({"scale": 1.0}, "scale is 1.0 in mine, and not given in golden"),
        ({"is_causal": True}, "is_causal is True in mine, and not given in golden"),
        ({"attn_mask": torch.eye(9)}, "attn_mask is a tensor in mine, and not given in golden"),
    ],
)
def test_an_operators_argument_that_differs_is_named(compare, given, told):
    mine = Calling(lambda q: F.scaled_dot_product_attention(q, q, q, **given))
    golden = Calling(lambda q: F.scaled_dot_product_attention(q, q, q))
    result = compare(mine, golden, lambda model: model(torch.randn(1, 2, 9, 8) / 2), operators=True)
    assert (told in result.first_divergence.evidence, result.first_divergence.inputs_agreed) == (True, None)


def test_tensors_pair_by_keyword_whatever_their_order(compare):
    def outer(call):
        model = Calling(lambda x: call(model.inner, x, x.exp()))
        model.inner = Calling(lambda a, b: a - b)
        return model

    mine, golden = outer(lambda inner, a, b: inner(b=b, a=a)), outer(lambda inner, a, b: inner(a=a, b=b))
    result = compare(mine, golden, lambda model: model(torch.randn(9)))
    assert max(tensor.max_absolute_error for tensor in result.tensors) == 0


def test_a_users_text_is_not_recorded_and_is_no_input_that_agrees(compare, tmp_path):
    runs = Calling(lambda x, prompt: 2 * x), Calling(lambda x, prompt: x + 0)
    first = compare(*runs, lambda model: model(torch.randn(9), prompt="my secret plan")).first_divergence
    assert (first.inputs_agreed, "its input prompt was not recorded" in first.evidence) == (None, True)
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("dump.json"))


def test_a_module_with_buffers_has_inputs_that_were_not_recorded(compare):
    mine = nn.BatchNorm1d(8).eval()
    mine.running_var += 1
    first = compare(mine, nn.BatchNorm1d(8).eval(), lambda model: model(torch.randn(9, 8))).first_divergence
    assert (first.inputs_agreed, "its input running_var was not recorded" in first.evidence) == (None, True)


@torch.library.custom_op("ported::store", mutates_args=["key_cache"])
def store(key: torch.Tensor, key_cache: torch.Tensor) -> None:
    key_cache[store.shift : store.shift + len(key)] = key


@torch.library.custom_op("ported::attend", mutates_args=[])
def attend(query: torch.Tensor, key_cache: torch.Tensor) -> torch.Tensor:
    return query @ key_cache[: len(query)].T


@torch.library.custom_op("ported::negate", mutates_args=["x"])
def negate(x: torch.Tensor) -> None:
    x.as_strided((len(x), x.shape[1] + store.shift), x.stride()).neg_()


@torch.library.custom_op("ported::twice", mutates_args=["output"])
def twice(x: torch.Tensor, output: torch.Tensor) -> None:
    output[:] = 2 * x.as_strided(x.shape, (x.shape[1], 1) if store.shift else x.stride())


def with_and_without_a_shift(function):
    def shifted(shift):
        def forward(x):
            store.shift = shift
            return function(x)

        return Calling(forward)

    return shifted(1), shifted(0), lambda model: model(torch.randn(8, 16))


def test_the_writer_of_a_cache_is_named_beside_its_reader(compare):
    def decode(x):
        store(x, pool := torch.zeros(32, 16))
        return attend(x, pool)

    first = compare(*with_and_without_a_shift(decode), operators=True).first_divergence
    assert (first.op_name, first.writer, first.inputs_agreed) == (
        "ported.attend.0.forward",
        "ported.store.0.forward",
        None,
    )


def test_the_last_writer_of_a_buffer_is_named_for_its_neighbour(compare):
    def rotate(x):
        q, k = (x + 1).chunk(2, -1)
        negate(q)
        return q @ k.T

    first = compare(*with_and_without_a_shift(rotate), operators=True).first_divergence
    assert (first.inputs_agreed, first.writer) == (False, "ported.negate.0.forward")


def test_a_strided_input_is_named_and_the_old_content_of_an_output_is_no_input(compare):
    def with_old_content(x):
        twice(x[:, :8], buffers[store.shift])
        return torch.add(buffers[store.shift], 1, out=buffers[2 + store.shift])

    buffers = [torch.randn(8, 8) for _ in range(4)]
    first = compare(*with_and_without_a_shift(with_old_content), operators=True).first_divergence
    assert (first.op_name, first.inputs_agreed) == ("ported.twice.0.forward", True)
    assert "input 0 is not contiguous in mine: it has shape [8, 8] and strides [16, 1]" in first.evidence


@pytest.mark.parametrize("options", [{}, {"operators": True}], ids=str)
def test_buffers_with_other_old_content_are_no_difference(compare, options):
    def model_with(old):
        model = Calling(lambda x: model.inner(x, old).exp())
        model.inner = Calling(lambda x, result: torch.add(x, 1, out=result))
        return model

    runs = model_with(torch.full([99], torch.nan)), model_with(torch.randn(99))
    assert compare(*runs, lambda model: model(torch.randn(99)), **options).exit_status == 0


def generator(scores, choose=torch.argmax):
    """In its third call, tokens 7 and 9 get these scores."""
    torch.manual_seed(0)
    layers, calls = nn.Sequential(nn.Embedding(500, WIDTH), nn.Linear(WIDTH, 500)).bfloat16(), iter(range(9))

    def forward(tokens):
        logits = layers(tokens)
        if next(calls) == 2:
            logits[1, -1, [7, 9]] = torch.tensor(scores, dtype=torch.bfloat16)
        return logits

    model = Calling(forward)
    model.layers, model.choose = layers, choose
    return model


def generate(model):
    tokens = torch.tensor([[1, 2], [3, 4]])
    for _ in range(5):
        tokens = torch.cat([tokens, model.choose(model(tokens)[:, -1], -1)[:, None]], 1)


@pytest.mark.parametrize("options", [{}, {"operators": True}], ids=str)
def test_tokens_that_differ_after_a_near_tie_have_no_culprit(compare, options):
    first = compare(generator([4, 4.03]), generator([4.03, 4]), generate, **options).first_divergence
    assert first.cause == "tie"
    assert "mine has 9 and golden 7" in first.evidence[0]


def test_a_wrong_choice_from_equal_logits_is_no_tie(compare):
    first = compare(generator([5, 4], torch.argmin), generator([5, 4]), generate).first_divergence
    assert (first.cause, first.inputs_agreed) == ("jump", False)


def experts(nudge):
    """Token 3 has nearly equal scores for experts 0 and 1."""

    def route(x):
        scores = x[:, :4].clone()
        scores[3, :2] = torch.tensor([9, 9 + nudge], dtype=x.dtype)
        return scores, scores.argmax(-1)

    model = Calling(lambda x: model.act(x * (1 + model.router(x)[1][:, None])))
    model.router, model.act = Calling(route), nn.SiLU()
    return model


def test_a_router_that_breaks_a_near_tie_the_other_way_is_no_culprit(compare):
    result = compare(experts(0.06), experts(-0.06), lambda model: model(torch.randn(9, WIDTH).bfloat16()))
    assert (result.first_divergence.cause, result.first_divergence.op_name) == (
        "tie",
        "Module.router.Calling.forward.0",
    )


def gated(activation, is_fused):
    torch.manual_seed(0)

    def forward(x):
        both = model.up(x)
        return model.down(model.act(both) if is_fused else model.act(both[:, :WIDTH]) * both[:, WIDTH:])

    model = Calling(forward)
    model.up, model.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(WIDTH, WIDTH)
    model.act = Calling((lambda x: activation(x[:, :WIDTH]) * x[:, WIDTH:]) if is_fused else activation)
    return model


@pytest.mark.parametrize(
    ("activation", "culprit"), [(F.silu, None), (F.relu, "Module.act.Calling.forward.0")]
)
def test_a_fused_activation_is_judged_by_what_the_next_layer_gets(compare, activation, culprit):
    runs = gated(activation, is_fused=True).bfloat16(), gated(F.silu, is_fused=False)
    result = compare(*runs, lambda model: model(torch.randn(9, WIDTH).to(model.up.weight.dtype)))
    assert (result.exit_status, result.first_divergence and result.first_divergence.op_name) == (
        bool(culprit),
        culprit,
    )


def test_a_number_that_differs_is_a_note_if_rounding_hides_its_effect(compare):
    mine = Norm()
    mine.eps = 1e-5
    result = compare(mine, Norm(), lambda model: model(torch.randn(4, WIDTH).bfloat16()))
    assert (result.exit_status, result.notes[-1]) == (
        0,
        "Module.Norm.forward.0: eps is 1e-05 in mine, and 1e-06 in golden",
    )


def test_a_weight_that_nothing_uses_may_differ(compare):
    runs = gated(F.silu, is_fused=False).bfloat16(), gated(F.silu, is_fused=False)
    for seed, model in enumerate(runs):
        model.unused = nn.Parameter(torch.randn(9) + seed)
    assert (
        compare(*runs, lambda model: model(torch.randn(9, WIDTH).to(model.up.weight.dtype))).exit_status == 0
    )


@pytest.mark.parametrize("is_quantized", [True, False])
def test_a_weight_in_int8_explains_the_error_of_quantizing(compare, is_quantized):
    golden, mine = nn.Linear(WIDTH, WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
    steps = (golden.weight.data * 1000).round()
    mine.weight = nn.Parameter(steps.char() if is_quantized else golden.weight.data, requires_grad=False)
    mine.forward = lambda x: x @ steps.T / 1000
    assert compare(mine, golden, lambda model: model(torch.randn(9, WIDTH))).exit_status == (not is_quantized)
