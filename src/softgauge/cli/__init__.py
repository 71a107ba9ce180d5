"""The command line. A command imports its machinery only when it is chosen, so `--help` answers at once."""
