"""Recipes side by side: on one split and the same test results, over several seeds, beside the baselines."""
