"""Real models with small inputs. Each function takes the attention's implementation."""

import copy
import re
from collections.abc import Callable
from typing import Any

import torch
import transformers

Loaded = tuple[torch.nn.Module, dict[str, torch.Tensor]]
_TEXTS = [
    "The job hung on one rank while all the others waited for it in the night.",
    "The house is wonderful.",
]
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def _load(kind: Any, name: str, attention: str) -> Any:
    return kind.from_pretrained(name, attn_implementation=attention, dtype=torch.float32).eval()


def _tokens(name: str, texts: list[str]) -> dict[str, torch.Tensor]:
    return dict(
        transformers.AutoTokenizer.from_pretrained(name)(texts, return_tensors="pt", padding=len(texts) > 1)
    )


def _noise(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def distilgpt2(attention: str) -> Loaded:
    name = "distilbert/distilgpt2"
    return _load(transformers.AutoModelForCausalLM, name, attention), _tokens(name, _TEXTS[:1])


def minilm(attention: str) -> Loaded:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    return _load(transformers.AutoModel, name, attention), _tokens(name, _TEXTS)


def flan_t5(attention: str) -> Loaded:
    name = "google/flan-t5-small"
    inputs = _tokens(name, _TEXTS[:1]) | {"decoder_input_ids": _tokens(name, _TEXTS[1:])["input_ids"]}
    return _load(transformers.AutoModelForSeq2SeqLM, name, attention), inputs


def resnet(attention: str) -> Loaded:
    model = _load(transformers.AutoModelForImageClassification, "microsoft/resnet-50", "eager")
    return model, {"pixel_values": torch.nn.functional.interpolate(_noise(1, 3, 8, 8), 64, mode="bilinear")}


def whisper(attention: str) -> Loaded:
    """Cut to two seconds of sound."""
    model = _load(transformers.WhisperForConditionalGeneration, "openai/whisper-tiny", attention)
    encoder = model.model.encoder
    model.config.max_source_positions = encoder.config.max_source_positions = 100
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:100])
    tokens = torch.tensor([[50258, 50259, 50359, 50363, 440, 1691]])
    return model, {"input_features": 0.3 * _noise(1, 80, 200), "decoder_input_ids": tokens}


def smollm2(attention: str) -> Loaded:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return _load(transformers.AutoModelForCausalLM, name, attention), _tokens(name, [" ".join(_TEXTS)])


def dinov2(attention: str) -> Loaded:
    return _load(transformers.AutoModel, "facebook/dinov2-small", attention), {
        "pixel_values": _noise(1, 3, 84, 84)
    }


def wav2vec2(attention: str) -> Loaded:
    model = _load(transformers.AutoModelForCTC, "facebook/wav2vec2-base-960h", attention)
    return model, {"input_values": _noise(1, 6000)}


def roberta(attention: str) -> Loaded:
    name = "FacebookAI/roberta-base"
    return _load(transformers.AutoModelForMaskedLM, name, attention), _tokens(name, _TEXTS)


def vit(attention: str) -> Loaded:
    model = _load(transformers.AutoModelForImageClassification, "google/vit-base-patch16-224", attention)
    return model, {
        "pixel_values": torch.nn.functional.interpolate(_noise(1, 3, 16, 16), 224, mode="bilinear")
    }


def with_few_layers(model: torch.nn.Module, count: int) -> torch.nn.Module:
    for path, layers in list(model.named_modules()):
        # T5 and ResNet call the parts of one block its layers.
        if re.search(r"(^|\.)(h|layers|block|encoder\.layer)$", path):
            del layers[count:]
    return model


def converted(model: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    """As transformers loads it: T5 overflows in float16 unless some layers stay in float32."""
    kept = getattr(model, "_keep_in_fp32_modules", None) or () if dtype == torch.float16 else ()
    half = copy.deepcopy(model).to(dtype)
    for path, module in half.named_modules():
        if path.rpartition(".")[2] in kept:
            module.float()
    return half


MODELS: dict[str, Callable[[str], Loaded]] = {
    "distilgpt2": distilgpt2,
    "MiniLM": minilm,
    "flan-t5-small": flan_t5,
    "resnet-50": resnet,
    "whisper-tiny": whisper,
}
UNSEEN_MODELS: dict[str, Callable[[str], Loaded]] = {
    "SmolLM2": smollm2,
    "dinov2-small": dinov2,
    "wav2vec2-base": wav2vec2,
    "roberta-base": roberta,
    "vit-base": vit,
}
"""No rule of `check` was changed for these."""
