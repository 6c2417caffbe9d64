"""SmolLM3: Llama, with no rotation in every fourth layer."""

from dataclasses import replace

from parlour_engine.families import llama
from parlour_engine.families.blocks import FeedForward, SelfAttention, embed, output_head, pre_norm_layers
from parlour_engine.families.config import Config, Layer, sliding_layers
from parlour_engine.families.import_keys import decoder_keys
from parlour_engine.families.import_rules import Keys
from parlour_engine.families.positions import rotary_table
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import Pairing, TensorView

_PERIOD = 4


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    rotary = rotary_table(net, config, Pairing.INTERLEAVED)

    def attention(net: Builder, layer: Layer, hidden: TensorView) -> TensorView:
        return SelfAttention(rotary if (layer.index + 1) % _PERIOD else None)(net, layer, hidden)

    return output_head(net, config, pre_norm_layers(net, config, embed(net, config), attention, FeedForward()))


def _keys(config: Settings) -> Keys:
    keys = decoder_keys(config)
    layers = config.count("num_hidden_layers")
    implied = sliding_layers(layers, config.count("no_rope_layer_interval", _PERIOD))
    if (config.values.get("no_rope_layers") or implied) != sliding_layers(layers, _PERIOD):
        raise config.invalid("no_rope_layers", "0 for every fourth layer, and 1 for the others")
    return keys


IMPORT_RULES = replace(
    llama.IMPORT_RULES, model_types=("smollm3",), keys=_keys, defaults={"tie_word_embeddings": True, "rope_theta": 2e6}
)
