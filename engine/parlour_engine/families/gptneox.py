"""GPT-NeoX and Pythia: a partial rotation, and branches in parallel or in turn."""

from parlour_engine.families import falcon, gpt2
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
from parlour_engine.families.import_rules import ImportRules, Keys, Rule
from parlour_engine.families.positions import rotary_table
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import GELU, GELU_TANH, Pairing, TensorView


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    attention = SelfAttention(rotary_table(net, config, Pairing.HALF_SPLIT))
    feed = FeedForward(GELU_TANH if config.flag("gelu_tanh", False) else GELU, gated=False)
    if config.flag("use_parallel_residual", True):
        hidden = parallel_layers(net, config, embed(net, config), attention, feed, ("attn_norm", "ffn_norm"))
    else:
        hidden = pre_norm_layers(net, config, embed(net, config), attention, feed)
    return output_head(net, config, hidden)


def _keys(config: Settings) -> Keys:
    keys = size_keys(config) | rope_keys(config, head_size(config))
    keys["use_parallel_residual"] = config.flag("use_parallel_residual", True)
    return keys | {"gelu_tanh": config.text("hidden_act", "gelu") != "gelu"}


IMPORT_RULES = ImportRules(
    model_types=("gpt_neox",),
    keys=_keys,
    tensors=(
        Rule("embed_in", "token_embd"),
        Rule("final_layer_norm", "output_norm"),
        Rule("embed_out", "output"),
        Rule("lm_head", "output"),
    ),
    layer_tensors=falcon.layer_rules("attention"),
    activations=("gelu", *gpt2.IMPORT_RULES.activations),
    aliases={
        "layer_norm_epsilon": "layer_norm_eps",
        "partial_rotary_factor": "rotary_pct",
        "rope_theta": "rotary_emb_base",
    },
    defaults={"layer_norm_epsilon": 1e-5, "partial_rotary_factor": 0.25},
    ignored=(".attention.bias", ".attention.masked_bias"),
)
