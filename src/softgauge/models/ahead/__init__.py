"""Forecasts of how far a *series* will move in one horizon.

The series is the target's meter or, for a lab target, the sensor's own estimate of the present. Either way it
has a value in every row, so each forecast can be compared with what came true, and learned from.
"""
