"""Translates a checkpoint's rotary settings into the forms that a GGUF file can hold."""

import math

import numpy as np

from parlour_engine.errors import EngineError
from parlour_engine.families.import_rules import Array, Keys
from parlour_engine.families.positions import DEFAULT_BASE, YARN_BETAS, blend, frequencies_of, yarn_magnitude, yarn_ramp
from parlour_engine.files.checkpoint_settings import Settings

_NEVER_TURNS = 1e30
_PARTIAL_FAMILIES = ("phi3", "gpt_neox", "qwen3_5")


def rope_section(config: Settings) -> Settings:
    """`rope_scaling`, or the `rope_parameters` that replace it in newer checkpoints."""
    return config.section("rope_scaling" if "rope_scaling" in config else "rope_parameters")


def rope_keys(config: Settings, head_size: int, section: Settings | None = None, *, rounded_ramp: bool = True) -> Keys:
    """`rounded_ramp` is how the family's forward pass takes YaRN's ramp."""
    section = section or rope_section(config)
    kind = section.text("rope_type", section.text("type", "default"))
    base = section.number("rope_theta", config.number("rope_theta", DEFAULT_BASE))
    if base <= 1:
        raise EngineError(f'In {config.path}, "rope_theta" should be above 1.')
    share = section.number("partial_rotary_factor", config.number("partial_rotary_factor", 1.0))
    if share > 1 or (
        share < 1 and kind != "proportional" and not config.text("model_type").startswith(_PARTIAL_FAMILIES)
    ):
        raise (section if "partial_rotary_factor" in section else config).invalid("partial_rotary_factor", "1 here")
    width = head_size if kind == "proportional" else int(head_size * share)
    context = config.count("max_position_embeddings")
    original = config.count(
        "original_max_position_embeddings", section.count("original_max_position_embeddings", context)
    )

    keys: Keys = {"rope.dimension_count": width, "rope.freq_base": base}
    match kind:
        # Dynamic scaling starts only past the context length that the file is given.
        case "default" | "dynamic":
            return keys
        case "linear":
            return keys | {"rope.scaling.type": "linear", "rope.scaling.factor": section.number("factor")}
        case "llama3":
            return keys | {"rope_freqs.weight": _llama3_divisors(section, base, width, original)}
        case "proportional":
            turns = np.arange(width // 2) < share * width // 2
            return keys | {"rope_freqs.weight": np.where(turns, section.number("factor", 1.0), _NEVER_TURNS)}
        case "longrope" | "su" | "yarn" if "long_factor" in section:
            return keys | _longrope(section, width, original, section.number("factor", context / original))
        case "yarn":
            return keys | _yarn(
                section, base, width, original, section.number("factor", context / original), rounded_ramp
            )
        case _:
            raise EngineError(f'This model scales its positions by "{kind}", which Parlour cannot import.')


def _llama3_divisors(section: Settings, base: float, width: int, original: int) -> Array:
    low = section.number("low_freq_factor", 1.0)
    high = section.number("high_freq_factor", 4.0)
    if high < low:
        raise section.invalid("high_freq_factor", 'at least "low_freq_factor"')
    turns = original * frequencies_of(base, width) / (2 * math.pi)
    return blend(np.interp(turns, (low, high), (1.0, 0.0)), section.number("factor"))


def _longrope(section: Settings, width: int, original: int, factor: float) -> Keys:
    amplitude = math.sqrt(1 + math.log(max(factor, 1)) / math.log(max(original, 2)))
    keys: Keys = {
        "rope.scaling.original_context_length": original,
        "rope.scaling.attn_factor": section.number("attention_factor", amplitude),
    }
    for kind in ("long", "short"):
        factors = section.values.get(f"{kind}_factor")
        if not isinstance(factors, list) or [type(item) in (int, float) for item in factors] != [True] * (width // 2):
            raise section.invalid(f"{kind}_factor", f"a list of {width // 2} numbers")
        keys[f"rope_factors_{kind}.weight"] = np.array(factors, np.float64)
    return keys


def _yarn(section: Settings, base: float, width: int, original: int, factor: float, rounded_ramp: bool) -> Keys:
    amplitude = yarn_magnitude(factor)
    if section.values.get("mscale") and section.values.get("mscale_all_dim"):
        amplitude = yarn_magnitude(factor, section.number("mscale")) / yarn_magnitude(
            factor, section.number("mscale_all_dim")
        )
    amplitude = section.number("attention_factor", amplitude)
    betas = (section.number("beta_fast", YARN_BETAS[0]), section.number("beta_slow", YARN_BETAS[1]))
    rounded = section.flag("truncate", True)
    keys: Keys = {"rope.scaling.original_context_length": original}
    if betas == YARN_BETAS and rounded == rounded_ramp:
        keys |= {"rope.scaling.type": "yarn", "rope.scaling.factor": factor}
        amplitude /= yarn_magnitude(factor)
    else:
        # llama.cpp knows only the usual ramp in most families, so any other is stored as its table.
        keys["rope_freqs.weight"] = blend(yarn_ramp(base, width, original, betas, rounded), factor)
    return keys if amplitude == 1 else keys | {"rope.scaling.attn_factor": amplitude}
