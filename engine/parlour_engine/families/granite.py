"""Granite: Llama, with a factor on the embeddings, the scores, each branch and the logits."""

from dataclasses import replace

from parlour_engine.families import llama
from parlour_engine.families.blocks import FeedForward, SelfAttention, embed, output_head, pre_norm_layers
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import decoder_keys
from parlour_engine.families.import_rules import Keys
from parlour_engine.families.positions import rotary_table
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import AttentionParams, Pairing, TensorView, scaled


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    rotary = rotary_table(net, config, Pairing.INTERLEAVED) if config.flag("rope.scaling.finetuned", True) else None
    scoring = AttentionParams(config.number("attention.scale", config.layers[0].head_size ** -0.5))
    damped = scaled(config.number("residual_scale", 1.0))
    hidden = net.apply(embed(net, config), scaled(config.number("embedding_scale", 1.0)))
    hidden = pre_norm_layers(
        net, config, hidden, SelfAttention(rotary, scoring, finished=damped), FeedForward(finished=damped)
    )
    return output_head(net, config, hidden, scaled(1 / config.number("logit_scale", 1.0)))


def _keys(config: Settings) -> Keys:
    return decoder_keys(config) | {
        "embedding_scale": config.number("embedding_multiplier", 1.0),
        "attention.scale": config.number("attention_multiplier", 1.0),
        "residual_scale": config.number("residual_multiplier", 1.0),
        "logit_scale": config.number("logits_scaling", 1.0),
    }


IMPORT_RULES = replace(llama.IMPORT_RULES, model_types=("granite",), keys=_keys)
