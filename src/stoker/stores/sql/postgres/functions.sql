-- The hot statements are functions for three reasons. A call is one round trip, so a client that
-- stalls holds no lock. Plans are cached, also behind a pooler. And the planner can be held to the
-- indexes, as it must be: a plan made while the table was empty is used when it holds millions.
-- That is also why joins say "= ANY(ARRAY[x])". With "= x", the planner may walk a whole index that it
-- believes empty, and the whole batch for each of its entries.
-- A word after a dollar sign stands for a part of `statements.SCHEMA_PARTS`.

-- Applies the moves whose tokens still match, and returns the ids of the others. One walk of the
-- index finds all their rows, in the order of their ids, and a hash join pairs each with its move.
CREATE FUNCTION {move}($moved_parameters) RETURNS text[]
LANGUAGE plpgsql $planner_settings
    SET enable_hashjoin = on SET enable_nestloop = off AS $$
DECLARE
    done text[] := ARRAY[]::text[];
BEGIN
$move_routes
    IF cardinality(done) = cardinality(moved_id) THEN
        RETURN ARRAY[]::text[];
    END IF;
    RETURN ARRAY(SELECT unnest(moved_id) EXCEPT SELECT unnest(done));
END $$;

-- Returns the claimed jobs in any order, then one row with the stale ids and, as run_at, the next due time.
CREATE FUNCTION {exchange}(
    queues text[], want_lanes text[], unless text[], claimer text, claim_token bigint,
    most_jobs integer, most_bytes bigint, now bigint,
    $moved_parameters
) RETURNS TABLE (
    id text, queue text, name text, payload bytea, priority integer, options bytea, run_at bigint, lane text,
    attempt integer, progress smallint, result bytea, notes bytea, seq bigint, stale text[]
)
LANGUAGE plpgsql $planner_settings AS $$
#variable_conflict use_column
DECLARE
    stale_ids text[];
    due bigint;
    picked tid[];
    turns bigint[];
    sizes integer[];
    bytes bigint;
BEGIN
    $keeps_counts;
    IF cardinality(moved_id) > 0 THEN
        stale_ids := {move}($moved_arguments);
    END IF;

    IF most_jobs > 0 THEN
        SELECT array_agg(w.queue ORDER BY w.turn), array_agg(w.lane ORDER BY w.turn), array_agg(w.record), min((
            SELECT run_at FROM {jobs}
            WHERE status = 1 AND queue = w.queue AND lane = w.lane ORDER BY run_at LIMIT 1
        )) INTO queues, want_lanes, unless, due
        FROM unnest(queues, want_lanes, unless) WITH ORDINALITY AS w(queue, lane, record, turn)
        WHERE NOT EXISTS (
            SELECT FROM {records} WHERE key = w.record AND (expires_at = 0 OR expires_at > now)
        );

        IF due <= now THEN
            WITH changed AS (
                UPDATE {jobs} SET status = 0 WHERE ctid = ANY(ARRAY(
                    SELECT ripe.ctid FROM unnest(queues, want_lanes) AS w(queue, lane), LATERAL (
                        SELECT ctid FROM {jobs}
                        WHERE status = 1 AND queue = w.queue AND lane = w.lane AND run_at <= now
                        ORDER BY run_at LIMIT 5000 FOR UPDATE SKIP LOCKED
                    ) AS ripe LIMIT 5000
                )) RETURNING queue, lane AS old_lane, 1 AS old_status, lane, status
            )
            $count_changed;
            -- Another worker has them locked: do not have this one spin meanwhile.
            IF NOT FOUND THEN
                due := now + 10000;
            END IF;
        END IF;

        SELECT array_agg(address), array_agg(turn), array_agg(size), sum(size) INTO picked, turns, sizes, bytes FROM (
            SELECT ready.*, w.turn FROM unnest(queues, want_lanes) WITH ORDINALITY AS w(queue, lane, turn), LATERAL (
                SELECT ctid AS address, octet_length(payload) AS size FROM {jobs}
                WHERE status = 0 AND queue = w.queue AND lane = w.lane
                ORDER BY priority DESC, seq LIMIT most_jobs FOR UPDATE SKIP LOCKED
            ) AS ready LIMIT most_jobs
        ) AS locked;
        IF bytes > most_bytes THEN
            picked := picked[:(
                SELECT count(*) + 1 FROM (
                    SELECT sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS so_far FROM unnest(sizes) AS size
                ) AS running WHERE so_far < most_bytes
            )];
        END IF;

        -- The rows may be younger than a record that was written since the look above.
        IF picked IS NOT NULL AND EXISTS (
            SELECT FROM {records} WHERE key = ANY(unless) AND (expires_at = 0 OR expires_at > now)
        ) THEN
            due := now;
        ELSIF picked IS NOT NULL THEN
            INSERT INTO {counts}
            SELECT queues[turn], want_lanes[turn], unnest(ARRAY[0, 3]), unnest(ARRAY[-count(*), count(*)])
            FROM (SELECT unnest(turns[:cardinality(picked)]) AS turn) AS taken GROUP BY turn;
            RETURN QUERY UPDATE {jobs}
            SET status = 3, worker = claimer, token = claim_token, started_at = now, attempt = attempt + 1
            WHERE ctid = ANY(picked)
            RETURNING id, queue, name, payload, priority, options, run_at, lane, attempt, progress, result, notes, seq,
                NULL::text[];
        END IF;
    END IF;

    stale := stale_ids;
    run_at := due;
    RETURN NEXT;
END $$;

-- Applies the steps whose conditions hold, exactly once, and says which.
CREATE FUNCTION {change}(
    call_sender text, call_number bigint, patience text, now bigint, steps integer, locks text[],
    $expected_parameters,
    $written_parameters,
    $released_parameters,
    $moved_parameters, moved_step integer[],
    $added_parameters
) RETURNS boolean[]
LANGUAGE plpgsql $planner_settings AS $$
DECLARE
    holds boolean[] := array_fill(true, ARRAY[steps]);
    failed integer;
BEGIN
    $keeps_counts;
    -- A call that its client has given up must not go on waiting, with the locks that it has taken.
    PERFORM set_config('lock_timeout', patience, true);
    INSERT INTO {receipts} AS last (sender, number, answer) VALUES (call_sender, call_number, holds)
    ON CONFLICT (sender) DO UPDATE SET number = excluded.number, answer = excluded.answer, made_at = now()
    WHERE last.number < excluded.number;
    IF NOT FOUND THEN
        RETURN (SELECT answer FROM {receipts} WHERE sender = call_sender);
    END IF;

    -- A key that does not exist yet is locked by inserting it already expired.
    IF cardinality(locks) > 0 THEN
        INSERT INTO {records} SELECT unnest(locks), '', 1 ON CONFLICT (key) DO UPDATE SET expires_at = 1 WHERE false;
    END IF;
    -- Read after taking the locks: an earlier snapshot misses a change that just committed.
    IF cardinality(expected_key) > 0 THEN
        FOR failed IN
            SELECT e.step FROM $expected_rows AS e
            WHERE CASE WHEN e.present THEN e.value END IS DISTINCT FROM (
                SELECT value FROM {records} WHERE key = e.key AND (expires_at = 0 OR expires_at > now)
            )
        LOOP
            holds[failed] := false;
        END LOOP;
    END IF;
    IF cardinality(moved_id) > 0 THEN
        FOR failed IN
            SELECT m.step FROM (
                SELECT unnest(moved_id) AS id, unnest(moved_old_token) AS token, unnest(moved_route) AS route,
                    unnest(moved_step) AS step
            ) AS m
            WHERE coalesce(m.token, moved_old_token[1]) IS DISTINCT FROM CASE
                WHEN m.route < 3 THEN (SELECT token FROM {jobs} WHERE id = m.id FOR UPDATE)
                ELSE (SELECT token FROM {history} WHERE id = m.id FOR UPDATE)
            END
        LOOP
            holds[failed] := false;
        END LOOP;
    END IF;
    IF false = ANY(holds) THEN
        UPDATE {receipts} SET answer = holds WHERE sender = call_sender;
        moved_route := ARRAY(
            SELECT CASE WHEN holds[step] THEN route ELSE -1 END FROM unnest(moved_route, moved_step) AS m(route, step)
        );
    END IF;

    IF true = ANY(written_present) THEN
        UPDATE {records} AS r SET value = w.value, expires_at = w.expires_at
        FROM $written_rows AS w
        WHERE r.key = ANY(ARRAY[w.key]) AND w.present AND holds[w.step];
    END IF;
    IF false = ANY(written_present) THEN
        DELETE FROM {records} AS r USING $written_rows AS w
        WHERE r.key = ANY(ARRAY[w.key]) AND NOT w.present AND holds[w.step];
    END IF;
    IF cardinality(moved_id) > 0 THEN
        PERFORM {move}($moved_arguments);
    END IF;
    IF cardinality(added_id) > 0 THEN
        WITH added AS ($insert_from $added_rows AS a WHERE holds[a.step] RETURNING queue, lane, status)
        INSERT INTO {counts} SELECT queue, lane, status, count(*) FROM added GROUP BY 1, 2, 3;
    END IF;
    IF cardinality(released_tag) > 0 THEN
        WITH freed AS MATERIALIZED (
            SELECT parked.id, r.token FROM $released_rows AS r, LATERAL (
                SELECT id FROM {jobs} WHERE status = 2 AND parked_on = r.tag AND holds[r.step]
                ORDER BY priority DESC, seq LIMIT r.most FOR UPDATE
            ) AS parked
        ), changed AS (
            UPDATE {jobs} AS j
            SET status = CASE WHEN j.run_at > now THEN 1 ELSE 0 END, parked_on = '', token = freed.token
            FROM freed WHERE j.id = ANY(ARRAY[freed.id])
            RETURNING queue, lane AS old_lane, 2 AS old_status, lane, status
        )
        $count_changed;
    END IF;
    RETURN holds;
END $$;

-- Deletes the oldest rows of a queue and status, and says how many.
CREATE FUNCTION {trim}(of_queue text, of_status integer, before bigint, keep bigint, most bigint) RETURNS bigint
LANGUAGE plpgsql $planner_settings AS $$
DECLARE
    removed bigint;
BEGIN
    PERFORM FROM {history} WHERE status = of_status AND queue = of_queue AND finished_at < before
    ORDER BY finished_at, id LIMIT 1;
    IF NOT FOUND THEN
        RETURN 0;
    END IF;
    $keeps_counts;
    -- Choose before locking, or two workers would each take as many as there are to spare.
    WITH oldest AS (
        SELECT ctid FROM {history} WHERE status = of_status AND queue = of_queue AND finished_at < before
        ORDER BY finished_at, id LIMIT (
            SELECT least(greatest(sum(jobs) - keep, 0), most) FROM {counts}
            WHERE status = of_status AND queue = of_queue
        )
    ), changed AS (
        DELETE FROM {history} WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM {history} WHERE ctid = ANY(ARRAY(TABLE oldest)) FOR UPDATE SKIP LOCKED
        )) RETURNING queue, lane AS old_lane, status AS old_status, lane, NULL::smallint AS status
    ), counted AS ($count_changed)
    SELECT count(*) INTO removed FROM changed;
    RETURN removed;
END $$;
