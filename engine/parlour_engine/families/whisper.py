"""Whisper: an encoder that reads 30 seconds of sound, and a decoder that attends to it and writes the words.

They are two programs with the same paged states, one for each decoder layer, so that they can share a pool.
"""

from collections.abc import Iterator
from dataclasses import replace

from parlour_engine.families.blocks import FeedForward, SelfAttention, each_layer, embed, output_head
from parlour_engine.families.config import Config
from parlour_engine.families.import_keys import require, size_keys
from parlour_engine.families.import_rules import ImportRules, Keys, Rule
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.files.metadata import MAX_LAYERS
from parlour_engine.program.builder import Builder, Kernel
from parlour_engine.program.ops import GELU, AttentionParams, TensorView

SOURCE_POSITIONS = 1500
"""The encoder's rows: one for each 20 ms."""
MAX_MEL_BINS = 128

_FEED = FeedForward(GELU, gated=False)
_MULTILINGUAL_VOCABULARY = 51865


def encode(net: Builder, config: Config) -> TensorView:
    """Describe the pass from log-mel frames to each decoder layer's keys and values for them."""
    net.ignore("token_embd.", "position_embd.", "blk.", "output.", "output_norm.")
    if len({replace(layer, index=0) for layer in config.layers}) > 1:
        raise config.invalid("attention.head_count", "the same in every layer")
    width, layer = config.width, replace(config.layers[0], feed_forward=config.size("encoder.feed_forward_length"))
    frames = net.features(config.size("encoder.mel_bins", maximum=MAX_MEL_BINS))
    hidden = net.conv1d(frames, "enc.stem1", width, Kernel(3, padding=1), GELU)
    hidden = net.conv1d(hidden, "enc.stem2", width, Kernel(3, stride=2, padding=1), GELU)
    hidden = net.add(hidden, net.gather("enc.position_embd", SOURCE_POSITIONS, width, by_position=True))

    attention = SelfAttention(scoring=AttentionParams(layer.head_size**-0.5, causal=False))
    scratch = None
    for index in range(config.size("encoder.block_count", maximum=MAX_LAYERS)):
        net.prefix = f"enc.blk.{index}."
        queries, keys, values = attention.project(net, layer, net.norm(hidden, "attn_norm"))
        scratch = attention.write_kv_cache(net, layer, keys, values, scratch)
        hidden = net.add(hidden, net.linear(attention.read(net, layer, queries, scratch), "attn_output", width))
        hidden = net.add(hidden, _FEED(net, layer, net.norm(hidden, "ffn_norm")))

    net.prefix = "enc."
    hidden = net.norm(hidden, "output_norm")
    for index in range(len(config.layers)):
        keys, values = (net.linear(hidden, f"cross.{index}.attn_{part}", width) for part in "kv")
        attention.write_kv_cache(net, layer, keys, values, None if index else scratch)
    return hidden


def forward(net: Builder, config: Config) -> TensorView:
    """Describe the pass from tokens to logits."""
    net.ignore("enc.")
    hidden = embed(net, config, learned_positions=True)
    for layer in each_layer(net, config):
        hidden = net.add(hidden, SelfAttention()(net, layer, net.norm(hidden, "attn_norm")))
        queries = net.linear(net.norm(hidden, "cross_norm"), "cross_q", config.width)
        heard = net.attention(queries, layer.index, AttentionParams(layer.head_size**-0.5, causal=False, cross=True))
        hidden = net.add(hidden, net.linear(heard, "cross_output", config.width))
        hidden = net.add(hidden, _FEED(net, layer, net.norm(hidden, "ffn_norm")))
    return output_head(net, config, hidden)


def _keys(config: Settings) -> Keys:
    require(config, scale_embedding=False)
    for key, value in (
        ("encoder_attention_heads", config.count("num_attention_heads")),
        ("max_source_positions", SOURCE_POSITIONS),
    ):
        if config.count(key, value) != value:
            raise config.invalid(key, f"{value} for Parlour to run the model")
    if config.count("encoder_layers") > MAX_LAYERS:
        raise config.invalid("encoder_layers", f"at most {MAX_LAYERS}")
    generation = Settings.read(config.path.with_name("generation_config.json"), optional=True)
    vocabulary = config.count("vocab_size")
    keys: Keys = {
        "encoder.block_count": config.count("encoder_layers"),
        "encoder.feed_forward_length": config.count("encoder_ffn_dim"),
        "encoder.mel_bins": config.count("num_mel_bins"),
        "multilingual": generation.flag("is_multilingual", vocabulary >= _MULTILINGUAL_VOCABULARY),
    }
    for key in ("suppress_tokens", "begin_suppress_tokens"):
        source = generation if key in generation else config
        tokens = source.values.get(key) or []
        if not isinstance(tokens, list) or not all(type(token) is int and 0 <= token < vocabulary for token in tokens):
            raise source.invalid(key, "a list of token ids")
        if tokens:  # a GGUF array cannot be empty
            keys[key] = tokens
    return size_keys(config) | keys


_LAYER_RULES = (
    Rule("self_attn_layer_norm", "attn_norm"),
    *(Rule(f"self_attn.{part}_proj", f"attn_{part}") for part in "qkv"),
    Rule("self_attn.out_proj", "attn_output"),
    Rule("final_layer_norm", "ffn_norm"),
    Rule("fc1", "ffn_up"),
    Rule("fc2", "ffn_down"),
)


def _encoder_rules(config: Config) -> Iterator[Rule]:
    for index in range(config.size("encoder.block_count")):
        for rule in _LAYER_RULES:
            yield Rule(f"encoder.layers.{index}.{rule.source}", f"enc.blk.{index}.{rule.target}")
    for index in range(len(config.layers)):
        for part in "kv":
            yield Rule(f"decoder.layers.{index}.encoder_attn.{part}_proj", f"enc.cross.{index}.attn_{part}")


IMPORT_RULES = ImportRules(
    model_types=("whisper",),
    keys=_keys,
    tensors=(
        Rule("encoder.conv1", "enc.stem1", flattened=True),
        Rule("encoder.conv2", "enc.stem2", flattened=True),
        Rule("encoder.embed_positions", "enc.position_embd"),
        Rule("encoder.layer_norm", "enc.output_norm"),
        Rule("decoder.embed_tokens", "token_embd"),
        Rule("decoder.embed_positions", "position_embd"),
        Rule("decoder.layer_norm", "output_norm"),
        Rule("proj_out", "output"),
    ),
    layer_prefix="decoder.layers.",
    layer_tensors=(
        *_LAYER_RULES,
        Rule("encoder_attn_layer_norm", "cross_norm"),
        Rule("encoder_attn.q_proj", "cross_q"),
        Rule("encoder_attn.out_proj", "cross_output"),
    ),
    more_tensors=_encoder_rules,
    activations=("gelu",),
    aliases={
        "hidden_size": "d_model",
        "intermediate_size": "decoder_ffn_dim",
        "num_hidden_layers": "decoder_layers",
        "num_attention_heads": "decoder_attention_heads",
        "max_position_embeddings": "max_target_positions",
        "hidden_act": "activation_function",
    },
    defaults={"tie_word_embeddings": True, "layer_norm_epsilon": 1e-5},
)
