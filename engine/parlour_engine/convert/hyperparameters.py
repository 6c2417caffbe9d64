"""Reads config.json: the model's family, and the metadata that follows from its settings."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import GGUFValueType, GGUFWriter

from parlour_engine.errors import EngineError
from parlour_engine.families.config import Config, Pooling
from parlour_engine.families.import_rules import Array, ImportRules, Keys
from parlour_engine.families.registry import FAMILIES
from parlour_engine.files.checkpoint import CONFIG_FILE, Settings, check_quantization
from parlour_engine.files.metadata import Metadata, Value

_POOLING_FLAGS = {
    "pooling_mode_mean_tokens": Pooling.MEAN,
    "pooling_mode_cls_token": Pooling.FIRST,
    "pooling_mode_lasttoken": Pooling.LAST,
}
_POOLING_NAMES = {"mean": Pooling.MEAN, "cls": Pooling.FIRST, "lasttoken": Pooling.LAST}
_STORED_AS = {
    bool: GGUFValueType.BOOL,
    int: GGUFValueType.UINT32,
    float: GGUFValueType.FLOAT32,
    str: GGUFValueType.STRING,
}


@dataclass(frozen=True)
class Hyperparameters:
    """All that config.json says about a model's forward pass."""

    architecture: str
    rules: ImportRules
    keys: Keys
    needs_output: bool
    """Whether it has an output matrix of its own."""
    config: Config
    """As the engine will read it from the file."""

    @property
    def tables(self) -> dict[str, Array]:
        """Tensors that follow from the settings."""
        return {name: value for name, value in self.keys.items() if isinstance(value, np.ndarray)}

    def describe(self, writer: GGUFWriter) -> None:
        """Add the metadata."""
        for key, value in self.keys.items():
            if isinstance(value, list):
                writer.add_array(self.config.key(key), value)
            elif not isinstance(value, np.ndarray):
                writer.add_key_value(self.config.key(key), value, _STORED_AS[type(value)])


def read_hyperparameters(directory: Path) -> Hyperparameters:
    """Read the config.json in `directory`, refusing a model that Parlour would not run as its makers meant."""
    whole = Settings.read(directory / CONFIG_FILE)
    check_quantization(whole)
    # A model that also sees or hears keeps its language model's settings in a section.
    stated = {key: whole.values[key] for key in ("model_type", "tie_word_embeddings") if key in whole}
    stated |= whole.section("text_config").values if "text_config" in whole else whole.values
    architecture, rules = _find_family(Settings(whole.path, stated).text("model_type"))
    renamed = {usual: stated[own] for usual, own in rules.aliases.items() if stated.get(own) is not None}
    settings = Settings(whole.path, {**rules.defaults, **stated, **renamed})

    activation = settings.text("hidden_act", rules.activations[0])
    if activation not in rules.activations:
        raise EngineError(f'This model uses the activation "{activation}", which the {architecture} family lacks.')
    family = FAMILIES[architecture]
    keys = rules.keys(settings)
    if pooling := _read_pooling(directory) or (Pooling.MEAN if family.is_encoder else None):
        keys["pooling_type"] = list(Pooling).index(pooling)
    values: dict[str, Value] = {
        f"{architecture}.{key}": np.array(value) if isinstance(value, list) else value for key, value in keys.items()
    }
    metadata = Metadata({"general.architecture": architecture, **values}, f"The checkpoint in {directory}")
    needs_output = not pooling and not settings.flag("tie_word_embeddings", False)
    return Hyperparameters(architecture, rules, keys, needs_output, Config(metadata, None, family.window_period))


def _find_family(model_type: str) -> tuple[str, ImportRules]:
    for architecture, family in FAMILIES.items():
        if model_type in family.import_rules.model_types:
            return architecture, family.import_rules
    known = sorted(name for family in FAMILIES.values() for name in family.import_rules.model_types)
    raise EngineError(f'Parlour cannot import "{model_type}" models. It imports these families: {", ".join(known)}.')


def _read_pooling(directory: Path) -> Pooling | None:
    """How a sentence-transformers checkpoint pools. Other checkpoints give None."""
    listing = directory / "modules.json"
    if not listing.exists():
        return None
    try:
        modules = {module["type"].rpartition(".")[2]: module["path"] for module in json.loads(listing.read_bytes())}
        path = directory / Path(modules["Pooling"]).name / CONFIG_FILE
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise EngineError(f"{listing} does not list a Pooling module as it should. Download it again.") from error
    if extra := modules.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise EngineError(f"This embedding model has a {min(extra)} module, which Parlour cannot import.")
    settings = Settings.read(path)
    chosen = [
        _POOLING_FLAGS.get(key)
        for key in settings.values
        if key.startswith("pooling_mode_") and settings.flag(key, False)
    ]
    if "pooling_mode" in settings:
        chosen = [_POOLING_NAMES.get(settings.text("pooling_mode"))]
    if len(chosen) != 1 or chosen[0] is None:
        raise EngineError(
            f"{path} asks for a pooling that Parlour lacks. It takes the mean, the first or the last token."
        )
    return chosen[0]
