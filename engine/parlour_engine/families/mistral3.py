"""Mistral 3 and Ministral 3: Llama, with queries that grow with their position."""

from dataclasses import replace

from parlour_engine.families import llama
from parlour_engine.families.blocks import Experts, SelfAttention, embed, output_head, pre_norm_layers
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import decoder_keys
from parlour_engine.families.import_positions import rope_section
from parlour_engine.families.import_rules import Keys
from parlour_engine.families.positions import rotary_table
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import AttentionParams, Pairing, TensorView


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    scoring = AttentionParams(
        scale=config.number("attention.scale", config.layers[0].head_size ** -0.5),
        growth=config.number("attention.temperature_scale"),
        growth_period=config.original_context,
    )
    attention = SelfAttention(rotary_table(net, config, Pairing.INTERLEAVED), scoring)
    return output_head(net, config, pre_norm_layers(net, config, embed(net, config), attention, Experts(config)))


def _keys(config: Settings) -> Keys:
    keys, rope = decoder_keys(config), rope_section(config)
    if rope.values.get("llama_4_scaling_beta"):
        keys["attention.temperature_scale"] = rope.number("llama_4_scaling_beta")
        keys["rope.scaling.original_context_length"] = rope.count("original_max_position_embeddings")
    return keys


IMPORT_RULES = replace(llama.IMPORT_RULES, model_types=("ministral3",), keys=_keys, defaults={"head_dim": 128})
