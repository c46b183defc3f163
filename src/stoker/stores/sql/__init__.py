"""One store for every SQL database. A dialect adds its schema, its connections and its hot statements.

Each table's name starts with the namespace:

    jobs      rows that are not finished, so the table that claims touch stays small
    history   finished rows, with the same columns
    records   keyed values that can expire: heartbeats, pauses, permits
    format    the version of this layout

Statements name them as {jobs}, {history} and so on, and mark parameters with "?".
"""
