"""The terms in which a family says how its Hugging Face checkpoints become GGUF files."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parlour_engine.families.config import Config
from parlour_engine.files.checkpoint_settings import Settings

Array = NDArray[Any]
Rewrite = Callable[[Array, Config], Array]
Keys = dict[str, int | float | str | list[int] | list[bool] | Array]
"""GGUF keys without the architecture's prefix. An array is a tensor, by its whole name."""


@dataclass(frozen=True)
class Rule:
    """Where one module of a checkpoint goes: its `.weight` and `.bias`, or else the tensor of just that name.

    Sources leave out the wrapping, such as `model.`. One with `{}` stands for a module per expert, which are stacked.
    A rewrite keeps the shape, and applies to weight and bias alike.
    """

    source: str
    target: str
    rewrite: Rewrite | None = None
    transposed: bool = False
    """Whether an unquantised matrix is stored with one output per column."""
    rows: Callable[[int], slice] | None = None
    """The outputs to keep, given how many there are."""
    flattened: bool = False
    """Whether a convolution's channels and taps become one axis, as `Builder.conv1d` wants."""


@dataclass(frozen=True)
class ImportRules:
    """Which checkpoints a family takes, and where their settings and tensors go.

    `aliases` gives config.json's own names for the usual ones, and `defaults` what transformers assumes where a key is
    absent. The sources of `layer_tensors` follow `layer_prefix` and the layer's number. Tensors whose names hold one
    of `ignored` are dropped; any other stray one is an error.
    """

    model_types: tuple[str, ...]
    keys: Callable[[Settings], Keys]
    tensors: tuple[Rule, ...]
    layer_tensors: tuple[Rule, ...]
    layer_prefix: str = "layers."
    activations: tuple[str, ...] = ("silu",)
    aliases: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()
    more_tensors: Callable[[Config], Iterable[Rule]] = lambda _: ()
    """Rules that depend on the sizes, such as those of a second stack of layers."""


def interleave_heads(values: Array, config: Config) -> Array:
    """Reorder each head's rows so that rotary pairs (i, i + head_size / 2) become (2i, 2i + 1)."""
    halves = values.reshape(-1, 2, config.layers[0].head_size // 2, *values.shape[1:])
    return halves.swapaxes(1, 2).reshape(values.shape)


def ungroup_qkv(values: Array, config: Config) -> Array:
    """Reorder rows from each KV head's queries, key and value to all queries, all keys, all values."""
    layer = config.layers[0]
    heads = np.arange(layer.heads + 2 * layer.kv_heads).reshape(layer.kv_heads, -1)
    order = np.concatenate([heads[:, :-2].ravel(), heads[:, -2], heads[:, -1]])
    ordered: Array = values.reshape(len(order), -1)[order]
    return ordered.reshape(values.shape)


def plus_one(values: Array, _: Config) -> Array:
    """Some families store a norm's scale as its difference from 1."""
    return values.astype(np.float32) + 1


def outer_rules(norm: Rewrite | None = None) -> tuple[Rule, ...]:
    """The tensors outside the layers, under Llama's names."""
    return Rule("embed_tokens", "token_embd"), Rule("norm", "output_norm", norm), Rule("lm_head", "output")


def attention_rules(rotated: Rewrite | None = None, norm: Rewrite | None = None) -> tuple[Rule, ...]:
    """A layer's attention and the norm before it, under Llama's names."""
    return (
        Rule("input_layernorm", "attn_norm", norm),
        Rule("self_attn.q_proj", "attn_q", rotated),
        Rule("self_attn.k_proj", "attn_k", rotated),
        Rule("self_attn.v_proj", "attn_v"),
        Rule("self_attn.o_proj", "attn_output"),
        Rule("self_attn.q_norm", "attn_q_norm", norm),
        Rule("self_attn.k_norm", "attn_k_norm", norm),
    )


def expert_rules(module: str) -> tuple[Rule, ...]:
    """Experts that are stored one by one, or stacked with gate and up together."""
    return (
        *(Rule(f"{module}.{{}}.{part}_proj", f"ffn_{part}_exps") for part in ("gate", "up", "down")),
        Rule(f"{module}.gate_up_proj", "ffn_gate_exps.weight", rows=lambda count: slice(count // 2)),
        Rule(f"{module}.gate_up_proj", "ffn_up_exps.weight", rows=lambda count: slice(count // 2, None)),
        Rule(f"{module}.down_proj", "ffn_down_exps.weight"),
    )


FEED_FORWARD_RULES = tuple(Rule(f"mlp.{part}_proj", f"ffn_{part}") for part in ("gate", "up", "down"))
FEED_NORM_RULE = Rule("post_attention_layernorm", "ffn_norm")
