"""One file for each study, named after it.

Its docstring starts with one line on what it tests. Its `run(lab)` trains models through the
`Lab`, and returns at least the `title`, `verdict`, `metrics` and `rows` of results.json.
"""
