"""The sensor: clean, window, model, lab correction, interval and quality; and saving it."""
