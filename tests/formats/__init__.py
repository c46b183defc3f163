"""What a release stored must open whole in every later one.

`python -m tests.formats` writes a sample of today's format for each store into a folder named for its version.
Once that version is released, its folder never changes.
"""
