"""Models that estimate the target from a window of cleaned inputs, and the blend that mixes them.

They work on the model's scale: inputs and target are standardised. Running a saved one needs only NumPy.
"""
