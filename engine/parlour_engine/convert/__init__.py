"""Turns a Hugging Face checkpoint into a GGUF file."""

from parlour_engine.convert.gguf_output import prepare_output
from parlour_engine.convert.importer import check_config, import_checkpoint
from parlour_engine.convert.recipes import RECIPES, recipe_named
from parlour_engine.convert.vocabulary import TOKENIZER_FILES

__all__ = ["RECIPES", "TOKENIZER_FILES", "check_config", "import_checkpoint", "prepare_output", "recipe_named"]
