"""Takes a model apart, changes its keys and tensors at random, and writes it as a GGUF file again."""

import math
import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType

import parlour_engine
from parlour_engine import EngineError
from parlour_engine.families.registry import FAMILIES, build_program
from parlour_engine.files.gguf_file import GgufFile, TensorInfo
from parlour_engine.files.metadata import Metadata, PackedTexts
from parlour_engine.program.tensors import Tensors
from tests.engine.files import gguf_bytes
from tests.fuzzing import INTEGERS, NUMBERS

ARCHITECTURE = "general.architecture"
MOST_VALUES = 1 << 21
ODD_TEXTS = ["", " ", "a b", "a b c", "\0", "\udcff", "▁", "<0x41>", "<0xZZ>", "<think>", "{{ 1 // 0 }}", "a" * 5000]
STORED_AS = {
    "b": GGUFValueType.BOOL,
    "i": GGUFValueType.INT64,
    "u": GGUFValueType.UINT64,
    "f": GGUFValueType.FLOAT64,
}


@cache
def words():
    """The strings in the code that reads metadata, among which are all the keys and values that it knows."""
    engine = Path(parlour_engine.__file__).parent
    paths = [*engine.glob("families/*.py"), *engine.glob("text/*.py"), engine / "files/ollama.py", engine / "model.py"]
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    return sorted(set(re.findall(r'"([a-z][a-z0-9_.-]+)"', source)))


@dataclass(frozen=True)
class Tensor:
    shape: tuple
    type: Type = Type.F32
    data: bytes = b""

    @property
    def size_bytes(self):
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[self.type]
        return math.prod(self.shape) // block_values * block_bytes


class Mutant:
    def __init__(self, path, generator):
        file, data = GgufFile.open(path), path.read_bytes()
        self.values = {
            key: value.decode() if isinstance(value, PackedTexts) else value
            for key, value in file.metadata.to_dict().items()
        }
        self.tensors = {
            name: Tensor(info.shape, info.type, data[info.offset : info.offset + info.size_bytes])
            for name, info in file.tensors.items()
        }
        self._prefix = f"{self.values[ARCHITECTURE]}."
        self._layers = self.values[f"{self._prefix}block_count"]
        self._vocabulary = len(self.values["tokenizer.ggml.tokens"])
        self._random = generator
        self._arrays = np.random.default_rng(generator.getrandbits(32))

    def mutate(self):
        """Most keys that change would only be refused for not fitting the tensors, so those are often made to fit."""
        if self._random.random() < 0.3:
            self._change_tokenizer()
        changes = {self._resize: 6, self._change_key: 4, self._add_key: 6, self._drop_key: 1, self._change_entry: 2}
        changes |= {self._change_family: 1, self._change_tensor: 1, self._add_tensor: 1}
        for change in self._random.choices(list(changes), changes.values(), k=self._random.randrange(4)):
            change()
        if self._random.random() < 0.8:
            self._fit_tensors()
        for change in self._random.choices([self._change_type, self._poison], k=self._random.choice([0, 0, 1, 4])):
            change(self._random.choice(list(self.tensors)))

    def header(self):
        rows, offset = [], 0
        for name, tensor in self.tensors.items():
            rows.append(gguf_bytes.tensor(name, tensor.shape[::-1], tensor.type, offset))
            offset += len(padded(tensor.data))
        keys = [gguf_bytes.key(name, *stored(value)) for name, value in self.values.items()]
        return padded(b"GGUF" + struct.pack("<IQQ", 3, len(rows), len(keys)) + b"".join(keys + rows))

    def body(self):
        return b"".join(padded(tensor.data) for tensor in self.tensors.values())

    def _any_value(self, like=None):
        choose = self._random.choice
        kind = type(like) if isinstance(like, int | float | str) else choose([int, int, float, float, bool, str])
        pools = {int: choose([INTEGERS, range(9)]), float: NUMBERS, bool: [False, True]}
        pool = pools.get(kind) or choose([ODD_TEXTS, words()])
        if like is None and self._random.random() < 0.2:
            items = self._random.choices(pool, k=choose([0, 1, 3, 4, self._layers, self._layers, self._vocabulary]))
            return items if kind is str else np.array(items, kind)
        return choose(pool)

    def _resize(self):
        sizes = [key for key, value in self.values.items() if key.startswith(self._prefix) and type(value) is int]
        key = self._random.choice(sizes)
        near = [self.values[key] * 2, self.values[key] // 2, self.values[key] + 2, self._random.randrange(1, 70), 256]
        self.values[key] = self._random.choice(near) % 2**63

    def _change_key(self):
        key = self._random.choice(list(self.values))
        self.values[key] = self._any_value(self._random.choice([None, self.values[key], self.values[key]]))

    def _add_key(self):
        """One that the family or the tokenizer would read if it were there."""
        word = self._random.choice(words())
        for key in [word, f"tokenizer.ggml.{word}", *self._random.choices(self._keys_missed() or [word])]:
            self.values.setdefault(key, self._any_value())

    def _drop_key(self):
        del self.values[self._random.choice(list(self.values))]

    def _change_entry(self):
        lists = [key for key, value in self.values.items() if isinstance(value, list | np.ndarray) and len(value)]
        key = self._random.choice(lists)
        items = self.values[key] if isinstance(self.values[key], list) else self.values[key].tolist()
        other = self._random.choice(items)
        items[self._random.randrange(len(items))] = self._random.choice([other, self._any_value(other)])
        self.values[key] = items if isinstance(other, str) else np.array(items)

    def _change_family(self):
        family = self._random.choice([*FAMILIES, "gptoss"])
        self.values = {key.replace(self._prefix, f"{family}."): value for key, value in self.values.items()}
        self.values[ARCHITECTURE], self._prefix = family, f"{family}."

    def _change_tokenizer(self):
        self.values["tokenizer.ggml.model"] = self._random.choice(["llama", "llama", "gemma4", "bert"])
        self.values["tokenizer.ggml.tokens"][:256] = [f"<0x{byte:02X}>" for byte in range(256)]
        kinds = self.values["tokenizer.ggml.token_type"][256:]
        self.values["tokenizer.ggml.token_type"] = np.array([gguf.TokenType.BYTE] * 256 + kinds.tolist())
        self.values["tokenizer.ggml.scores"] = self._arrays.standard_normal(self._vocabulary)

    def _change_tensor(self):
        name = self._random.choice(list(self.tensors))
        shape = self.tensors.pop(name).shape
        if shape := self._random.choice([None, shape[::-1], (1, *shape), (*shape, 1), shape[1:], (2, *shape)]):
            self.tensors[name] = self._random_tensor(shape[:4])

    def _add_tensor(self):
        name, suffix = self._random.choice(words()), self._random.choice(["weight", "bias"])
        sibling = self._random.choice(list(self.tensors))
        names = [f"{name}.{suffix}", f"blk.0.{name}.{suffix}", f"{sibling.rpartition('.')[0]}.{suffix}"]
        self.tensors[self._random.choice(names)] = self.tensors[sibling]

    def _change_type(self, name):
        shape = self.tensors[name].shape
        kind = self._random.choice([kind for kind in Type if shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0])
        data = self._arrays.integers(0, self._random.choice([32, 256]), Tensor(shape, kind).size_bytes, np.uint8)
        self.tensors[name] = Tensor(shape, kind, data.tobytes())

    def _poison(self, name):
        values = self._arrays.standard_normal(self.tensors[name].shape, np.float32)
        with np.errstate(over="ignore"):
            values.flat[:: self._random.choice([1, 7, values.size])] = np.float32(self._random.choice(NUMBERS))
        self.tensors[name] = Tensor(values.shape, Type.F32, values.tobytes())

    def _random_tensor(self, shape):
        return Tensor(shape, Type.F32, self._arrays.uniform(0.01, 0.3, shape).astype(np.float32).tobytes())

    def _keys_missed(self):
        with mock.patch.object(Metadata, "_absent", autospec=True, side_effect=Metadata._absent) as absent:
            self._wanted_shapes()
        return sorted({call.args[1] for call in absent.call_args_list})

    def _fit_tensors(self):
        self.tensors = {
            name: old if (old := self.tensors.get(name)) and old.shape == shape else self._random_tensor(shape)
            for name, shape in self._wanted_shapes().items()
        } or self.tensors

    def _wanted_shapes(self):
        """What the family asks for under the present keys, or nothing if it refuses them."""
        shapes = {}

        def take(_, name, shape):
            shapes[name] = shape
            if min(shape) < 1 or sum(map(math.prod, shapes.values())) > MOST_VALUES:
                raise EngineError("no file can have this, or it would be slow")
            return TensorInfo(name, Type.F32, shape, Path(), 0, 4 * math.prod(shape))

        file = mock.Mock(parts=(Path(),), tensors=self.tensors, read_tensor=lambda name: np.ones(shapes[name], "f"))
        file.metadata = Metadata(
            {key: np.ones(len(value)) if isinstance(value, list) else value for key, value in self.values.items()}
        )
        with mock.patch.multiple(Tensors, _take=take, check_all_used=lambda _: None), suppress(EngineError):
            build_program(file)
            return shapes
        return {}


def padded(data):
    return data + bytes(-len(data) % 32)


def stored(value):
    """A value's type and bytes."""
    if isinstance(value, str):
        return GGUFValueType.STRING, gguf_bytes.string(value.encode(errors="surrogateescape"))
    if isinstance(value, list):
        kind, data = GGUFValueType.STRING, b"".join(stored(text)[1] for text in value)
    else:
        letter = np.asarray(value).dtype.kind
        kind, data = STORED_AS[letter], np.asarray(value, "?" if letter == "b" else f"<{letter}8").tobytes()
    if isinstance(value, list | np.ndarray):
        return GGUFValueType.ARRAY, struct.pack("<IQ", kind, len(value)) + data
    return kind, data
