"""What users read: fits, comparisons, reviews and inspections, in the terminal, as files and as pages."""
