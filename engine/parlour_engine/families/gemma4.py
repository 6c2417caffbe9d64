"""Gemma 4: heads that differ by layer, layers that borrow keys, an input for each layer, and experts beside the MLP."""

import math
from dataclasses import replace

import numpy as np

from parlour_engine.families import gemma2, gemma3
from parlour_engine.families.blocks import Experts, FeedForward, SelfAttention, each_layer, embed, output_head
from parlour_engine.families.config import Config, Layer
from parlour_engine.families.import_keys import expert_keys, head_size, layer_types, size_keys
from parlour_engine.families.import_rules import Keys, Rule, expert_rules, outer_rules
from parlour_engine.families.positions import rotary_table, sliding_rotary_table
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import GELU_TANH, ActivationKind, AttentionParams, Pairing, TensorView, limited, scaled

_UNIFIED = "gemma4_unified_text"
"""Gemma 4 12B, which has no input for each layer."""


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    full, sliding = rotary_table(net, config, Pairing.HALF_SPLIT), sliding_rotary_table(net, config)
    owners = len(config.layers) - config.size("attention.shared_kv_layers", 0, maximum=len(config.layers) - 1)
    hidden = net.apply(embed(net, config), scaled(math.sqrt(config.width)))
    extra = config.size("embedding_length_per_layer_input", 0)
    layer_inputs = _layer_inputs(net, config, hidden, extra) if extra else None
    states: dict[int, int] = {}  # the latest for each size of window
    for layer in each_layer(net, config):
        attention = SelfAttention(sliding if layer.window else full, AttentionParams(1.0), head_norms=True)
        normed = net.norm(hidden, "attn_norm")
        if net.has("attn_qkv"):
            queries, keys, values = attention.project(net, layer, normed)
        else:
            queries = net.linear(normed, "attn_q", layer.heads * layer.head_size)
            if layer.index < owners:
                keys = net.linear(normed, "attn_k", layer.kv_heads * layer.head_size)
                values = net.linear(normed, "attn_v", keys.width) if net.has("attn_v") else keys
        if layer.index < owners:
            states[layer.window] = attention.write_kv_cache(
                net, layer, keys, net.rms_norm(values, np.ones(layer.head_size))
            )
        elif layer.window not in states:
            raise config.invalid("attention.shared_kv_layers", "small enough to leave a layer of each type")
        else:
            net.ignore("attn_k", "attn_v")
        mixed = net.linear(attention.read(net, layer, queries, states[layer.window]), "attn_output", config.width)
        hidden = net.add(hidden, net.norm(mixed, "post_attention_norm"))
        hidden = net.add(hidden, net.norm(_feed_forward(net, config, layer, hidden), "post_ffw_norm"))
        if layer_inputs:
            gate = net.linear(hidden, "inp_gate", extra, GELU_TANH)
            gated = net.multiply(gate, layer_inputs.columns(layer.index * extra, extra))
            hidden = net.add(hidden, net.norm(net.linear(gated, "proj", config.width), "post_norm"))
        if net.has("layer_output_scale"):
            hidden = net.apply(hidden, scaled(float(net.read("layer_output_scale.weight", 1)[0])))
    return output_head(net, config, hidden, limited(ActivationKind.SOFT_CAP, config.number("final_logit_softcapping")))


def _layer_inputs(net: Builder, config: Config, embedded: TensorView, size: int) -> TensorView:
    width = len(config.layers) * size
    looked_up = net.apply(net.gather("per_layer_token_embd", config.vocabulary, width), scaled(math.sqrt(size)))
    projected = net.linear(embedded, "per_layer_model_proj", width, scaled(config.width**-0.5))
    return net.apply(net.add(looked_up, net.norm(projected, "per_layer_proj_norm", size)), scaled(2**-0.5))


def _feed_forward(net: Builder, config: Config, layer: Layer, hidden: TensorView) -> TensorView:
    dense = FeedForward(GELU_TANH)(net, layer, net.norm(hidden, "ffn_norm"))
    if not net.has("ffn_gate_inp"):
        return dense
    expert_input = net.norm(hidden, "pre_ffw_norm_2")
    router_input = net.rms_norm(hidden, net.read("ffn_gate_inp.scale", config.width) * config.width**-0.5)
    routed = Experts(config, GELU_TANH).routed(net, layer, expert_input, router_input)
    return net.add(net.norm(dense, "post_ffw_norm_1"), net.norm(routed, "post_ffw_norm_2"))


def _keys(config: Settings) -> Keys:
    keys = size_keys(config)
    if config.values.get("use_bidirectional_attention") == "all":
        raise config.invalid("use_bidirectional_attention", 'absent or "vision"')
    sliding = [*layer_types(config, "sliding_attention", gemma3.WINDOW_PERIOD)[:-1], False]
    # Newer checkpoints state the full layers' heads layer by layer.
    by_layer = config.section("per_layer_config")
    full = by_layer.section(max(by_layer.values, default=""))
    size, full_size = head_size(config), head_size(config, "global_head_dim")
    kv_heads = config.count("num_key_value_heads")
    full_kv_heads = (
        config.count("num_global_key_value_heads", kv_heads) if config.flag("attention_k_eq_v", False) else kv_heads
    )
    if "per_layer_config" in config:
        full_size, full_kv_heads = full.count("head_dim", size), full.count("num_key_value_heads", kv_heads)
    shared = config.count("num_kv_shared_layers") if config.values.get("num_kv_shared_layers") else 0
    doubled = shared if config.flag("use_double_wide_mlp", False) else 0
    inner = config.count("intermediate_size")
    is_unified = config.text("model_type") == _UNIFIED
    has_extra = config.values["hidden_size_per_layer_input"] and not is_unified
    keys |= gemma3.rotation_keys(config, full_size) | {
        "feed_forward_length": [inner] * (len(sliding) - doubled) + [2 * inner] * doubled,
        "embedding_length_per_layer_input": config.count("hidden_size_per_layer_input") if has_extra else 0,
        "attention.head_count_kv": [kv_heads if slides else full_kv_heads for slides in sliding],
        "attention.sliding_window": config.count("sliding_window", 1024 if is_unified else 512),
        "attention.sliding_window_pattern": sliding,
        "attention.shared_kv_layers": shared,
        "attention.key_length": full_size,
        "attention.value_length": full_size,
        "attention.key_length_swa": size,
        "attention.value_length_swa": size,
        "rope.dimension_count_swa": size,
    }
    if "final_logit_softcapping" in config:
        keys["final_logit_softcapping"] = config.number("final_logit_softcapping")
    return keys | expert_keys(config) if config.flag("enable_moe_block", False) else keys


IMPORT_RULES = replace(
    gemma2.IMPORT_RULES,
    model_types=("gemma4_text", _UNIFIED),
    keys=_keys,
    tensors=(
        *outer_rules(),
        Rule("embed_tokens_per_layer", "per_layer_token_embd"),
        Rule("per_layer_model_projection", "per_layer_model_proj"),
        Rule("per_layer_projection_norm", "per_layer_proj_norm"),
    ),
    layer_tensors=(
        *gemma2.layer_rules(None),
        Rule("layer_scalar", "layer_output_scale.weight"),
        Rule("per_layer_input_gate", "inp_gate"),
        Rule("per_layer_projection", "proj"),
        Rule("post_per_layer_input_norm", "post_norm"),
        Rule("router.proj", "ffn_gate_inp"),
        Rule("router.scale", "ffn_gate_inp.scale"),
        Rule("router.per_expert_scale", "ffn_down_exps.scale"),
        Rule("pre_feedforward_layernorm_2", "pre_ffw_norm_2"),
        Rule("post_feedforward_layernorm_1", "post_ffw_norm_1"),
        Rule("post_feedforward_layernorm_2", "post_ffw_norm_2"),
        *expert_rules("experts"),
    ),
    aliases={"hidden_act": "hidden_activation", "num_experts_per_tok": "top_k_experts"},
    defaults={
        **gemma2.DEFAULTS,
        "sliding_window": None,
        "global_head_dim": 512,
        "hidden_size_per_layer_input": 256,
        "rope_parameters": {
            "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}
        },
    },
)
