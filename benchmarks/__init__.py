"""Stoker beside other job queues, on one machine, in one run.

From the repository root, with the `test` extra installed and `scripts/install-servers` done:

    python -m benchmarks                                   everything
    python -m benchmarks --store redis --json redis.json   one store, every round saved
    python -m benchmarks --store sqlite --only stoker --measure drain-async --rounds 1

The first run installs each system into an environment of its own under `benchmarks/.peers/`; delete
that folder to install afresh. Stoker is installed editable, on the same Python as its peers.
Every measurement gets an empty store and new processes. Rounds are interleaved, so that a slow
minute of the machine falls on all systems alike.
"""
