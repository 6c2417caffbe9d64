"""Searching the hub, and what a repository offers."""

import pytest

from parlour.library.download import pull
from parlour.library.hub.browsing import browse_hub
from parlour.library.hub.names import HubName
from parlour.library.resolve import resolve_model
from parlour_engine import EngineError
from tests.app.library.tiny_gguf import write_gguf
from tests.engine.convert.tiny_checkpoint import write_checkpoint


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" acme/otter:q4_k_m\n", "acme/otter:Q4_K_M"),
        ("https://huggingface.co/acme/otter", "acme/otter"),
        ("https://huggingface.co/acme/otter/tree/main?library=x", "acme/otter"),
        ("hf.co/acme/otter:Q8_0", "acme/otter:Q8_0"),
        ("HTTPS://HuggingFace.co/acme/otter/resolve/main/a/o%2B-Q8_0.gguf?download=true", "acme/otter:O+-Q8_0"),
        ("huggingface.co/acme/otter/blob/main/o-00002-of-00003.gguf", "acme/otter:O"),
        ("https://huggingface.co/datasets/acme/otter", "None"),
        ("https://huggingface.co.example/acme/otter", "None"),
        ("acme/otter.gguf", "None"),
    ],
)
def test_a_name_or_an_address_is_understood(text, expected):
    assert str(HubName.parse(text)) == expected


def test_a_search_finds_chat_models_with_what_stands_in_their_way(hub):
    hub.repos = {f"acme/{name}": {"m.gguf": b""} for name in ("otter", "otter-gated", "otter-embed", "walrus")}
    hub.gated.add("acme/otter-gated")
    hub.tasks["acme/otter-embed"] = "sentence-similarity"
    found = [(each.name, each.is_gated, each.licence) for each in browse_hub("Otter")]
    assert found == [("acme/otter", False, "apache-2.0"), ("acme/otter-gated", True, "apache-2.0")]
    assert browse_hub("a&filter=b") == []


def test_each_model_of_a_repository_is_offered_once_with_its_size_and_pulls_its_own_file(hub, tmp_path):
    plain, dynamic = (write_gguf(tmp_path / str(seed), seed=seed).read_bytes() for seed in (1, 2))
    hub.repos["acme/otter"] = {
        "o-Q4_K_M.gguf": plain,
        "o-UD-Q4_K_M.gguf": dynamic,
        "F16/o-F16-00001-of-00002.gguf": bytes(10),
        "F16/o-F16-00002-of-00002.gguf": bytes(20),
        "o-Q1_0.gguf": bytes(5),
        "mmproj-F16.gguf": b"",
        "imatrix_unsloth.gguf": b"",
    }
    choices = browse_hub("https://huggingface.co/acme/otter")
    assert [
        (candidate.title, candidate.download_bytes, bool(candidate.problem)) for candidate in choices.candidates
    ] == [
        ("o-Q1_0", 5, True),
        ("o-F16", 30, False),
        ("o-Q4_K_M", len(plain), False),
        ("o-UD-Q4_K_M", len(dynamic), False),
    ]
    assert choices.default.title == "o-Q4_K_M"
    assert [pull(str(candidate.name)).read_bytes() for candidate in choices.candidates[2:]] == [plain, dynamic]
    assert resolve_model(f"{hub.url}/acme/otter/resolve/main/o-UD-Q4_K_M.gguf").read_bytes() == dynamic
    assert pull("acme/otter:UD-Q4_K_M").read_bytes() == dynamic


def test_a_checkpoint_is_offered_as_the_files_that_it_can_become(hub, tmp_path):
    hub.repos["acme/otter"] = {path.name: path.read_bytes() for path in write_checkpoint(tmp_path / "c").iterdir()}
    choices = browse_hub("acme/otter")
    assert choices.default.name == HubName("acme/otter", "Q8_0")
    assert choices.default.download_bytes == pytest.approx(sum(map(len, hub.repos["acme/otter"].values())), rel=0.02)
    assert pull(str(choices.default.name)).name == "otter-Q8_0.gguf"


@pytest.mark.parametrize(
    ("query", "message"),
    [("https://example.com/a/b", "not the address"), ("x" * 2000, "at most")],
    ids=["address", "long"],
)
def test_a_query_that_makes_no_sense_is_not_sent(hub, query, message):
    with pytest.raises(EngineError, match=message):
        browse_hub(query)
    assert hub.requests == 0


def test_a_search_with_no_network_says_so(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(EngineError, match="Cannot reach Hugging Face"):
        browse_hub("otter")
