"""Qwen2 and Qwen2.5: Llama with half-split rotation, and biases on queries, keys and values."""

from parlour_engine.families.blocks import FeedForward, SelfAttention, embed, output_head, pre_norm_layers
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import decoder_keys
from parlour_engine.families.import_rules import (
    FEED_FORWARD_RULES,
    FEED_NORM_RULE,
    ImportRules,
    attention_rules,
    outer_rules,
)
from parlour_engine.families.positions import rotary_table
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import Pairing, TensorView


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    attention = SelfAttention(rotary_table(net, config, Pairing.HALF_SPLIT))
    return output_head(net, config, pre_norm_layers(net, config, embed(net, config), attention, FeedForward()))


IMPORT_RULES = ImportRules(
    model_types=("qwen2",),
    keys=decoder_keys,
    tensors=outer_rules(),
    layer_tensors=(*attention_rules(), FEED_NORM_RULE, *FEED_FORWARD_RULES),
    defaults={"use_sliding_window": False},
)
