"""Hides the models that other programs keep on the computer that runs the tests."""

from parlour.library.local import search_paths


def create_isolated_home(directory, monkeypatch):
    """Return the new user's directory."""
    user = directory / "user"
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(user))
    for name in (
        "XDG_DATA_HOME",
        "XDG_CACHE_HOME",
        "HF_HOME",
        "HF_HUB_CACHE",
        "HUGGINGFACE_HUB_CACHE",
        "OLLAMA_MODELS",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(search_paths, "OLLAMA_SERVICE_STORE", directory / "no-service")
    return user
