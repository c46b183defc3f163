"""One file per system, loaded by both its client and its worker, in the system's own environment.

    WORKER                  the interpreter's arguments that start a worker (Node: `work()`)
    connect()               optional in Python: open connections, create the schema
    enqueue()               store one job, confirmed
    enqueue_many(count)     build and store that many
    unfinished()            how many jobs in the store have no stored outcome
    completed()             optional: how many records of success the store holds

The functions are all `async`, so that one client can time them all.
"""
