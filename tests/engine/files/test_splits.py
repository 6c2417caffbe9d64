"""Models in several parts, as the gguf package writes them."""

from contextlib import closing
from pathlib import Path

import gguf
import numpy as np
import pytest
import xxhash

from parlour_engine.errors import EngineError
from parlour_engine.files.fingerprint import Fingerprint
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.files.splits import first_part


def write_parts(folder, names="abcde", **options):
    folder.mkdir(exist_ok=True)
    writer = gguf.GGUFWriter(folder / "модель.gguf", "llama", split_max_tensors=2, **options)
    for name in names:
        writer.add_tensor(name, np.full((2, 8), ord(name), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(folder.glob("*.gguf"))


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_part_opens_the_whole_model(tmp_path, small_first_shard):
    parts = write_parts(tmp_path, small_first_shard=small_first_shard)
    assert len(parts) == 3 + small_first_shard
    for part in parts:
        file = GgufFile.open(part)
        assert file.path == first_part(part) == parts[0]
        assert file.parts == tuple(parts)
        assert file.size_bytes == sum(path.stat().st_size for path in parts)
        assert file.metadata.text("general.architecture") == "llama"
        assert [file.read_tensor(name)[1, 7] for name in file.tensors] == list(b"abcde")
        assert file.tensors["e"].path == parts[-1]


def test_only_a_name_with_a_part_number_maps_to_another():
    assert first_part(Path("a/m-00012-of-00020.GGUF")) == Path("a/m-00001-of-00020.GGUF")
    assert first_part(Path("a/m-2-of-3.gguf")) == Path("a/m-2-of-3.gguf")


def test_a_missing_part_is_named(tmp_path):
    parts = write_parts(tmp_path)
    parts[2].unlink()
    with pytest.raises(EngineError, match=r"модель-00003-of-00003\.gguf, part 3 of 3 of the model, is missing"):
        GgufFile.open(parts[1])


@pytest.mark.parametrize(
    ("names", "taken", "cause"),
    [
        ("abcdef", 1, "00002-of-00003.gguf is not part 2 of the same model"),
        ("abcde", 0, "00002-of-00003.gguf is not part 2 of the same model"),
        ("cdabe", 1, "the tensor a is also in"),
    ],
)
def test_a_part_that_does_not_belong_is_named(tmp_path, names, taken, cause):
    parts = write_parts(tmp_path / "ours")
    write_parts(tmp_path / "other", names)[taken].replace(parts[1])
    with pytest.raises(EngineError, match=cause):
        GgufFile.open(parts[0])


def test_a_part_that_is_cut_off_is_named(tmp_path):
    parts = write_parts(tmp_path)
    parts[1].write_bytes(parts[1].read_bytes()[:-8])
    with pytest.raises(EngineError, match=r"00002-of-00003\.gguf is cut off"):
        GgufFile.open(parts[0])


def test_a_fingerprint_covers_every_part(tmp_path):
    parts = write_parts(tmp_path)
    with closing(Fingerprint(parts[0])) as single, closing(Fingerprint(*parts)) as whole:
        assert single.digest() == xxhash.xxh3_128_hexdigest(parts[0].read_bytes())
        assert whole.digest() == xxhash.xxh3_128_hexdigest(b"".join(part.read_bytes() for part in parts))
        whole.check_names()
        moved = parts[2].replace(tmp_path / "moved")
        whole.check()
        with pytest.raises(EngineError, match="has changed"):
            whole.check_names()
        moved.write_bytes(b"other weights")
        single.check_names()
        with pytest.raises(EngineError, match="has changed"):
            whole.check()
