"""The GPU switch, and the device placement that the window shows."""

from parlour.settings import Settings, load_settings, save_settings


def test_the_gpu_is_off_until_it_is_switched_on_and_the_window_says_where_the_model_runs(app, model):
    badge, dialog = app.window.header.device, app.window.settings_dialog
    app.wait_until(lambda: badge.text() == "CPU")
    app.window.open_settings("Performance")
    assert dialog.placement.text() == "CPU. GPU offload is off." and "gpu_layers" not in model.options[0]
    model.gpu_layers, model.placement = 20, "Otter 9000: 20 of 24 layers, 1,400 MiB"
    app.click(dialog.use_gpu)
    dialog.accept()
    app.wait_until(lambda: badge.text() == "GPU 20/24")
    assert model.options[-1]["gpu_layers"] == load_settings().gpu_layers == "auto"
    assert model.placement in badge.toolTip()
    app.window.model_manager.unload()
    assert not badge.isVisible()


def test_a_gpu_that_cannot_be_used_is_explained(launch, tiny_model_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    save_settings(Settings(gpu_layers="auto"))
    app = launch(tiny_model_path)
    app.wait_until(lambda: app.window.header.device.text() == "CPU")
    assert "CUDA" in app.window.model_controller.placement or "NVIDIA" in app.window.model_controller.placement
