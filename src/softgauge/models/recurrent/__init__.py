"""LSTM and GRU networks: `network` runs them in NumPy, and `training` teaches them on an `engine`."""
