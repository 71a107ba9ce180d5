"""Simulated plants: a feed pump, a duty and standby pump station, and a concentrator circuit."""
