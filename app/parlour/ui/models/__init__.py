"""The model picker, and the controllers that connect it to the open chat."""
