"""From raw samples to a model's inputs, by steps that look only backward. `cleaner.py` has their order.

A step is a frozen dataclass of the numbers that a `learn_` function fitted to the training rows. `start()`
gives its first state, and `apply(state, rows)` gives the next state with the output. Any division of the rows
into blocks gives the same output.
"""
