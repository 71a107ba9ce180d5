"""The CPU's compiled kernels. One set serves every shape of network."""
