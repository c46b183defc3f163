-- Statuses: 0 waiting, 1 delayed, 2 blocked, 3 active, 4 completed, 5 failed, 6 cancelled.
-- Times are microseconds since 1970, and 0 means "not set".

CREATE SEQUENCE {places};

-- Every job leaves dead rows here, and claims wade through them. So vacuum starts after a fixed
-- number, runs at full speed, and never takes the exclusive lock that truncating needs.
CREATE TABLE {jobs} (
    id text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    payload bytea NOT NULL,
    priority integer NOT NULL,
    options bytea NOT NULL,
    run_at bigint NOT NULL,
    status smallint NOT NULL,
    lane text COLLATE "C" NOT NULL,
    token bigint NOT NULL DEFAULT 0,
    attempt integer NOT NULL DEFAULT 0,
    progress smallint NOT NULL DEFAULT 0,
    started_at bigint NOT NULL DEFAULT 0,
    finished_at bigint NOT NULL DEFAULT 0,
    worker text COLLATE "C" NOT NULL DEFAULT '',
    parked_on text COLLATE "C" NOT NULL,
    result bytea NOT NULL DEFAULT '',
    notes bytea NOT NULL,
    seq bigint NOT NULL,
    CONSTRAINT {jobs_by_id} PRIMARY KEY (id)
) WITH (
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on,
    vacuum_truncate = off
);
CREATE INDEX {jobs_by_place} ON {jobs} (status, queue, lane, priority DESC, seq);
CREATE INDEX {jobs_by_due_time} ON {jobs} (queue, lane, run_at) WHERE status = 1;
CREATE INDEX {jobs_by_tag} ON {jobs} (parked_on, priority DESC, seq) WHERE status = 2;

CREATE TABLE {history} (
    LIKE {jobs},
    CONSTRAINT {history_by_id} PRIMARY KEY (id)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_insert_scale_factor = 0.05);
CREATE INDEX {history_by_queue} ON {history} (status, queue, finished_at, id, lane);
CREATE INDEX {history_by_time} ON {history} (finished_at);

CREATE TABLE {records} (
    key text COLLATE "C" CONSTRAINT {records_by_key} PRIMARY KEY,
    value bytea NOT NULL,
    expires_at bigint NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000);
CREATE INDEX {records_by_expiry} ON {records} (expires_at) WHERE expires_at > 0;

-- The last call of each sender, so that a call whose reply was lost can be repeated safely.
CREATE TABLE {receipts} (
    sender text COLLATE "C" CONSTRAINT {receipts_by_sender} PRIMARY KEY,
    number bigint NOT NULL,
    answer boolean[],
    made_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50);

-- The hot statements are functions for three reasons. An exchange is one round trip, so a client that
-- stalls holds no lock. Plans are cached, also behind a pooler. And the planner can be held to the
-- indexes, as it must be: a plan made while the table was empty is used when it holds millions.

-- Applies the moves whose tokens still match, and returns the ids of the others.
CREATE FUNCTION {move}($move_parameters) RETURNS text[]
LANGUAGE plpgsql $planner_settings AS $$
DECLARE
    done text[] := ARRAY[]::text[];
BEGIN
$move_routes
    IF cardinality(done) = cardinality(ids) THEN
        RETURN ARRAY[]::text[];
    END IF;
    RETURN ARRAY(SELECT unnest(ids) EXCEPT SELECT unnest(done));
END $$;

-- Returns the claimed jobs in order, then one row with the stale ids and the next due time.
CREATE FUNCTION {exchange}(
    queues text[], want_lanes text[], unless text[], claimer text, claim_token bigint,
    most_jobs integer, most_bytes bigint, now bigint,
    $move_parameters
) RETURNS TABLE (job {jobs}, stale text[], next_due bigint)
LANGUAGE plpgsql $planner_settings AS $$
DECLARE
    stale_ids text[];
    due bigint;
BEGIN
    IF cardinality(ids) > 0 THEN
        stale_ids := {move}($move_arguments);
    END IF;

    IF most_jobs > 0 THEN
        SELECT array_agg(w.queue ORDER BY w.turn), array_agg(w.lane ORDER BY w.turn), min((
            SELECT run_at FROM {jobs}
            WHERE status = 1 AND queue = w.queue AND lane = w.lane ORDER BY run_at LIMIT 1
        )) INTO queues, want_lanes, due
        FROM unnest(queues, want_lanes, unless) WITH ORDINALITY AS w(queue, lane, record, turn)
        WHERE NOT EXISTS (
            SELECT FROM {records} WHERE key = w.record AND (expires_at = 0 OR expires_at > now)
        );

        IF due <= now THEN
            UPDATE {jobs} SET status = 0 WHERE ctid = ANY(ARRAY(
                SELECT ripe.ctid FROM unnest(queues, want_lanes) AS w(queue, lane), LATERAL (
                    SELECT ctid FROM {jobs}
                    WHERE status = 1 AND queue = w.queue AND lane = w.lane AND run_at <= now
                    ORDER BY run_at LIMIT 5000 FOR UPDATE SKIP LOCKED
                ) AS ripe LIMIT 5000
            ));
            -- Another worker has them locked: do not have this one spin meanwhile.
            IF NOT FOUND THEN
                due := now + 10000;
            END IF;
        END IF;

        -- MATERIALIZED, or the planner may run the locking subquery twice and claim too many.
        RETURN QUERY WITH picked AS MATERIALIZED (
            SELECT head.ctid AS address, row_number() OVER so_far AS turn,
                sum(head.size) OVER so_far - head.size AS bytes_before
            FROM (
                SELECT ready.* FROM unnest(queues, want_lanes) AS w(queue, lane), LATERAL (
                    SELECT ctid, octet_length(payload) AS size FROM {jobs}
                    WHERE status = 0 AND queue = w.queue AND lane = w.lane
                    ORDER BY priority DESC, seq LIMIT most_jobs FOR UPDATE SKIP LOCKED
                ) AS ready LIMIT most_jobs
            ) AS head
            WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
        ), claimed AS (
            UPDATE {jobs} AS j
            SET status = 3, worker = claimer, token = claim_token, started_at = now, attempt = j.attempt + 1
            FROM picked WHERE j.ctid = picked.address AND (picked.turn = 1 OR picked.bytes_before < most_bytes)
            RETURNING j AS whole, picked.turn
        )
        SELECT whole, NULL::text[], NULL::bigint FROM claimed ORDER BY turn;
    END IF;

    RETURN QUERY SELECT NULL::{jobs}, stale_ids, due;
END $$;

CREATE TABLE {format} (stoker_format integer NOT NULL);
INSERT INTO {format} VALUES (1);
