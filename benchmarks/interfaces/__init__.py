"""The time of each thing that users call, through each interface that offers it.

    python -m benchmarks.interfaces [--store sqlite,redis] [--stored 10000] [--queues 1] [--payload 100]
                                    [--part look,manage] [--through sync,http] [--seconds 0.05]

A figure is the median of one caller's calls in a row, in ms. HTTP is a real `stoker serve` on a kept connection, and
the CLI is a new process each time, with --json. Of the stored jobs, the newest 60 MB
have the payload's size, and the others 100 bytes. "Many" is 1,000 jobs, or as many as fit in 10 MB. A store
that is given by its URL is filled only if it is empty, so that a large one can serve several runs.
"""
