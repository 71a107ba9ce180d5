"""From an export to a live sensor in a browser.

All state is in one folder, the `workspace`. The server draws every page from it with `templates/`, and the
scripts in `page/` only post forms and swap in what comes back. Each `step_` module has a step's routes.
They are plain functions, so each runs in a thread and may take its time.
"""
