"""What users ask for. Each job is a module whose `run` takes a request and a `Progress`, and gives a result.

A new job is a class in `requests`, such a module, a function in `api` and a command in `cli.jobs`. Its flags,
keywords, checks and help all follow from the request.
"""
