"""gpt-oss: attention sinks, a window in every other layer, and experts with biases and a clamped activation."""

from parlour_engine.families.blocks import Experts, SelfAttention, embed, output_head, pre_norm_layers
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import expert_keys, head_size, size_keys, window_keys
from parlour_engine.families.import_positions import rope_keys
from parlour_engine.families.import_rules import ImportRules, Keys, Rule, attention_rules, outer_rules
from parlour_engine.families.positions import rotary_table
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import Activation, ActivationKind, Pairing, TensorView

WINDOW_PERIOD = 2
_LIMIT = 7.0


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    attention = SelfAttention(rotary_table(net, config, Pairing.HALF_SPLIT, rounded_ramp=False))
    experts = Experts(
        config, Activation(ActivationKind.CAPPED_SWISH, _LIMIT), Activation(ActivationKind.CLAMP_PLUS_ONE, _LIMIT)
    )
    hidden = pre_norm_layers(net, config, embed(net, config), attention, experts, "post_attention_norm")
    return output_head(net, config, hidden)


def _keys(config: Settings) -> Keys:
    for key, value in (("swiglu_limit", _LIMIT), ("swiglu_alpha", 1.702)):
        if config.number(key, value) != value:
            raise config.invalid(key, str(value))
    rotation = rope_keys(config, head_size(config), rounded_ramp=False)
    return size_keys(config) | rotation | window_keys(config, WINDOW_PERIOD) | expert_keys(config)


def _alternate_rows(target: str, first: int) -> tuple[Rule, Rule]:
    def rows(_: int) -> slice:
        return slice(first, None, 2)

    return (
        Rule("mlp.experts.gate_up_proj", f"{target}.weight", transposed=True, rows=rows),
        Rule("mlp.experts.gate_up_proj_bias", f"{target}.bias", rows=rows),
    )


IMPORT_RULES = ImportRules(
    model_types=("gpt_oss",),
    keys=_keys,
    tensors=outer_rules(),
    layer_tensors=(
        *attention_rules(),
        Rule("self_attn.sinks", "attn_sinks.weight"),
        Rule("post_attention_layernorm", "post_attention_norm"),
        Rule("mlp.router", "ffn_gate_inp"),
        *_alternate_rows("ffn_gate_exps", 0),
        *_alternate_rows("ffn_up_exps", 1),
        Rule("mlp.experts.down_proj", "ffn_down_exps.weight", transposed=True),
        Rule("mlp.experts.down_proj_bias", "ffn_down_exps.bias"),
    ),
    defaults={"head_dim": 64, "rms_norm_eps": 1e-5, "rope_theta": 150_000.0},
)
