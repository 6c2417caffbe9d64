"""The quantisations that an import can write, and the type that each gives a tensor."""

import re
from dataclasses import dataclass

from gguf import GGML_QUANT_SIZES, LlamaFileType
from gguf import GGMLQuantizationType as Type

from parlour_engine.errors import EngineError

# Small tensors whose errors would count for much: norms, routers, convolution kernels and tables of positions.
_EXACT = re.compile(r"norm|ffn_gate_inp|conv1d|(^|\.)conv\d*\.|position_embd|token_types|rope_|attn_rel_b")
_LAYER_TENSOR = re.compile(r"blk\.(\d+)\.(\w+)\.weight")
_MANY_LAYERS = 80

# What stands in for a type whose blocks do not divide a row. After these comes F16.
_STAND_INS = {Type.Q4_K: Type.Q5_0, Type.Q5_K: Type.Q5_1, Type.Q6_K: Type.Q8_0}


@dataclass(frozen=True)
class Recipe:
    """The types of a file's matrices. The output matrix has its own, because its errors reach the logits unmixed."""

    file_type: LlamaFileType
    matrices: Type
    output: Type
    is_mixed: bool = False
    """Whether the matrices that a model is most sensitive to get more bits."""

    @property
    def bytes_per_weight(self) -> float:
        """About how large a file is for each weight in it."""
        # A mix is largest where its rows are not whole blocks.
        block_size, block_bytes = GGML_QUANT_SIZES[self.output if self.is_mixed else self.matrices]
        return block_bytes / block_size

    def type_for(self, name: str, shape: tuple[int, ...], *, is_output: bool, layers: int, experts: int = 0) -> Type:
        """Choose the type of the tensor with this GGUF name, whose rows are its last axis."""
        if len(shape) < 2 or not name.endswith(".weight") or _EXACT.search(name):
            return Type.F32
        if is_output or name == "per_layer_token_embd.weight":
            wanted = self.output
        elif name == "per_layer_model_proj.weight" and GGML_QUANT_SIZES[self.matrices][0] > 1:
            wanted = Type.F16  # it feeds every layer
        elif self.is_mixed and (parts := _LAYER_TENSOR.fullmatch(name)):
            wanted = _finer_type(parts[2], int(parts[1]), layers, experts) or self.matrices
        else:
            wanted = self.matrices
        choices = (wanted, _STAND_INS.get(wanted, wanted), Type.F16)
        return next(choice for choice in choices if shape[-1] % GGML_QUANT_SIZES[choice][0] == 0)


def _finer_type(role: str, layer: int, layers: int, experts: int) -> Type | None:
    """The exceptions to Q4_K that people expect in a Q4_K_M file."""
    is_value = role in ("attn_v", "attn_qkv")
    if experts == 8:  # beside Mixtral's experts, attention is small enough to keep nearly exact
        if is_value or role == "attn_k":
            return Type.Q8_0
        if role == "attn_output":
            return Type.Q5_K
    inner = range(layers // 8, 7 * layers // 8)
    is_sensitive = layer not in inner or inner.index(layer) % 3 == 2
    if is_sensitive and (is_value or role.startswith("ffn_down")):
        return Type.Q6_K
    return Type.Q5_K if role == "attn_v" and layers >= _MANY_LAYERS else None


RECIPES = {
    "F32": Recipe(LlamaFileType.ALL_F32, Type.F32, Type.F32),
    "F16": Recipe(LlamaFileType.MOSTLY_F16, Type.F16, Type.F16),
    "BF16": Recipe(LlamaFileType.MOSTLY_BF16, Type.BF16, Type.BF16),
    "Q8_0": Recipe(LlamaFileType.MOSTLY_Q8_0, Type.Q8_0, Type.Q8_0),
    "Q4_0": Recipe(LlamaFileType.MOSTLY_Q4_0, Type.Q4_0, Type.Q6_K),
    "Q4_K_M": Recipe(LlamaFileType.MOSTLY_Q4_K_M, Type.Q4_K, Type.Q6_K, is_mixed=True),
}


def recipe_named(quant: str) -> Recipe:
    """Find a recipe by its name, in any letter case."""
    if quant.upper() not in RECIPES:
        raise EngineError(f'Parlour cannot import a model as "{quant}". Choose one of {", ".join(RECIPES)}.')
    return RECIPES[quant.upper()]
