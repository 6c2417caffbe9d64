"""Matches a checkpoint's tensors to its family's rules, and checks them against its forward pass, before writing."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, takewhile
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from parlour_engine.convert.hyperparameters import Hyperparameters
from parlour_engine.convert.recipes import Recipe
from parlour_engine.errors import EngineError
from parlour_engine.families.config import Config
from parlour_engine.families.import_rules import Array, Rule
from parlour_engine.families.registry import build_program
from parlour_engine.files.checkpoint import StoredTensor
from parlour_engine.files.gguf_file import TensorInfo
from parlour_engine.program.ops import Floats
from parlour_engine.program.tensors import TensorMismatch

_WRAPPING = re.compile(r"(?:(?:model|language_model|transformer|gpt_neox|bert)\.)*")
_OLD_NORM_SUFFIXES = {"gamma": "weight", "beta": "bias"}
# What sees, hears or drafts, and tables that follow from the settings.
_NOT_NEEDED = re.compile(
    r"^(visual|vision_tower|vision_embedder|audio_tower|multi_modal_projector|embed_vision|embed_audio|mtp)\."
    r"|rotary_emb\.inv_freq$"
)


@dataclass(frozen=True)
class PlannedTensor:
    """A tensor of the GGUF to be written. Its shape is in PyTorch's order."""

    name: str
    shape: tuple[int, ...]
    type: GGMLQuantizationType
    load: Callable[[], Array]

    @property
    def size_bytes(self) -> int:
        """The size of the encoded values."""
        block_size, block_bytes = GGML_QUANT_SIZES[self.type]
        return math.prod(self.shape) // block_size * block_bytes


@dataclass(frozen=True)
class _Match:
    """The stored tensors that a rule makes one tensor of. There are several if it stacks experts."""

    rule: Rule
    sources: list[StoredTensor]
    is_bias: bool

    @property
    def _turns(self) -> bool:
        return self.rule.transposed and not self.is_bias and not self.sources[0].encoded_as

    @property
    def shape(self) -> tuple[int, ...]:
        shape = list(self.sources[0].shape)
        if any(source.shape != tuple(shape) for source in self.sources):
            raise EngineError(f"The experts beside {self.sources[0].name} differ in shape. Download the model again.")
        if self._turns:
            shape[-2:] = shape[:-3:-1]
        if self.rule.flattened:
            shape[1:] = [math.prod(shape[1:])]
        if self.rule.rows and len(shape) > 1:
            shape[1] = len(range(shape[1])[self.rule.rows(shape[1])])
        if "{}" in self.rule.source:
            return len(self.sources), *shape
        return tuple(size for size in shape if size != 1) or (1,)  # as llama.cpp has kernels and one-row matrices

    def load(self, config: Config) -> Array:
        values = self.sources[0].read()
        if "{}" in self.rule.source:
            values = np.repeat(values[None], len(self.sources), axis=0)
            for index, source in enumerate(self.sources[1:], 1):
                values[index] = source.read()
        if self._turns:
            values = values.swapaxes(-1, -2)
        if self.rule.flattened:
            values = values.reshape(self.shape)
        if self.rule.rows:
            values = values[:, self.rule.rows(values.shape[1])]
        return self.rule.rewrite(values, config) if self.rule.rewrite else values


class _Unwritten:
    """The planned file, as a family's forward pass sees it."""

    def __init__(self, model: Hyperparameters, plan: list[PlannedTensor]) -> None:
        self.parts = (Path(),)
        self.metadata = model.config.metadata
        self.tensors = {
            item.name: TensorInfo(item.name, item.type, item.shape, Path(), 0, item.size_bytes) for item in plan
        }

    def read_tensor(self, name: str) -> Floats:
        return np.ones(self.tensors[name].shape, np.float32)


def plan_tensors(stored: Mapping[str, StoredTensor], model: Hyperparameters, recipe: Recipe) -> list[PlannedTensor]:
    """List the tensors to write. A missing, misshapen or unknown one is an error."""
    available = {
        name: tensor
        for tensor in stored.values()
        if not _NOT_NEEDED.search(name := _bare_name(tensor.name))
        and not any(part in name for part in model.rules.ignored)
    }
    matches = {name: match for rule in _every_rule(model) for name, match in _matches(rule, available)}
    used = {source.name for match in matches.values() for source in match.sources}
    if stray := [tensor.name for tensor in available.values() if tensor.name not in used]:
        raise _not_in_family(model, min(stray))

    config = model.config
    output = "output.weight" if "output.weight" in matches or config.pooling else "token_embd.weight"

    def planned(name: str, match: _Match) -> PlannedTensor:
        kind = match.sources[0].encoded_as or recipe.type_for(
            name,
            match.shape,
            is_output=name == output,
            layers=len(config.layers),
            experts=config.size("expert_count", 0),
        )
        return PlannedTensor(name, match.shape, kind, lambda: match.load(config))

    plan = [planned(name, match) for name, match in matches.items()]
    plan += [
        PlannedTensor(name, table.shape, GGMLQuantizationType.F32, table.copy) for name, table in model.tables.items()
    ]
    try:
        build_program(_Unwritten(model, plan))
    except TensorMismatch as mismatch:
        raise _explained(mismatch, matches.get(mismatch.name), model) from None
    if model.needs_output and output != "output.weight":
        raise _lacking(model, "output.weight")
    return plan


def _bare_name(name: str) -> str:
    module, dot, suffix = _WRAPPING.sub("", name, count=1).rpartition(".")
    return module + dot + _OLD_NORM_SUFFIXES.get(suffix, suffix)


def _every_rule(model: Hyperparameters) -> Iterator[Rule]:
    yield from model.rules.tensors
    yield from model.rules.more_tensors(model.config)
    for layer in model.config.layers:
        for rule in model.rules.layer_tensors:
            source = f"{model.rules.layer_prefix}{layer.index}.{rule.source}"
            yield replace(rule, source=source, target=f"blk.{layer.index}.{rule.target}")


def _matches(rule: Rule, available: Mapping[str, StoredTensor]) -> Iterator[tuple[str, _Match]]:
    for suffix in ("", ".weight", ".bias"):
        names = map((rule.source + suffix).format, count() if "{}" in rule.source else [0])
        if sources := [available[name] for name in takewhile(available.__contains__, names)]:
            yield rule.target + suffix, _Match(rule, sources, (rule.target + suffix).endswith(".bias"))


def _explained(mismatch: TensorMismatch, match: _Match | None, model: Hyperparameters) -> EngineError:
    if match is None:
        return _lacking(model, mismatch.name)
    if mismatch.expected is None:
        return _not_in_family(model, match.sources[0].name)
    return EngineError(
        f"The tensor {match.sources[0].name} has the shape {list(match.shape)}, "
        f"but config.json implies {list(mismatch.expected)}. They are not of the same model."
    )


def _lacking(model: Hyperparameters, target: str) -> EngineError:
    sources = (
        rule.source.format(0) + target.removeprefix(rule.target)
        for rule in _every_rule(model)
        if f"{target}.".startswith(f"{rule.target}.")
    )
    return EngineError(f"The checkpoint lacks the tensor {next(sources, target)}, which its config.json implies.")


def _not_in_family(model: Hyperparameters, name: str) -> EngineError:
    return EngineError(
        f"The checkpoint has a tensor that is not part of the {model.architecture} family: {name}. "
        "Parlour cannot import this model."
    )
