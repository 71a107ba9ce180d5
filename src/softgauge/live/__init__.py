"""The live service, which runs saved sensors beside a plant.

    service     starts and stops it all, or only checks the `config`
    scan        reads a link on a fixed period; `outputs` writes the estimates back
    posted      takes samples over HTTP instead
    entries     takes lab results, from the page or a tag, and maintenance events
    served      keeps one sensor's state, from its pure `estimator`, in step with its history
    calculated  has a plant's outputs follow their sensors; what both have alike is a `stream`
    versions    decides which sensor is in service: start, swap, rollback and retraining
    app         has the HTTP routes, behind the `guard`; they answer with `views`, which `page/` shows

Times and durations are integer nanoseconds, unless a name ends in `_s` for seconds.
"""
