-- Statuses: 0 waiting, 1 delayed, 2 blocked, 3 active, 4 completed, 5 failed, 6 cancelled.
-- Times are microseconds since 1970, and 0 means "not set".

CREATE TABLE {jobs} (
    $columns
);
CREATE UNIQUE INDEX {jobs_by_id} ON {jobs} (id);
CREATE INDEX {jobs_by_place} ON {jobs} (status, queue, lane, priority DESC);
CREATE INDEX {jobs_by_due_time} ON {jobs} (status, queue, lane, run_at) WHERE status = 1;
CREATE INDEX {jobs_by_tag} ON {jobs} (status, parked_on, priority DESC) WHERE status = 2;

CREATE TABLE {history} (
    $columns
);
CREATE UNIQUE INDEX {history_by_id} ON {history} (id);
CREATE INDEX {history_by_queue} ON {history} (status, queue, finished_at, id, lane);
CREATE INDEX {history_by_time} ON {history} (finished_at);

-- SQLite rewrites a whole row to change any part of it. So a large payload lies here, and its row has NULL instead.
CREATE TABLE {payloads} (job INTEGER PRIMARY KEY, bytes BLOB NOT NULL);
CREATE TRIGGER {job_leaves} AFTER DELETE ON {jobs} WHEN old.payload IS NULL BEGIN
    DELETE FROM {payloads} WHERE job = old.seq AND NOT EXISTS (SELECT 1 FROM {history} WHERE seq = old.seq);
END;
CREATE TRIGGER {history_leaves} AFTER DELETE ON {history} WHEN old.payload IS NULL BEGIN
    DELETE FROM {payloads} WHERE job = old.seq AND NOT EXISTS (SELECT 1 FROM {jobs} WHERE seq = old.seq);
END;

-- An insert here fills both tables, in one statement.
CREATE VIEW {arrivals} AS SELECT seq, $added FROM {jobs} WHERE 0;
CREATE TRIGGER {job_arrives} INSTEAD OF INSERT ON {arrivals} BEGIN
    INSERT INTO {jobs} (seq, $added)
    VALUES (new.seq, $arriving);
    INSERT OR REPLACE INTO {payloads} SELECT new.seq, new.payload WHERE length(new.payload) > $largest_inline;
END;

CREATE TABLE {records} (
    key TEXT PRIMARY KEY,
    value BLOB NOT NULL,
    expires_at INTEGER NOT NULL
);
CREATE INDEX {records_by_expiry} ON {records} (expires_at) WHERE expires_at > 0;

CREATE TABLE {format} (stoker_format INTEGER NOT NULL);
INSERT INTO {format} VALUES (1);
