"""Qwen3.5 and later, dense or a mixture of experts: gated delta nets, with gated attention in every fourth layer."""

from dataclasses import replace

import numpy as np

from parlour_engine.families.blocks import (
    Experts,
    FeedForward,
    SelfAttention,
    embed,
    output_head,
    pre_norm_layers,
    projections,
)
from parlour_engine.families.config import Config, Layer
from parlour_engine.families.import_keys import expert_keys, head_size, layer_types, size_keys
from parlour_engine.families.import_positions import rope_keys
from parlour_engine.families.import_rules import (
    FEED_FORWARD_RULES,
    Array,
    ImportRules,
    Keys,
    Rule,
    attention_rules,
    expert_rules,
    outer_rules,
    plus_one,
)
from parlour_engine.families.positions import rotary_table
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import IDENTITY, SIGMOID, SILU, Pairing, TensorView

_PERIOD = 4
_UNIT_EPSILON = 1e-6


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    attention = SelfAttention(rotary_table(net, config, Pairing.HALF_SPLIT), head_norms=True)

    def mix(net: Builder, layer: Layer, hidden: TensorView) -> TensorView:
        return _delta_net(net, config, hidden) if net.has("ssm_conv1d") else _gated(attention, net, layer, hidden)

    def feed(net: Builder, layer: Layer, hidden: TensorView) -> TensorView:
        fed = Experts(config)(net, layer, hidden)
        if not net.has("ffn_gate_inp"):
            return fed
        shared_layer = replace(layer, feed_forward=config.size("expert_shared_feed_forward_length"))
        shared = FeedForward(suffix="_shexp")(net, shared_layer, hidden)
        return net.add(fed, net.multiply(net.linear(hidden, "ffn_gate_inp_shexp", 1, SIGMOID), shared))

    return output_head(net, config, pre_norm_layers(net, config, embed(net, config), mix, feed, "post_attention_norm"))


def _gated(attention: SelfAttention, net: Builder, layer: Layer, hidden: TensorView) -> TensorView:
    """Each head's rows in the query matrix are followed by its gate's."""
    size = layer.head_size
    queries, gates = net.allocate_tensor(layer.heads * size), net.allocate_tensor(layer.heads * size)
    halves = ((queries, IDENTITY), (gates, SIGMOID))
    parts = [(half.columns(head * size, size), curve) for head in range(layer.heads) for half, curve in halves]
    if net.has("attn_qkv"):
        parts += [(net.allocate_tensor(layer.kv_heads * size), IDENTITY) for _ in range(2)]
        *_, keys, values = net.linear_parts(hidden, "attn_qkv", parts)
    else:
        net.linear_parts(hidden, "attn_q", parts)
        keys, values = (net.linear(hidden, name, layer.kv_heads * size) for name in ("attn_k", "attn_v"))
    return net.linear(
        net.multiply(gates, attention.mix(net, layer, queries, keys, values)), "attn_output", hidden.width
    )


def _delta_net(net: Builder, config: Config, hidden: TensorView) -> TensorView:
    key_heads, heads, size = (config.size(f"ssm.{key}") for key in ("group_count", "time_step_rank", "state_size"))
    key_width, width = key_heads * size, config.size("ssm.inner_size")
    if heads % key_heads or width % heads:
        raise config.invalid("ssm.time_step_rank", "a multiple of the key heads and a divisor of the inner size")
    projected, output_gate = projections(
        net, hidden, "attn_qkv_gate", {"attn_qkv": (2 * key_width + width, IDENTITY), "attn_gate": (width, SILU)}
    )
    strengths, steps = projections(
        net, hidden, "ssm_beta_alpha", {"ssm_beta": (heads, SIGMOID), "ssm_alpha": (heads, IDENTITY)}
    )
    mixed = net.causal_conv(projected, "ssm_conv1d", config.size("ssm.conv_kernel"), SILU)
    # Keys have length 1, and queries one over the root of the head size.
    queries = net.rms_norm(mixed.columns(0, key_width), np.full(size, 1 / size), _UNIT_EPSILON / size)
    keys = net.rms_norm(mixed.columns(key_width, key_width), np.full(size, size**-0.5), _UNIT_EPSILON / size)
    inputs = queries, keys, mixed.columns(2 * key_width, width)
    recalled = net.delta_scan(
        inputs, (steps, strengths), key_heads, grouped=not config.flag("ssm.v_head_reordered", True)
    )
    return net.linear(
        net.multiply(output_gate, net.norm(recalled, "ssm_norm", width // heads)), "ssm_out", hidden.width
    )


def _keys(config: Settings) -> Keys:
    keys = size_keys(config) | rope_keys(config, head_size(config)) | expert_keys(config)
    recurrent = layer_types(config, "linear_attention", config.count("full_attention_interval", _PERIOD))
    heads = config.count("linear_num_value_heads")
    if "shared_expert_intermediate_size" in config:
        keys["expert_shared_feed_forward_length"] = config.count("shared_expert_intermediate_size")
    return keys | {
        "full_attention_interval": [*recurrent, False].index(False) + 1,
        "rope.dimension_sections": [11, 11, 10, 0],  # which pairs follow an image's axes; text turns them all alike
        "ssm.conv_kernel": config.count("linear_conv_kernel_dim", 4),
        "ssm.group_count": config.count("linear_num_key_heads"),
        "ssm.state_size": config.count("linear_key_head_dim"),
        "ssm.time_step_rank": heads,
        "ssm.inner_size": heads * config.count("linear_value_head_dim"),
    }


def _in_turn(values: Array, config: Config) -> Array:
    """Reorder rows so that value heads take the key heads in turn. In a checkpoint, neighbours share one."""
    key_heads = config.size("ssm.group_count")
    grouped = values.reshape(key_heads, config.size("ssm.time_step_rank") // key_heads, -1)
    return grouped.swapaxes(0, 1).reshape(values.shape)


def _values_in_turn(values: Array, config: Config) -> Array:
    first = len(values) - config.size("ssm.inner_size")
    return np.concatenate([values[:first], _in_turn(values[first:], config)])


IMPORT_RULES = ImportRules(
    model_types=("qwen3_5_text",),
    keys=_keys,
    tensors=outer_rules(plus_one),
    layer_tensors=(
        *attention_rules(norm=plus_one),
        Rule("linear_attn.in_proj_qkv", "attn_qkv", _values_in_turn),
        Rule("linear_attn.conv1d", "ssm_conv1d", _values_in_turn),
        Rule("linear_attn.in_proj_z", "attn_gate", _in_turn),
        Rule("linear_attn.in_proj_a", "ssm_alpha", _in_turn),
        Rule("linear_attn.in_proj_b", "ssm_beta", _in_turn),
        Rule("linear_attn.dt_bias", "ssm_dt.bias", _in_turn),
        Rule("linear_attn.A_log", "ssm_a", lambda logs, config: _in_turn(-np.exp(logs.astype(np.float32)), config)),
        Rule("linear_attn.norm", "ssm_norm"),
        Rule("linear_attn.out_proj", "ssm_out", lambda values, config: _in_turn(values.T, config).T),
        Rule("post_attention_layernorm", "post_attention_norm", plus_one),
        *FEED_FORWARD_RULES,
        Rule("mlp.gate", "ffn_gate_inp"),
        *expert_rules("mlp.experts"),
        *(Rule(f"mlp.shared_expert.{part}_proj", f"ffn_{part}_shexp") for part in ("gate", "up", "down")),
        Rule("mlp.shared_expert_gate", "ffn_gate_inp_shexp"),
    ),
    defaults={"head_dim": 256, "partial_rotary_factor": 0.25},
)
MIXTURE_IMPORT_RULES = replace(IMPORT_RULES, model_types=("qwen3_5_moe_text",))
