"""What a served sensor keeps on disk. All SQL is here."""
