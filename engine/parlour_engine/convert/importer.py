"""The import from end to end: check the whole checkpoint, then write it a tensor at a time."""

import math
import threading
from collections.abc import Callable
from pathlib import Path

from gguf import GGML_QUANT_VERSION, GGUFWriter

from parlour_engine.convert.gguf_output import prepare_output, write_gguf
from parlour_engine.convert.hyperparameters import read_hyperparameters
from parlour_engine.convert.recipes import recipe_named
from parlour_engine.convert.tensor_plan import plan_tensors
from parlour_engine.convert.vocabulary import describe_vocabulary
from parlour_engine.errors import EngineError
from parlour_engine.files.checkpoint import list_tensors


def check_config(directory: Path) -> None:
    """Raise `EngineError` if the config.json in `directory` already rules out an import. No other file is needed."""
    read_hyperparameters(directory)


def import_checkpoint(
    directory: Path,
    output: Path,
    quant: str = "Q8_0",
    progress: Callable[[float], None] | None = None,
    cancel: threading.Event | None = None,
) -> None:
    """Write the checkpoint in `directory` to `output` as a GGUF file.

    `progress` gets the fraction done, on the calling thread. After an error or a cancellation `output` is as it was.
    """
    recipe = recipe_named(quant)
    if not directory.is_dir():
        raise EngineError(f"There is no folder {directory}. Give the folder that holds the checkpoint's config.json.")
    model = read_hyperparameters(directory)
    stored = list_tensors(directory)
    prepare_output(output)
    if output.exists() and any(output.samefile(shard) for shard in {tensor.shard for tensor in stored.values()}):
        raise EngineError(f"{output} is part of the checkpoint. Choose another name for the file to write.")
    tensors = plan_tensors(stored, model, recipe)

    writer = GGUFWriter(None, model.architecture)
    writer.add_name(output.stem.encode(errors="replace").decode())
    writer.add_file_type(recipe.file_type)
    writer.add_quantization_version(GGML_QUANT_VERSION)
    model.describe(writer)
    if segments := next((tensor for tensor in tensors if tensor.name == "token_types.weight"), None):
        writer.add_token_type_count(math.prod(segments.shape[:-1]))
    describe_vocabulary(writer, directory, model.config.vocabulary)
    write_gguf(writer, tensors, output, progress, cancel)
