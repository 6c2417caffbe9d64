"""LFM2: most layers mix tokens by a short gated convolution, and a few by attention."""

from parlour_engine.families.blocks import FeedForward, SelfAttention, embed, output_head, pre_norm_layers
from parlour_engine.families.config import Config, Layer
from parlour_engine.families.import_keys import decoder_keys, layer_types
from parlour_engine.families.import_rules import ImportRules, Keys, Rule
from parlour_engine.families.positions import rotary_table
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import IDENTITY, Pairing, TensorView


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    attention = SelfAttention(rotary_table(net, config, Pairing.HALF_SPLIT), head_norms=True)

    def mix(net: Builder, layer: Layer, hidden: TensorView) -> TensorView:
        if layer.kv_heads:
            return attention(net, layer, hidden)
        parts = [(net.allocate_tensor(config.width), IDENTITY) for _ in range(3)]
        before, after, signal = net.linear_parts(hidden, "shortconv.in_proj", parts)
        convolved = net.causal_conv(net.multiply(before, signal), "shortconv.conv", config.size("shortconv.l_cache"))
        return net.linear(net.multiply(after, convolved), "shortconv.out_proj", config.width)

    hidden = pre_norm_layers(net, config, embed(net, config), mix, FeedForward())
    return output_head(net, config, hidden, norm="token_embd_norm")


def _keys(config: Settings) -> Keys:
    keys = decoder_keys(config)
    convolved = layer_types(config, "conv", 1)
    if isinstance(full := config.values.get("full_attn_idxs"), list) and "layer_types" not in config:
        convolved = [index not in full for index in range(len(convolved))]
    inner = config.count("block_ff_dim", config.values.get("intermediate_size"))
    if config.flag("block_auto_adjust_ff_dim", True):
        inner = int(int(2 * inner / 3) * config.number("block_ffn_dim_multiplier", 1.0))
        inner += -inner % config.count("block_multiple_of", 256)
    return keys | {
        "feed_forward_length": inner,
        "attention.head_count_kv": [0 if is_conv else config.count("num_key_value_heads") for is_conv in convolved],
        "shortconv.l_cache": config.count("conv_L_cache", 3),
    }


IMPORT_RULES = ImportRules(
    model_types=("lfm2",),
    keys=_keys,
    tensors=(Rule("embed_tokens", "token_embd"), Rule("embedding_norm", "token_embd_norm"), Rule("lm_head", "output")),
    layer_tensors=(
        Rule("operator_norm", "attn_norm"),
        *(Rule(f"self_attn.{part}_proj", f"attn_{part}") for part in "qkv"),
        *(Rule(f"self_attn.{part}_layernorm", f"attn_{part}_norm") for part in "qk"),
        Rule("self_attn.out_proj", "attn_output"),
        *(Rule(f"conv.{part}", f"shortconv.{part}") for part in ("in_proj", "conv", "out_proj")),
        Rule("ffn_norm", "ffn_norm"),
        Rule("feed_forward.w1", "ffn_gate"),
        Rule("feed_forward.w2", "ffn_down"),
        Rule("feed_forward.w3", "ffn_up"),
    ),
    aliases={"rms_norm_eps": "norm_eps", "tie_word_embeddings": "tie_embedding"},
    defaults={"tie_word_embeddings": True, "rms_norm_eps": 1e-5, "rope_theta": 1e6},
)
