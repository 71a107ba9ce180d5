"""Sensors put to the test: scores, rivals, verdicts, gains and comparisons."""
