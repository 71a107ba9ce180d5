"""Simulated plants: a feed pump, a duty and standby pump station, and a concentrator circuit.

Their sizes and coefficients are plausible for a small concentrator, and are not fitted to any real one.
A seed fixes the rows only while the random numbers are drawn in the same order, so add new draws last.
"""
