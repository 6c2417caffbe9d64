"""Translates the settings that families share from config.json to GGUF keys."""

from parlour_engine.families.config import MAX_HEAD, sliding_layers
from parlour_engine.families.import_positions import rope_keys
from parlour_engine.families.import_rules import Keys
from parlour_engine.files.checkpoint_settings import Settings
from parlour_engine.files.metadata import MAX_LAYERS


def size_keys(config: Settings) -> Keys:
    """The sizes that every family has. Those with layer norms name their epsilon `layer_norm_epsilon`."""
    width, heads, layers = (config.count(key) for key in ("hidden_size", "num_attention_heads", "num_hidden_layers"))
    kv_heads = config.count("num_key_value_heads", heads)
    if layers > MAX_LAYERS:
        raise config.invalid("num_hidden_layers", f"at most {MAX_LAYERS}")
    if heads % kv_heads:
        raise config.invalid("num_key_value_heads", f"a divisor of the {heads} attention heads")
    keys: Keys = {
        "vocab_size": config.count("vocab_size"),
        "context_length": config.count("max_position_embeddings"),
        "embedding_length": width,
        "feed_forward_length": config.count("intermediate_size", 4 * width),
        "block_count": layers,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head_size(config),
        "attention.value_length": head_size(config),
    }
    if "layer_norm_epsilon" in config:
        return keys | {"attention.layer_norm_epsilon": config.number("layer_norm_epsilon")}
    return keys | {"attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", 1e-6)}


def head_size(config: Settings, key: str = "head_dim") -> int:
    """The stated size of a head, or else an equal share of the width."""
    size = config.count(key, config.count("hidden_size") // config.count("num_attention_heads"))
    if size > MAX_HEAD:
        raise config.invalid(key, f"at most {MAX_HEAD}")
    return size


def decoder_keys(config: Settings) -> Keys:
    """Sizes, rotations, windows and experts, as Llama and its successors state them."""
    return size_keys(config) | rope_keys(config, head_size(config)) | window_keys(config) | expert_keys(config)


def layer_types(config: Settings, kind: str, period: int) -> list[bool]:
    """Which layers are of that kind: as listed, or else all but the last of each `period`."""
    layers = config.count("num_hidden_layers")
    listed = config.values.get("layer_types")
    if listed is None:
        return sliding_layers(layers, period)
    if (
        not isinstance(listed, list)
        or len(listed) != layers
        or any(name not in (kind, "full_attention") for name in listed)
    ):
        raise config.invalid("layer_types", f'"{kind}" or "full_attention" for each of the {layers} layers')
    return [name == kind for name in listed]


def window_keys(config: Settings, period: int = 0) -> Keys:
    """The window, and which layers have it if that is not the family's `period`."""
    if "sliding_window" not in config or not config.flag("use_sliding_window", True):
        return {}
    if "use_sliding_window" in config and "layer_types" not in config:
        raise config.invalid("use_sliding_window", 'false, unless "layer_types" lists the layers')
    sliding = layer_types(config, "sliding_attention", config.count("sliding_window_pattern", period) if period else 0)
    keys: Keys = {"attention.sliding_window": config.count("sliding_window")}
    is_usual = sliding == sliding_layers(len(sliding), period)
    return keys if is_usual else keys | {"attention.sliding_window_pattern": sliding}


def expert_keys(config: Settings) -> Keys:
    """Nothing for a dense model."""
    count = next((key for key in ("num_local_experts", "num_experts") if key in config), None)
    if count is None:
        return {}
    return {
        "expert_count": config.count(count),
        "expert_used_count": config.count("num_experts_per_tok"),
        "expert_feed_forward_length": config.count("moe_intermediate_size", config.values.get("intermediate_size")),
    }


def require(config: Settings, **expected: bool) -> None:
    """Refuse a model that has switched on something that its family's forward pass lacks."""
    for key, value in expected.items():
        if bool(config.values.get(key, value)) != value:
            raise config.invalid(key, f"{str(value).lower()} for Parlour to run the model")
