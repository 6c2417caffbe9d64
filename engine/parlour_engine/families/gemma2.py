"""Gemma 2: a norm on both sides of each branch, a window in every other layer, and soft caps."""

import math
from dataclasses import replace

from parlour_engine.families.blocks import FeedForward, SelfAttention, Sublayer, each_layer, embed, output_head
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import head_size, require, size_keys, window_keys
from parlour_engine.families.import_positions import rope_keys
from parlour_engine.families.import_rules import (
    FEED_FORWARD_RULES,
    ImportRules,
    Keys,
    Rewrite,
    Rule,
    attention_rules,
    outer_rules,
    plus_one,
)
from parlour_engine.families.positions import rotary_table
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import GELU_TANH, ActivationKind, AttentionParams, Pairing, TensorView, limited, scaled

WINDOW_PERIOD = 2
_WINDOW = 4096
_LAYERS_AT_27B = 46


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    config = replace(config, default_window=_WINDOW)  # the earliest files do not state it
    scoring = AttentionParams(query_scale(config, _LAYERS_AT_27B), cap=config.number("attn_logit_softcapping", 50.0))
    return sandwich_decoder(net, config, SelfAttention(rotary_table(net, config, Pairing.HALF_SPLIT), scoring), 30.0)


def sandwich_decoder(net: Builder, config: Config, attention: Sublayer, default_cap: float) -> TensorView:
    """The pass that Gemma 2 and 3 share."""
    hidden = net.apply(embed(net, config), scaled(math.sqrt(config.width)))
    for layer in each_layer(net, config):
        mixed = attention(net, layer, net.norm(hidden, "attn_norm"))
        hidden = net.add(hidden, net.norm(mixed, "post_attention_norm"))
        fed = FeedForward(GELU_TANH)(net, layer, net.norm(hidden, "ffn_norm"))
        hidden = net.add(hidden, net.norm(fed, "post_ffw_norm"))
    return output_head(
        net, config, hidden, limited(ActivationKind.SOFT_CAP, config.number("final_logit_softcapping", default_cap))
    )


def query_scale(config: Config, layers_at_27b: int) -> float:
    """Other people's files leave it out. It is one over the root of the head size, except at 27B."""
    layer = config.layers[0]
    size = config.width / layer.heads if len(config.layers) == layers_at_27b else layer.head_size
    return config.number("attention.scale", 1 / math.sqrt(size))


def scale_keys(config: Settings, *caps: str) -> Keys:
    """The query scale, and those of the named soft caps that are set."""
    require(config, use_bidirectional_attention=False)
    keys: Keys = {"attention.scale": config.number("query_pre_attn_scalar", 256) ** -0.5}
    return keys | {cap: config.number(cap) for cap in caps}


def _keys(config: Settings) -> Keys:
    keys = size_keys(config) | rope_keys(config, head_size(config)) | window_keys(config, WINDOW_PERIOD)
    return keys | scale_keys(config, "attn_logit_softcapping", "final_logit_softcapping")


def layer_rules(norm: Rewrite | None) -> tuple[Rule, ...]:
    """A layer's tensors, in every Gemma."""
    return (
        *attention_rules(norm=norm),
        Rule("post_attention_layernorm", "post_attention_norm", norm),
        Rule("pre_feedforward_layernorm", "ffn_norm", norm),
        Rule("post_feedforward_layernorm", "post_ffw_norm", norm),
        *FEED_FORWARD_RULES,
    )


DEFAULTS = {
    "tie_word_embeddings": True,
    "head_dim": 256,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "sliding_window": _WINDOW,
}
IMPORT_RULES = ImportRules(
    model_types=("gemma2",),
    keys=_keys,
    tensors=outer_rules(plus_one),
    layer_tensors=layer_rules(plus_one),
    activations=("gelu_pytorch_tanh",),
    aliases={"hidden_act": "hidden_activation"},
    defaults={**DEFAULTS, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
)
