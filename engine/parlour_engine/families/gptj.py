"""GPT-J: parallel branches behind one layer norm, and a rotation of the start of each head."""

from dataclasses import replace

from parlour_engine.families import gpt2
from parlour_engine.families.blocks import FeedForward, SelfAttention, embed, output_head, parallel_layers
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import size_keys
from parlour_engine.families.import_rules import Keys, Rule
from parlour_engine.families.positions import rotary_table
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import GELU_TANH, Pairing, TensorView


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    attention = SelfAttention(rotary_table(net, config, Pairing.INTERLEAVED))
    feed = FeedForward(GELU_TANH, gated=False)
    hidden = parallel_layers(net, config, embed(net, config), attention, feed, ("attn_norm", "attn_norm"))
    return output_head(net, config, hidden)


def _keys(config: Settings) -> Keys:
    return size_keys(config) | {"rope.dimension_count": config.count("rotary_dim", 64)}


IMPORT_RULES = replace(
    gpt2.IMPORT_RULES,
    model_types=("gptj",),
    keys=_keys,
    layer_tensors=(
        Rule("ln_1", "attn_norm"),
        *(Rule(f"attn.{part}_proj", f"attn_{part}") for part in "qkv"),
        Rule("attn.out_proj", "attn_output"),
        Rule("mlp.fc_in", "ffn_up"),
        Rule("mlp.fc_out", "ffn_down"),
    ),
    defaults={"layer_norm_epsilon": 1e-5},
)
