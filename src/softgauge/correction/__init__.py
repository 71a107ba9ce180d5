"""The lab correction: what lab results teach a sensor in service, and how wide its intervals are.

A result passes through the modules in this order:

- `correction` waits until it is due, and pairs it with the `features` of the rows that it was sampled from;
- `journal` puts it in its place among the earlier results;
- `screening` weighs whether it is true, helped by `lab_habit`;
- `learner` learns from it: it updates the `experts`, the `intervals` and the `validated_range`.

`calibration` sets the starting values of all that during a fit. Values are on the model's scale, where the
target is standardised, unless their docstrings say otherwise. Times are integer nanoseconds.
"""
