"""The open chat: header, transcript, composer and options."""
