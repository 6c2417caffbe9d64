"""GPT-2: learned positions, layer norms and biases."""

from parlour_engine.families.blocks import FeedForward, SelfAttention, embed, output_head, pre_norm_layers
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import require, size_keys
from parlour_engine.families.import_rules import ImportRules, Keys, Rule
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import GELU_TANH, TensorView


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    hidden = pre_norm_layers(
        net, config, embed(net, config, learned_positions=True), SelfAttention(), FeedForward(GELU_TANH, gated=False)
    )
    return output_head(net, config, hidden)


def _keys(config: Settings) -> Keys:
    require(config, scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False)
    return size_keys(config)


IMPORT_RULES = ImportRules(
    model_types=("gpt2",),
    keys=_keys,
    tensors=(
        Rule("wte", "token_embd"),
        Rule("wpe", "position_embd"),
        Rule("ln_f", "output_norm"),
        Rule("lm_head", "output"),
    ),
    layer_prefix="h.",
    layer_tensors=(
        Rule("ln_1", "attn_norm"),
        Rule("attn.c_attn", "attn_qkv", transposed=True),
        Rule("attn.c_proj", "attn_output", transposed=True),
        Rule("ln_2", "ffn_norm"),
        Rule("mlp.c_fc", "ffn_up", transposed=True),
        Rule("mlp.c_proj", "ffn_down", transposed=True),
    ),
    activations=("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
    aliases={
        "hidden_size": "n_embd",
        "intermediate_size": "n_inner",
        "num_hidden_layers": "n_layer",
        "num_attention_heads": "n_head",
        "max_position_embeddings": "n_positions",
        "hidden_act": "activation_function",
    },
    defaults={"tie_word_embeddings": True, "layer_norm_epsilon": 1e-5},
    ignored=(".attn.bias", ".attn.masked_bias"),
)
