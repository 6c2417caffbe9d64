"""Writes llama GGUF files with seeded random weights, of any shape and weight type."""

from dataclasses import dataclass, field

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTROL_TOKENS = ["<|im_start|>", "<|im_end|>"]

# Where a block keeps its f16 scales. The rest of a block may be any bytes.
HALF_FIELDS = {
    Type.Q4_1: (0, 2),
    Type.Q5_1: (0, 2),
    Type.Q2_K: (80, 82),
    Type.Q3_K: (108,),
    Type.Q4_K: (0, 2),
    Type.Q5_K: (0, 2),
    Type.Q6_K: (208,),
    Type.TQ1_0: (52,),
    Type.TQ2_0: (64,),
}


@dataclass(frozen=True)
class Shape:
    """`types` overrides `weight_type` for the tensors whose names hold its keys."""

    width: int = 64
    feed_forward: int = 96
    layers: int = 2
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 16
    vocabulary: int = 259
    context: int = 4096
    tied: bool = False
    biases: bool = False
    weight_type: Type = Type.Q8_0
    types: dict = field(default_factory=dict)


def has_more_bits(layer, layer_count):
    """Whether Q4_K_M stores this layer's value and down projections as Q6_K."""
    edge = layer_count // 8
    return not edge <= layer < 7 * layer_count // 8 or (layer - edge) % 3 == 2


def random_blocks(rng, kind, count, unit):
    blocks = rng.integers(0, 256, (count, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    scales = (unit * rng.uniform(0.5, 1.5, (count, 1))).astype(np.float16)
    if kind is Type.MXFP4:
        blocks[:, 0] = 128 + np.round(np.log2(scales[:, 0].astype(np.float32)))
    elif kind is Type.NVFP4:
        blocks[:, :4] &= 0x1F
    elif kind is Type.IQ1_M:
        words = blocks[:, 48:].view(np.uint16)
        words[:] = words & 0x0FFF | (scales.view(np.uint16) >> np.arange(0, 16, 4, dtype=np.uint16)) << 12
    else:
        first, *minima = HALF_FIELDS.get(kind, (0,))
        centring = {Type.Q2_K: 1.5, Type.Q4_K: 7.5, Type.Q5_K: 15.5, Type.Q4_1: -7.5, Type.Q5_1: -15.5}.get(kind)
        signs = 1 if minima else rng.choice(np.float16([-1, 1]), scales.shape)
        blocks[:, first : first + 2] = (scales * signs).view(np.uint8)
        for offset in minima:
            blocks[:, offset : offset + 2] = (scales * np.float16(centring)).view(np.uint8)
    return blocks


def random_matrix(rng, kind, rows, columns):
    """A matrix as the file stores it, with every code in use. It about preserves the size of its input."""
    spread = columns**-0.5
    if kind in (Type.F32, Type.F16, Type.BF16):
        return gguf.quantize(rng.standard_normal((rows, columns), np.float32) * np.float32(spread), kind)
    unit = spread / gguf.dequantize(random_blocks(rng, kind, 64, 1.0), kind).std()
    return random_blocks(rng, kind, rows * columns // gguf.GGML_QUANT_SIZES[kind][0], unit).reshape(rows, -1)


def tensor_shapes(shape):
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    matrices = {
        "attn_q": (queries, shape.width),
        "attn_k": (keys, shape.width),
        "attn_v": (keys, shape.width),
        "attn_output": (shape.width, queries),
        "ffn_gate": (shape.feed_forward, shape.width),
        "ffn_up": (shape.feed_forward, shape.width),
        "ffn_down": (shape.width, shape.feed_forward),
    }
    yield "token_embd.weight", (shape.vocabulary, shape.width)
    for layer in range(shape.layers):
        yield f"blk.{layer}.attn_norm.weight", (shape.width,)
        yield f"blk.{layer}.ffn_norm.weight", (shape.width,)
        for name, size in matrices.items():
            yield f"blk.{layer}.{name}.weight", size
            if shape.biases:
                yield f"blk.{layer}.{name}.bias", size[:1]
    yield "output_norm.weight", (shape.width,)
    if not shape.tied:
        yield "output.weight", (shape.vocabulary, shape.width)


def add_vocabulary(writer, size):
    """A token per byte, the ChatML markers, one merge, and padding."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    tokens = [chr(byte if byte in shown else 256 + hidden.index(byte)) for byte in range(256)]
    tokens += [*CONTROL_TOKENS, "~~"]
    types = [gguf.TokenType.CONTROL if token in CONTROL_TOKENS else gguf.TokenType.NORMAL for token in tokens]
    padding = range(len(tokens), size)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens + [f"[PAD{number}]" for number in padding])
    writer.add_token_types(types + [gguf.TokenType.UNUSED] * len(padding))
    writer.add_token_merges(["~ ~"])
    writer.add_bos_token_id(256)
    writer.add_eos_token_id(257)
    writer.add_chat_template(CHATML)


def add_metadata(writer, shape):
    writer.add_context_length(shape.context)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.feed_forward)
    writer.add_block_count(shape.layers)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_layer_norm_rms_eps(1e-5)
    add_vocabulary(writer, shape.vocabulary)


def write_model(path, shape=None, seed=0, architecture="llama", edit=None):
    """Write the file and return its path. `edit(writer, tensors)` may change it first.

    Unless the embeddings are tied, the control tokens have the logit 0, so a reply does not end by itself.
    """
    shape = shape or Shape()
    rng = np.random.default_rng(seed)
    writer = gguf.GGUFWriter(path, architecture)
    add_metadata(writer, shape)

    tensors = {}
    for name, size in tensor_shapes(shape):
        if len(size) == 1:
            tensors[name] = (rng.normal(0 if name.endswith("bias") else 1, 0.2, size).astype(np.float32), Type.F32)
        else:
            kind = next((kind for part, kind in shape.types.items() if part in name), shape.weight_type)
            tensors[name] = (random_matrix(rng, kind, *size), kind)
    if not shape.tied:
        tensors["output.weight"][0][256:258] = 0
    if edit:
        edit(writer, tensors)
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
