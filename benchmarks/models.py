"""Makes the benchmarks' models in a folder: SmolLM2 in three sizes, and random weights in other models' shapes."""

import argparse
import ctypes
from dataclasses import replace
from pathlib import Path

import llama_cpp
from gguf import GGMLQuantizationType as Type

from parlour.library.download import import_model
from tests.random_model import Shape, has_more_bits, write_model


def q4_k_m(shape: Shape) -> Shape:
    """The mix of types in a Q4_K_M file, with the stand-ins for rows that are not a multiple of 256."""
    finer = [layer for layer in range(shape.layers) if has_more_bits(layer, shape.layers)]

    def kind(columns: int, is_finer: bool) -> Type:
        return (Type.Q4_K, Type.Q6_K)[is_finer] if columns % 256 == 0 else (Type.Q5_0, Type.Q8_0)[is_finer]

    types = {f"blk.{layer}.attn_v": kind(shape.width, True) for layer in finer}
    types |= {f"blk.{layer}.ffn_down": kind(shape.feed_forward, layer in finer) for layer in range(shape.layers)}
    types["attn_output"] = kind(shape.heads * shape.head_size, False)
    types["token_embd" if shape.tied else "output.weight"] = kind(shape.width, True)
    return replace(shape, weight_type=kind(shape.width, False), types=types, context=8192)


SHAPES = {
    "random-8B": Shape(4096, 14336, layers=32, heads=32, kv_heads=8, head_size=128, vocabulary=128_256),
    "random-896": Shape(896, 4864, layers=24, heads=14, kv_heads=2, head_size=64, vocabulary=151_936, tied=True),
    "random-1152": Shape(1152, 6912, layers=12, heads=4, kv_heads=1, head_size=256, vocabulary=151_936, tied=True),
    "random-2880": Shape(2880, 2880, layers=6, heads=64, kv_heads=8, head_size=64, vocabulary=151_936),
}
I_QUANTS = (Type.IQ2_XXS, Type.IQ3_XXS, Type.IQ3_S)
I_QUANT_SHAPE = Shape(
    2048,
    8192,
    layers=24,
    heads=32,
    kv_heads=32,
    head_size=64,
    vocabulary=49_152,
    tied=True,
    context=8192,
    types={"token_embd": Type.Q6_K},
)


def main() -> None:
    """Write the files that the folder lacks. They take 15 GB."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for size in ("135M", "360M", "1.7B"):
        paths = {quant: folder / f"SmolLM2-{size}-{quant}.gguf" for quant in ("F16", "Q8_0", "Q4_K_M")}
        for quant in ("F16", "Q8_0"):
            if not paths[quant].exists():
                import_model(f"HuggingFaceTB/SmolLM2-{size}-Instruct", paths[quant], quant)
        if not paths["Q4_K_M"].exists():
            options = llama_cpp.llama_model_quantize_default_params()
            options.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_K_M
            if llama_cpp.llama_model_quantize(bytes(paths["F16"]), bytes(paths["Q4_K_M"]), ctypes.byref(options)):
                raise SystemExit(f"llama.cpp could not quantise {paths['F16']}.")
    mixes = {f"{name}-Q4_K_M": q4_k_m(shape) for name, shape in SHAPES.items()}
    mixes |= {f"random-1.7B-{kind.name}": replace(I_QUANT_SHAPE, weight_type=kind) for kind in I_QUANTS}
    for name, shape in mixes.items():
        if not (path := folder / f"{name}.gguf").exists():
            write_model(path, shape)


if __name__ == "__main__":
    main()
