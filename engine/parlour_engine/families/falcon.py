"""Falcon: parallel branches behind one layer norm (7B) or two (40B), or branches in turn with ALiBi (Falcon-RW)."""

from parlour_engine.families.blocks import (
    FeedForward,
    SelfAttention,
    embed,
    output_head,
    parallel_layers,
    pre_norm_layers,
)
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import head_size, size_keys
from parlour_engine.families.import_positions import rope_keys
from parlour_engine.families.import_rules import FEED_NORM_RULE, ImportRules, Keys, Rule, ungroup_qkv
from parlour_engine.families.positions import alibi_slopes, rotary_table
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import GELU, AttentionParams, Pairing, TensorView


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    first = config.layers[0]
    if steepest := config.number("attention.max_alibi_bias"):
        scale = first.head_size**-0.5  # unlike other families, it applies to the slopes too
        attention = SelfAttention(
            scoring=AttentionParams(scale, slopes=net.constant(scale * alibi_slopes(first.heads, steepest)))
        )
    else:
        attention = SelfAttention(rotary_table(net, config, Pairing.HALF_SPLIT))
    feed = FeedForward(GELU, gated=False)
    if net.has("blk.0.ffn_norm"):
        hidden = pre_norm_layers(net, config, embed(net, config), attention, feed)
    else:
        norms = ("attn_norm_2" if net.has("blk.0.attn_norm_2") else "attn_norm", "attn_norm")
        hidden = parallel_layers(net, config, embed(net, config), attention, feed, norms)
    return output_head(net, config, hidden)


def _keys(config: Settings) -> Keys:
    keys = size_keys(config)
    if not config.flag("new_decoder_architecture", False):
        keys["attention.head_count_kv"] = 1 if config.flag("multi_query", True) else keys["attention.head_count"]
    if config.flag("alibi", False):
        return keys | {"attention.max_alibi_bias": 8.0}
    return keys | rope_keys(config, head_size(config))


def layer_rules(attention: str) -> tuple[Rule, ...]:
    """A layer's tensors under Megatron's names, which BLOOM and GPT-NeoX use too."""
    return (
        Rule("input_layernorm", "attn_norm"),
        Rule(f"{attention}.query_key_value", "attn_qkv", ungroup_qkv),
        Rule(f"{attention}.dense", "attn_output"),
        FEED_NORM_RULE,
        Rule("mlp.dense_h_to_4h", "ffn_up"),
        Rule("mlp.dense_4h_to_h", "ffn_down"),
    )


IMPORT_RULES = ImportRules(
    model_types=("falcon",),
    keys=_keys,
    tensors=(Rule("word_embeddings", "token_embd"), Rule("ln_f", "output_norm"), Rule("lm_head", "output")),
    layer_prefix="h.",
    layer_tensors=(*layer_rules("self_attention"), Rule("ln_attn", "attn_norm_2"), Rule("ln_mlp", "attn_norm")),
    activations=("gelu",),
    aliases={
        "hidden_size": "n_embed",
        "num_hidden_layers": "n_layer",
        "num_attention_heads": "n_head",
        "num_key_value_heads": "num_kv_heads",
        "intermediate_size": "ffn_hidden_size",
        "hidden_act": "activation",
    },
    defaults={"tie_word_embeddings": True, "layer_norm_epsilon": 1e-5, "max_position_embeddings": 2048},
)
