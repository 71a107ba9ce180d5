"""What users read about a fit: one summary as data, then the terminal, JSON and HTML."""
