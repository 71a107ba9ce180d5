"""Backward-looking steps from raw samples to model inputs. Each has `start()` and `apply(state, ...)`."""
