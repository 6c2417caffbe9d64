"""The settings file."""

import pytest

from parlour.settings import LoadOptions, Settings, SettingsError, load_settings, save_settings
from parlour.utils.paths import get_data_directory


def test_settings_come_back_as_saved():
    save_settings(Settings("Zoë/модель 🦦.gguf", disk_cache=False))
    assert load_settings() == Settings("Zoë/модель 🦦.gguf", disk_cache=False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("{", "damaged"), ("[]", "damaged"), ('{"version": 1, "disk_cache": 0}', "damaged"), ('{"version": 99}', "newer")],
)
def test_a_file_that_cannot_be_trusted_is_refused_by_name(content, cause):
    (get_data_directory() / "settings.json").write_text(content)
    with pytest.raises(SettingsError, match=rf"settings\.json .*{cause}"):
        load_settings()


def test_a_file_of_the_first_release_opens_with_defaults_for_the_rest():
    (get_data_directory() / "settings.json").write_text('{"version": 1, "last_model": "a.gguf", "disk_cache": false}')
    assert load_settings() == Settings("a.gguf", disk_cache=False)


def test_the_load_defaults_are_the_settings():
    save_settings(Settings(threads=3, gpu_layers=0, context_length=2048, mlock=True))
    assert load_settings().load_defaults == LoadOptions(threads=3, gpu_layers=0, context_length=2048, mlock=True)
