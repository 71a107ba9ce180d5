"""Thin commands. Each imports its machinery only when it is chosen."""
