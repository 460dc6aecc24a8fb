"""Xenova's ONNX export of all-MiniLM-L6-v2, and one padded sentence."""

import numpy as np

_TOKENS = [101, 1996, 3105, 20659, 2006, 2028, 4635, 2096, 1996, 2500, 4741, 1012, 102]
_IDS = np.int64([_TOKENS + [0] * (128 - len(_TOKENS))])
INPUTS = {"input_ids": _IDS, "attention_mask": np.int64(_IDS > 0), "token_type_ids": np.zeros_like(_IDS)}


def download(name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
