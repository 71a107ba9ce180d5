"""A sensor's stored history: its samples, estimates, tonnes, lab results and events. All SQL is here.

One process at a time writes a history, through a `Recorder`. Any number may read it meanwhile, through
`StateFolder.reading`, as the jobs `review` and `retrain` and the workbench do.
"""
