"""MPT: ALiBi or learned positions, and an optional clamp on queries, keys and values."""

from parlour_engine.families.blocks import FeedForward, SelfAttention, embed, output_head, pre_norm_layers
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import require, size_keys
from parlour_engine.families.import_rules import ImportRules, Keys, Rule
from parlour_engine.families.positions import alibi_slopes
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import GELU, ActivationKind, AttentionParams, TensorView, limited


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    first = config.layers[0]
    steepest = config.number("attention.max_alibi_bias")
    scoring = AttentionParams(
        scale=config.number("attention.scale", first.head_size**-0.5),
        slopes=net.constant(alibi_slopes(first.heads, steepest)) if steepest else None,
    )
    attention = SelfAttention(
        scoring=scoring, projected=limited(ActivationKind.CLAMP, config.number("attention.clamp_kqv"))
    )
    hidden = embed(net, config, learned_positions=net.has("position_embd"))
    return output_head(net, config, pre_norm_layers(net, config, hidden, attention, FeedForward(GELU, gated=False)))


def _keys(config: Settings) -> Keys:
    attention = config.section("attn_config")
    require(config, logit_scale=False)
    require(attention, prefix_lm=False, qk_ln=False)
    keys = size_keys(config) | {
        "feed_forward_length": int(config.number("expansion_ratio", 4) * config.count("hidden_size")),
        "attention.max_alibi_bias": attention.number("alibi_bias_max", 8) if attention.flag("alibi", True) else 0.0,
    }
    optional = {"attention.clamp_kqv": "clip_qkv", "attention.scale": "softmax_scale"}
    return keys | {key: attention.number(name) for key, name in optional.items() if name in attention}


IMPORT_RULES = ImportRules(
    model_types=("mpt",),
    keys=_keys,
    tensors=(
        Rule("wte", "token_embd"),
        Rule("wpe", "position_embd"),
        Rule("norm_f", "output_norm"),
        Rule("lm_head", "output"),
    ),
    layer_prefix="blocks.",
    layer_tensors=(
        Rule("norm_1", "attn_norm"),
        Rule("attn.Wqkv", "attn_qkv"),
        Rule("attn.out_proj", "attn_output"),
        Rule("norm_2", "ffn_norm"),
        Rule("ffn.up_proj", "ffn_up"),
        Rule("ffn.down_proj", "ffn_down"),
    ),
    aliases={
        "hidden_size": "d_model",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "max_position_embeddings": "max_seq_len",
    },
    defaults={"tie_word_embeddings": True, "layer_norm_epsilon": 1e-5},
)
