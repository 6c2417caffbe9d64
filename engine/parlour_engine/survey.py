"""What a model file would need if it were loaded, from its headers alone."""

import os

from parlour_engine.families.registry import build_program
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.loader.model_info import ModelFileInfo


def survey(path: str | os.PathLike[str], kv_type: str = "q16") -> ModelFileInfo:
    """Raises the EngineError that loading the file would."""
    file = GgufFile.open(path)
    return ModelFileInfo.of(file, *build_program(file), kv_type)
