"""Ways to tell a model where a token is: rotations with their scalings, sinusoids and ALiBi slopes."""

import math

import numpy as np
from numpy.typing import NDArray

from parlour_engine.errors import EngineError
from parlour_engine.families.config import Config
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import Pairing, Rotary, TensorView

DEFAULT_BASE = 10_000.0
YARN_BETAS = (32.0, 1.0)


def rotary_table(net: Builder, config: Config, pairing: Pairing, *, rounded_ramp: bool = True) -> Rotary:
    """The rotation that the file's `rope.*` keys and tensors describe."""
    head_size = config.size("attention.key_length", config.layers[0].head_size)
    width = _rotated_width(config, "rope.dimension_count", head_size)
    base = config.number("rope.freq_base", DEFAULT_BASE, above=1)
    frequencies = frequencies_of(base, width)
    if table := _divisor_table(net, config):
        divisors = net.read(f"{table}.weight", width // 2)
        if not (divisors > 0).all():
            raise config.metadata.invalid(f"{table}.weight", "positive")
        frequencies /= divisors

    kind = config.metadata.text(config.key("rope.scaling.type"), "linear")
    factor = config.number("rope.scaling.factor", config.number("rope.scale_linear", 1.0))
    amplitude = config.number("rope.scaling.attn_factor", 1.0)
    if kind == "linear":
        frequencies /= factor
    elif kind == "yarn":
        fast = config.number("rope.scaling.yarn_beta_fast", YARN_BETAS[0])
        slow = config.number("rope.scaling.yarn_beta_slow", YARN_BETAS[1])
        rounded = config.flag("rope.scaling.yarn_truncate", rounded_ramp)
        frequencies /= blend(yarn_ramp(base, width, config.original_context, (fast, slow), rounded), factor)
        amplitude *= yarn_magnitude(factor) / yarn_magnitude(factor, config.number("rope.scaling.yarn_log_multiplier"))
    elif kind not in ("none", "longrope"):
        raise EngineError(f"{config.metadata.source} uses {kind!r} position scaling, which Parlour cannot run.")
    return Rotary(net.constant(frequencies), pairing, amplitude)


def sliding_rotary_table(net: Builder, config: Config) -> Rotary:
    """The rotation of Gemma's sliding layers, which is never scaled."""
    head_size = config.size("attention.key_length_swa", config.layers[0].head_size)
    width = _rotated_width(config, "rope.dimension_count_swa", head_size)
    base = config.number("rope.freq_base_swa", DEFAULT_BASE, above=1)
    return Rotary(net.constant(frequencies_of(base, width)), Pairing.HALF_SPLIT, 1.0)


def sinusoids(net: Builder, width: int, pairing: Pairing, base: float = DEFAULT_BASE) -> TensorView:
    """The sine and the cosine of each token's position at each frequency: (0, 1), turned backwards."""
    start = np.tile([0, 1], width // 2) if pairing is Pairing.INTERLEAVED else np.repeat([0, 1], width // 2)
    return net.rope(net.fill(start), width, Rotary(net.constant(-frequencies_of(base, width)), pairing, 1.0))


def alibi_slopes(heads: int, steepest: float = 8.0) -> NDArray[np.float64]:
    """A geometric series over the largest power of two of the heads. The rest take slopes from between those."""
    whole = 1 << heads.bit_length() - 1
    steps = np.concatenate([np.arange(whole) + 1, np.arange(heads - whole) + 0.5])
    slopes: NDArray[np.float64] = np.exp2(-steepest * steps / whole)
    return slopes


def frequencies_of(base: float, width: int) -> NDArray[np.float64]:
    """Radians per position, for each pair."""
    return base ** (-np.arange(0, width, 2) / width)


def yarn_ramp(base: float, width: int, original: int, betas: tuple[float, float], rounded: bool) -> NDArray[np.float64]:
    """How far each pair is stretched: 0 for those that turn often in the original context, 1 for the slowest."""
    low, high = (width * math.log(original / (2 * math.pi * turns)) / (2 * math.log(base)) for turns in betas)
    if rounded:
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, width - 1)
    return np.clip((np.arange(width // 2) - low) / max(high - low, 0.001), 0, 1)


def yarn_magnitude(factor: float, weight: float = 1.0) -> float:
    """What YaRN multiplies sines and cosines by."""
    return 1 + 0.1 * weight * math.log(max(factor, 1))


def blend(stretched: NDArray[np.float64], factor: float) -> NDArray[np.float64]:
    """The divisors that mix each frequency with itself over `factor`, in the shares `stretched`."""
    return 1 / (1 - stretched + stretched / factor)


def _rotated_width(config: Config, key: str, head_size: int) -> int:
    width = config.size(key, head_size, minimum=0)
    if not 0 < width <= head_size or width % 2:
        raise config.invalid(key, "even, and no more than the head size")
    return width


def _divisor_table(net: Builder, config: Config) -> str | None:
    """LongRoPE's set is fixed by the context asked for, so that no key in the cache is ever out of date."""
    if net.has("rope_factors_long"):
        net.ignore("rope_factors_")
        return "rope_factors_long" if config.is_stretched else "rope_factors_short"
    return "rope_freqs" if net.has("rope_freqs") else None
