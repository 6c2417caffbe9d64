"""Phi-3, Phi-3.5 and Phi-4: one matrix for queries, keys and values, and one for gate and up."""

from parlour_engine.families.blocks import SelfAttention, embed, output_head, pre_norm_layers
from parlour_engine.families.config import Config, Layer
from parlour_engine.families.import_keys import decoder_keys
from parlour_engine.families.import_rules import FEED_NORM_RULE, ImportRules, Rule, outer_rules
from parlour_engine.families.positions import rotary_table
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import IDENTITY, SILU, Pairing, TensorView


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    attention = SelfAttention(rotary_table(net, config, Pairing.HALF_SPLIT))
    return output_head(net, config, pre_norm_layers(net, config, embed(net, config), attention, _feed_forward))


def _feed_forward(net: Builder, layer: Layer, hidden: TensorView) -> TensorView:
    gate, up = net.linear_parts(
        hidden, "ffn_up", [(net.allocate_tensor(layer.feed_forward), curve) for curve in (SILU, IDENTITY)]
    )
    return net.linear(net.multiply(gate, up), "ffn_down", hidden.width)


IMPORT_RULES = ImportRules(
    model_types=("phi3",),
    keys=decoder_keys,
    tensors=outer_rules(),
    layer_tensors=(
        Rule("input_layernorm", "attn_norm"),
        Rule("self_attn.qkv_proj", "attn_qkv"),
        Rule("self_attn.o_proj", "attn_output"),
        FEED_NORM_RULE,
        Rule("mlp.gate_up_proj", "ffn_up"),
        Rule("mlp.down_proj", "ffn_down"),
    ),
    defaults={"rms_norm_eps": 1e-5},
)
