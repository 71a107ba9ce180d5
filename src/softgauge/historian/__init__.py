"""Files, databases and frames to samples, and tables back to files."""
