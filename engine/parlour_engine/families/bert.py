"""BERT: an encoder with learned positions, and a layer norm after each branch is added."""

from dataclasses import replace

from parlour_engine.families.blocks import FeedForward, SelfAttention, Sublayer, each_layer, embed
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import size_keys
from parlour_engine.families.import_rules import ImportRules, Keys, Rule
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import GELU, AttentionParams, Rotary, TensorView


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to a row for each."""
    return encoder(net, config, embed(net, config, learned_positions=True), None, FeedForward(GELU, gated=False))


def encoder(net: Builder, config: Config, hidden: TensorView, rotary: Rotary | None, feed: Sublayer) -> TensorView:
    """Adds the first segment's row, and runs the layers."""
    if segments := net.shape("token_types.weight"):
        hidden = net.add(
            hidden, net.fill(net.read("token_types.weight", *segments[:-1], config.width).ravel()[: config.width])
        )
    hidden = net.norm(hidden, "token_embd_norm")
    if len({replace(layer, index=0) for layer in config.layers}) > 1:
        raise config.invalid("attention.head_count", "the same in every layer")
    causal = config.flag("attention.causal", False)
    attention = SelfAttention(rotary, AttentionParams(config.layers[0].head_size ** -0.5, causal))
    state = None
    for layer in each_layer(net, config):
        queries, keys, values = attention.project(net, layer, hidden)
        # Without a mask a text is read in one step, so each layer can write over the last one's keys.
        state = attention.write_kv_cache(net, layer, keys, values, None if causal else state)
        mixed = net.linear(attention.read(net, layer, queries, state), "attn_output", config.width)
        hidden = net.norm(net.add(hidden, mixed), "attn_output_norm")
        hidden = net.norm(net.add(hidden, feed(net, layer, hidden)), "layer_output_norm")
    return hidden


def _keys(config: Settings) -> Keys:
    if config.text("position_embedding_type", "absolute") != "absolute":
        raise config.invalid("position_embedding_type", '"absolute"')
    return size_keys(config) | {"attention.causal": config.flag("is_decoder", False)}


IMPORT_RULES = ImportRules(
    model_types=("bert",),
    keys=_keys,
    tensors=(
        Rule("embeddings.word_embeddings", "token_embd"),
        Rule("embeddings.position_embeddings", "position_embd"),
        Rule("embeddings.token_type_embeddings", "token_types"),
        Rule("embeddings.LayerNorm", "token_embd_norm"),
    ),
    layer_prefix="encoder.layer.",
    layer_tensors=(
        *(Rule(f"attention.self.{part}", f"attn_{part[0]}") for part in ("query", "key", "value")),
        Rule("attention.output.dense", "attn_output"),
        Rule("attention.output.LayerNorm", "attn_output_norm"),
        Rule("intermediate.dense", "ffn_up"),
        Rule("output.dense", "ffn_down"),
        Rule("output.LayerNorm", "layer_output_norm"),
    ),
    activations=("gelu",),
    aliases={"layer_norm_epsilon": "layer_norm_eps"},
    defaults={"layer_norm_epsilon": 1e-12},
    ignored=("position_ids", "pooler.", "cls."),
)
