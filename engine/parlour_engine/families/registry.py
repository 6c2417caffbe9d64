"""The families that Parlour can run, by GGUF architecture."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from parlour_engine.errors import EngineError
from parlour_engine.families import (
    bert,
    bloom,
    falcon,
    gemma2,
    gemma3,
    gemma4,
    gpt2,
    gpt_oss,
    gptj,
    gptneox,
    granite,
    lfm2,
    llama,
    mistral3,
    mpt,
    nomic_bert,
    phi3,
    qwen2,
    qwen3,
    qwen35,
    smollm3,
    whisper,
)
from parlour_engine.families.config import Config
from parlour_engine.families.import_rules import ImportRules
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import Program, TensorView
from parlour_engine.program.tensors import ModelFile


@dataclass(frozen=True)
class Family:
    """How a family computes, and how its checkpoints are imported."""

    forward: Callable[[Builder, Config], TensorView]
    import_rules: ImportRules
    layer_norm: bool = False
    window_period: int = 0
    is_encoder: bool = False
    listen: Callable[[Builder, Config], TensorView] | None = None
    """A speech model's pass over sound, whose results `forward` attends to."""


FAMILIES: Mapping[str, Family] = {
    "bert": Family(bert.forward, bert.IMPORT_RULES, layer_norm=True, is_encoder=True),
    "bloom": Family(bloom.forward, bloom.IMPORT_RULES, layer_norm=True),
    "falcon": Family(falcon.forward, falcon.IMPORT_RULES, layer_norm=True),
    "gemma2": Family(gemma2.forward, gemma2.IMPORT_RULES, window_period=gemma2.WINDOW_PERIOD),
    "gemma3": Family(gemma3.forward, gemma3.IMPORT_RULES, window_period=gemma3.WINDOW_PERIOD),
    "gemma4": Family(gemma4.forward, gemma4.IMPORT_RULES, window_period=gemma3.WINDOW_PERIOD),
    "gpt-oss": Family(gpt_oss.forward, gpt_oss.IMPORT_RULES, window_period=gpt_oss.WINDOW_PERIOD),
    "gpt2": Family(gpt2.forward, gpt2.IMPORT_RULES, layer_norm=True),
    "gptj": Family(gptj.forward, gptj.IMPORT_RULES, layer_norm=True),
    "gptneox": Family(gptneox.forward, gptneox.IMPORT_RULES, layer_norm=True),
    "granite": Family(granite.forward, granite.IMPORT_RULES),
    "lfm2": Family(lfm2.forward, lfm2.IMPORT_RULES),
    "llama": Family(llama.forward, llama.IMPORT_RULES),
    "mistral3": Family(mistral3.forward, mistral3.IMPORT_RULES),
    "mpt": Family(mpt.forward, mpt.IMPORT_RULES, layer_norm=True),
    "nomic-bert": Family(nomic_bert.forward, nomic_bert.IMPORT_RULES, layer_norm=True, is_encoder=True),
    "phi3": Family(phi3.forward, phi3.IMPORT_RULES),
    "qwen2": Family(qwen2.forward, qwen2.IMPORT_RULES),
    "qwen3": Family(qwen3.forward, qwen3.IMPORT_RULES),
    "qwen3moe": Family(qwen3.forward, qwen3.MIXTURE_IMPORT_RULES),
    "qwen35": Family(qwen35.forward, qwen35.IMPORT_RULES),
    "qwen35moe": Family(qwen35.forward, qwen35.MIXTURE_IMPORT_RULES),
    "smollm3": Family(smollm3.forward, smollm3.IMPORT_RULES),
    "whisper": Family(whisper.forward, whisper.IMPORT_RULES, layer_norm=True, listen=whisper.encode),
}


def build_program(file: ModelFile, context_length: int | None = None) -> tuple[Config, Program]:
    """The file's sizes, and its forward pass before planning. Only LongRoPE's depends on the context length."""
    architecture = file.metadata.text("general.architecture")
    if architecture not in FAMILIES:
        raise EngineError(
            f"{file.parts[0].name} is a {architecture!r} model, which Parlour cannot run. "
            f"Choose a model of one of these families: {', '.join(FAMILIES)}."
        )
    family = FAMILIES[architecture]
    config = Config(file.metadata, context_length, family.window_period, family.is_encoder)
    build_encoder_program(file, config)  # so that a fault in any tensor shows here
    return config, _record(file, config, family.forward)


def build_encoder_program(file: ModelFile, config: Config) -> Program | None:
    """A speech model's pass over sound, before planning. Other models have none."""
    listen = _family_of(config).listen
    return _record(file, config, listen) if listen else None


def is_speech_model(config: Config) -> bool:
    """Whether the model turns speech into text, which is then all that it can do."""
    return _family_of(config).listen is not None


def _family_of(config: Config) -> Family:
    return FAMILIES[config.metadata.text("general.architecture")]


def _record(file: ModelFile, config: Config, forward: Callable[[Builder, Config], TensorView]) -> Program:
    centred = _family_of(config).layer_norm
    net = Builder(file, config.epsilon(centred=centred), centred=centred)
    with np.errstate(all="ignore"):  # a damaged constant shows as output that is not finite
        return net.finish(forward(net, config))
