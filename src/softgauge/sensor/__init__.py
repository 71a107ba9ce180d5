"""The sensor: its step from samples to estimates, their quality, advice and its stored form."""
