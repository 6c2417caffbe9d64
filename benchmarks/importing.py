"""Writes a checkpoint as Q4_K_M with Parlour and with llama.cpp: time, peak memory, size and KL divergence.

Parlour starts from the checkpoint. llama.cpp starts from an F16 GGUF of it, whose making is not timed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download

import parlour.library.hub.client  # noqa: F401  (limits the timeouts of the hub's client)
from benchmarks.tables import print_table
from benchmarks.texts import prose
from parlour_engine import Model
from parlour_engine.convert import import_checkpoint
from parlour_engine.files.gguf_file import GgufFile
from tests.interpreter import mean_kl

HEADINGS = ("writer", "time, s", "CPU time, s", "peak, MB", "tensors, MB", "KL from F16")
TOPICS = ("types", "compound", "specialnames", "formatstrings", "import", "execmodel", "string-methods", "debugger")
TOPIC_TOKENS = 256

_SETUPS = {
    "Parlour": """
from parlour_engine.convert import import_checkpoint
def write(checkpoint, f16, output):
    import_checkpoint(checkpoint, output, "Q4_K_M")
""",
    "llama.cpp": """
import ctypes
from benchmarks.llama_cpp_engine import api
def write(checkpoint, f16, output):
    options = api.llama_model_quantize_default_params()
    options.ftype = api.LLAMA_FTYPE_MOSTLY_Q4_K_M
    assert api.llama_model_quantize(bytes(f16), bytes(output), ctypes.byref(options)) == 0
""",
}
# Linux's own record of the peak, because the one from getrusage starts at the parent's size.
_MEASURE = """
import pathlib, sys, time
began, began_cpu = time.perf_counter(), time.process_time()
write(*map(pathlib.Path, sys.argv[1:]))
peak = int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
print([time.perf_counter() - began, time.process_time() - began_cpu, peak])
"""


def logits_of(path: Path) -> np.ndarray:
    """Over the start of several chapters of the Python language reference."""
    with Model.load(path, context_length=2 * TOPIC_TOKENS) as model:
        texts = [model.tokenizer.encode(prose(model.tokenizer, TOPIC_TOKENS, topic)) for topic in TOPICS]
        return np.concatenate([model.context().forward([tokens])[0] for tokens in texts])


def main() -> None:
    """Print one table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="folder or name")
    parser.add_argument("--f16", type=Path, help="an F16 import of it, to save making one")
    arguments = parser.parse_args()
    checkpoint = Path(arguments.checkpoint)
    if not checkpoint.is_dir():
        checkpoint = Path(snapshot_download(arguments.checkpoint, allow_patterns=["*.json", "model*.safetensors"]))
    with tempfile.TemporaryDirectory() as folder:
        f16, output = arguments.f16 or Path(folder, "F16.gguf"), Path(folder, "Q4_K_M.gguf")
        if not arguments.f16:
            import_checkpoint(checkpoint, f16, "F16")
        exact = logits_of(f16)

        def row(writer: str) -> list[str]:
            output.unlink(missing_ok=True)
            command = [sys.executable, "-c", _SETUPS[writer] + _MEASURE, checkpoint, f16, output]
            seconds, cpu_seconds, peak = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            size = sum(tensor.size_bytes for tensor in GgufFile.open(output).tensors.values())
            figures = (f"{seconds:.1f}", f"{cpu_seconds:.1f}", f"{peak / 1e6:,.0f}", f"{size / 1e6:,.2f}")
            return [writer, *figures, f"{mean_kl(exact, logits_of(output)):.4f}"]

        print_table(f"{arguments.checkpoint} as Q4_K_M", HEADINGS, map(row, _SETUPS))


if __name__ == "__main__":
    main()
