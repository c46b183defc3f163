-- Each count, and for delayed rows how many of them are due. NULL stands for every queue.
CREATE FUNCTION {tally}(queues text[], now bigint)
RETURNS TABLE (queue text, lane text, status smallint, jobs bigint, due bigint)
LANGUAGE plpgsql STABLE $planner_settings AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY SELECT *, CASE
        WHEN c.status <> 1 THEN 0
        -- With no worker about, they may all have come due.
        WHEN (
            SELECT run_at FROM {jobs} WHERE status = 1 AND queue = c.queue AND lane = c.lane
            ORDER BY run_at DESC LIMIT 1
        ) <= now THEN c.jobs
        ELSE (SELECT count(*) FROM (
            SELECT FROM {jobs} WHERE status = 1 AND queue = c.queue AND lane = c.lane AND run_at <= now ORDER BY run_at
        ) AS ripe)
    END FROM (
        SELECT queue, lane, status, sum(jobs)::bigint AS jobs FROM {counts}
        WHERE queues IS NULL OR queue IN (SELECT unnest(queues)) GROUP BY 1, 2, 3 HAVING sum(jobs) <> 0
    ) AS c;
END $$;

-- Replaces the entries by their sums.
CREATE FUNCTION {fold}() RETURNS void
LANGUAGE sql $planner_settings AS $$
    WITH folded AS (
        DELETE FROM {counts} WHERE ctid = ANY(ARRAY(SELECT ctid FROM {counts} FOR UPDATE SKIP LOCKED)) RETURNING *
    )
    INSERT INTO {counts} SELECT queue, lane, status, sum(jobs) FROM folded GROUP BY 1, 2, 3 HAVING sum(jobs) <> 0
$$;

-- Our own functions keep the counts. After anyone else's statement, such as a DELETE by hand, this
-- sets them right. They were right in its snapshot before, so it adds only that statement's differences.
CREATE FUNCTION {recount}() RETURNS trigger
LANGUAGE plpgsql SET search_path = '' AS $$
BEGIN
    PERFORM set_config('search_path', quote_ident(TG_TABLE_SCHEMA), true);
    INSERT INTO {counts} SELECT queue, lane, status, sum(jobs) FROM (
        SELECT queue, lane, status, -jobs AS jobs FROM {counts}
        UNION ALL SELECT queue, lane, status, 1 FROM {jobs}
        UNION ALL SELECT queue, lane, status, 1 FROM {history}
    ) AS every GROUP BY 1, 2, 3 HAVING sum(jobs) <> 0;
    RETURN NULL;
END $$;

CREATE TRIGGER recount AFTER UPDATE OF queue, lane, status OR DELETE OR TRUNCATE ON {jobs}
WHEN (current_setting('stoker.keeps_counts', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION {recount}();
CREATE TRIGGER recount AFTER UPDATE OF queue, lane, status OR DELETE OR TRUNCATE ON {history}
WHEN (current_setting('stoker.keeps_counts', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION {recount}();
