"""The sensor: its step from samples to estimates, their quality, advice, dry tonnes and its stored form."""
