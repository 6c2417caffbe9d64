"""Gemma 3: Gemma 2 with norms on the heads, and five sliding layers with a rotation of their own to each full one."""

from dataclasses import replace

from parlour_engine.families import gemma2
from parlour_engine.families.blocks import SelfAttention
from parlour_engine.families.config import Config, Layer
from parlour_engine.families.import_keys import head_size, size_keys, window_keys
from parlour_engine.families.import_positions import rope_keys
from parlour_engine.families.import_rules import Keys
from parlour_engine.families.positions import rotary_table, sliding_rotary_table
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import AttentionParams, Pairing, TensorView

WINDOW_PERIOD = 6
_LAYERS_AT_27B = 62


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    full, sliding = rotary_table(net, config, Pairing.HALF_SPLIT), sliding_rotary_table(net, config)
    scoring = AttentionParams(gemma2.query_scale(config, _LAYERS_AT_27B))

    def attention(net: Builder, layer: Layer, hidden: TensorView) -> TensorView:
        return SelfAttention(sliding if layer.window else full, scoring, head_norms=True)(net, layer, hidden)

    return gemma2.sandwich_decoder(net, config, attention, 0.0)


def rotation_keys(config: Settings, full_head_size: int) -> Keys:
    """Both rotations, in the older spelling or by the type of layer."""
    by_type = config.section("rope_parameters")
    full = by_type.section("full_attention") if "full_attention" in by_type else None
    sliding_base = by_type.section("sliding_attention").number("rope_theta", config.number("rope_local_base_freq", 1e4))
    return rope_keys(config, full_head_size, full) | {"rope.freq_base_swa": sliding_base}


def _keys(config: Settings) -> Keys:
    caps = ["final_logit_softcapping"] if "final_logit_softcapping" in config else []
    keys = size_keys(config) | rotation_keys(config, head_size(config)) | window_keys(config, WINDOW_PERIOD)
    return keys | gemma2.scale_keys(config, *caps)


IMPORT_RULES = replace(
    gemma2.IMPORT_RULES,
    model_types=("gemma3_text",),
    keys=_keys,
    defaults={**gemma2.DEFAULTS, "vocab_size": 262_208, "max_position_embeddings": 131_072, "rope_theta": 1e6},
)
