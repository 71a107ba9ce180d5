"""What every package shares: arrays, samples and lab results, times, errors, settings and storage."""
