"""Nomic Embed: BERT with rotary positions and a gated feed-forward."""

from dataclasses import replace

from parlour_engine.families import bert, gpt2
from parlour_engine.families.blocks import FeedForward, embed
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import head_size, require, size_keys
from parlour_engine.families.import_positions import rope_keys
from parlour_engine.families.import_rules import Keys, Rule
from parlour_engine.families.positions import rotary_table
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import Pairing, TensorView


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to a row for each."""
    return bert.encoder(net, config, embed(net, config), rotary_table(net, config, Pairing.HALF_SPLIT), FeedForward())


def _keys(config: Settings) -> Keys:
    require(config, prenorm=False, rotary_emb_interleaved=False, moe_every_n_layers=False)
    return size_keys(config) | rope_keys(config, head_size(config)) | {"attention.causal": False}


IMPORT_RULES = replace(
    bert.IMPORT_RULES,
    model_types=("nomic_bert",),
    keys=_keys,
    tensors=(*bert.IMPORT_RULES.tensors, Rule("emb_ln", "token_embd_norm")),
    layer_prefix="encoder.layers.",
    layer_tensors=(
        Rule("attn.Wqkv", "attn_qkv"),
        Rule("attn.out_proj", "attn_output"),
        Rule("norm1", "attn_output_norm"),
        Rule("mlp.fc11", "ffn_up"),
        Rule("mlp.fc12", "ffn_gate"),
        Rule("mlp.fc2", "ffn_down"),
        Rule("norm2", "layer_output_norm"),
    ),
    activations=("silu", "swiglu"),
    aliases={
        **gpt2.IMPORT_RULES.aliases,
        **bert.IMPORT_RULES.aliases,
        "max_position_embeddings": "max_trained_positions",
        "rope_theta": "rotary_emb_base",
    },
    defaults={"layer_norm_epsilon": 1e-12, "max_position_embeddings": 2048, "rope_theta": 1000.0},
)
