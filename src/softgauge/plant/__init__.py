"""Sensors that work together: a plant's description, and the outputs that are calculated from estimates."""
