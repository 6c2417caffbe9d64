"""Llama, and the models that share its graph: Mistral, Mixtral, Llama 3 and SmolLM2."""

from parlour_engine.families.blocks import Experts, SelfAttention, embed, output_head, pre_norm_layers
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import decoder_keys
from parlour_engine.families.import_rules import (
    FEED_FORWARD_RULES,
    FEED_NORM_RULE,
    ImportRules,
    Rule,
    attention_rules,
    expert_rules,
    interleave_heads,
    outer_rules,
)
from parlour_engine.families.positions import rotary_table
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import Pairing, TensorView


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    attention = SelfAttention(rotary_table(net, config, Pairing.INTERLEAVED))
    return output_head(net, config, pre_norm_layers(net, config, embed(net, config), attention, Experts(config)))


IMPORT_RULES = ImportRules(
    model_types=("llama", "mistral", "mixtral"),
    keys=decoder_keys,
    tensors=outer_rules(),
    layer_tensors=(
        *attention_rules(interleave_heads),
        FEED_NORM_RULE,
        *FEED_FORWARD_RULES,
        Rule("block_sparse_moe.gate", "ffn_gate_inp"),
        Rule("block_sparse_moe.experts.{}.w1", "ffn_gate_exps"),
        Rule("block_sparse_moe.experts.{}.w2", "ffn_down_exps"),
        Rule("block_sparse_moe.experts.{}.w3", "ffn_up_exps"),
        Rule("mlp.gate", "ffn_gate_inp"),
        *expert_rules("mlp.experts"),
    ),
)
