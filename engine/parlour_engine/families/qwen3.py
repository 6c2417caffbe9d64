"""Qwen3, dense or a mixture of experts: Qwen2 with a norm on each head in place of the biases."""

from dataclasses import replace

from parlour_engine.families import qwen2
from parlour_engine.families.blocks import Experts, SelfAttention, embed, output_head, pre_norm_layers
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import decoder_keys
from parlour_engine.families.import_rules import Keys, Rule, expert_rules
from parlour_engine.families.positions import rotary_table
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import Pairing, TensorView


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    attention = SelfAttention(rotary_table(net, config, Pairing.HALF_SPLIT), head_norms=True)
    return output_head(net, config, pre_norm_layers(net, config, embed(net, config), attention, Experts(config)))


def _mixture_keys(config: Settings) -> Keys:
    return decoder_keys(config) | {"expert_weights_norm": config.flag("norm_topk_prob", False)}


IMPORT_RULES = replace(
    qwen2.IMPORT_RULES, model_types=("qwen3",), defaults={**qwen2.IMPORT_RULES.defaults, "head_dim": 128}
)
MIXTURE_IMPORT_RULES = replace(
    qwen2.IMPORT_RULES,
    model_types=("qwen3_moe",),
    keys=_mixture_keys,
    layer_tensors=(*IMPORT_RULES.layer_tensors, Rule("mlp.gate", "ffn_gate_inp"), *expert_rules("mlp.experts")),
)
