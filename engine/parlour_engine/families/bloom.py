"""BLOOM: ALiBi, and a layer norm on the embeddings."""

from dataclasses import replace

from parlour_engine.families import falcon
from parlour_engine.families.blocks import FeedForward, SelfAttention, embed, output_head, pre_norm_layers
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import require, size_keys
from parlour_engine.families.import_rules import Keys, Rule
from parlour_engine.families.positions import alibi_slopes
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import GELU_TANH, AttentionParams, TensorView


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    first = config.layers[0]
    attention = SelfAttention(
        scoring=AttentionParams(first.head_size**-0.5, slopes=net.constant(alibi_slopes(first.heads)))
    )
    hidden = net.norm(embed(net, config), "token_embd_norm")
    return output_head(
        net, config, pre_norm_layers(net, config, hidden, attention, FeedForward(GELU_TANH, gated=False))
    )


def _keys(config: Settings) -> Keys:
    require(config, apply_residual_connection_post_layernorm=False)
    return size_keys(config)


IMPORT_RULES = replace(
    falcon.IMPORT_RULES,
    model_types=("bloom",),
    keys=_keys,
    tensors=(*falcon.IMPORT_RULES.tensors, Rule("word_embeddings_layernorm", "token_embd_norm")),
)
