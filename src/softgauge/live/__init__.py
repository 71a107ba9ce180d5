"""Sensors in service: the scan loop, the history, the links to the plant, HTTP and the operator page."""
