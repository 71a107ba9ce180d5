"""Estimators over windows of cleaned inputs. What a saved sensor runs here needs only NumPy."""
