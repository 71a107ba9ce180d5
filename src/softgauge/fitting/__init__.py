"""From samples and settings to a tested sensor: splits, tags, recipes, calibration and scores."""
