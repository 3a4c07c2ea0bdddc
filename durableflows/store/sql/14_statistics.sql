-- Searching and counting for people. None of it reads more of a table as the table grows.

-- Tags in lower case, with their values listed once more under the empty name.
CREATE OR REPLACE FUNCTION durableflows_tag_terms(tags text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_set(lower(tags)::jsonb, '{""}', jsonb_path_query_array(lower(tags)::jsonb, '$.*'))
$$;

CREATE INDEX IF NOT EXISTS durableflows_run_tag_search ON durableflows_workflowrun
    USING gin (durableflows_tag_terms(tags::text) jsonb_path_ops) WHERE tags IS NOT NULL;

-- An id's last byte is random, so it deals runs into 256 fair shares. This holds every share of
-- the failed runs, and 16 of the succeeded ones.
CREATE INDEX IF NOT EXISTS durableflows_run_sample ON durableflows_workflowrun
    (status, get_byte(uuid_send(id), 15), ended_at) INCLUDE (id)
    WHERE status = 'failed' OR (status = 'succeeded' AND get_byte(uuid_send(id), 15) < 16);

-- When the runs of the first `shares` shares ended.
CREATE OR REPLACE FUNCTION durableflows_sample(wanted text, shares int, since timestamptz, until timestamptz)
RETURNS SETOF timestamptz LANGUAGE sql STABLE AS $$
    SELECT ended_at FROM generate_series(0, shares - 1) share, LATERAL (
        SELECT ended_at FROM durableflows_workflowrun
        WHERE (status = 'failed' OR (status = 'succeeded' AND get_byte(uuid_send(id), 15) < 16))
            AND status = wanted AND get_byte(uuid_send(id), 15) = share AND ended_at >= since AND ended_at < until
        OFFSET 0) sampled
$$;

-- Endings per bucket, from as many shares as fit the budget of rows. With all 256 they are exact.
CREATE OR REPLACE FUNCTION durableflows_throughput(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    until timestamptz := durableflows_now();
    seconds float8 := request->'window';
    since timestamptz := until - make_interval(secs => seconds);
    budget int := request->'budget';
    failed_share int := (SELECT count(*) FROM durableflows_sample('failed', 1, since, until));
    first_share timestamptz[] := ARRAY(SELECT durableflows_sample('succeeded', 1, since, until));
    succeeded_share int := cardinality(first_share);
    failed_shares int := least(256, greatest(1, budget / greatest(failed_share, 1)));
    succeeded_shares int := least(16, greatest(1, budget / greatest(succeeded_share, 1)));
    recent bigint;
    succeeded timestamptz[];
BEGIN
    IF (failed_share + succeeded_share) * 256 <= budget THEN
        SELECT count(*), array_agg(ended_at) FILTER (WHERE status = 'succeeded') INTO recent, succeeded FROM (
            SELECT status, ended_at FROM durableflows_workflowrun WHERE ended_at >= since AND ended_at < until
            ORDER BY ended_at LIMIT 4 * budget) ended;
    END IF;
    IF recent < 4 * budget THEN
        succeeded_shares := 256;
    ELSIF succeeded_shares = 1 THEN
        succeeded := first_share;
    ELSE
        succeeded := ARRAY(SELECT durableflows_sample('succeeded', succeeded_shares, since, until));
    END IF;

    RETURN jsonb_build_object(
        'since', date_part('epoch', since),
        'shares', jsonb_build_object('succeeded', succeeded_shares, 'failed', failed_shares),
        'counts', ARRAY(
            SELECT jsonb_build_array(status, bucket, count(*))
            FROM (
                SELECT status, floor(date_part('epoch', ended_at - since) * (request->'buckets')::int / seconds)::int
                FROM (SELECT 'succeeded', unnest(succeeded)
                      UNION ALL SELECT 'failed', durableflows_sample('failed', failed_shares, since, until)
                ) endings (status, ended_at)) placed (status, bucket)
            GROUP BY status, bucket));
END $$;

-- The open runs that are not asleep. Each count stops at request.cap.
CREATE OR REPLACE FUNCTION durableflows_backlog(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    cap int := request->'cap';
    queues text[] := ARRAY(
        WITH RECURSIVE used AS (
            (SELECT queue FROM durableflows_workflowrun ORDER BY queue LIMIT 1)
            UNION ALL
            SELECT (SELECT queue FROM durableflows_workflowrun r WHERE r.queue > used.queue ORDER BY queue LIMIT 1)
            FROM used WHERE used.queue IS NOT NULL)
        SELECT queue FROM used WHERE queue IS NOT NULL);
BEGIN
    RETURN jsonb_build_object(
        'now', date_part('epoch', moment),
        'queues', queues,
        'due', ARRAY(
            SELECT jsonb_build_array(queue, workflow, runs, date_part('epoch', due_at))
            FROM durableflows_lanes() lane, LATERAL (
                SELECT count(*) FROM (
                    SELECT FROM durableflows_work w
                    WHERE state = 'ready'
                        AND (w.queue, w.workflow, w.priority) = (lane.queue, lane.workflow, lane.priority)
                    ORDER BY due_at LIMIT cap) ready) counted (runs)),
        -- Timers stay asleep past their time while no worker runs.
        'overdue', ARRAY(
            SELECT jsonb_build_array(queue, workflow, count(*), date_part('epoch', min(due_at))) FROM (
                SELECT queue, workflow, due_at FROM durableflows_work WHERE state = 'waiting' AND due_at <= moment
                ORDER BY due_at LIMIT cap) late GROUP BY queue, workflow),
        'held', ARRAY(
            SELECT jsonb_build_array(name, count(*) FILTER (WHERE state = 'held'), count(*))
            FROM unnest(queues) name, LATERAL (
                (SELECT state FROM durableflows_work
                 WHERE queue = name COLLATE "C" AND concurrency_key IS NOT NULL AND turn IS NULL LIMIT cap)
                UNION ALL
                (SELECT state FROM durableflows_work
                 WHERE queue = name COLLATE "C" AND turn IS NOT NULL LIMIT cap)) keyed
            GROUP BY name),
        'running', (
            SELECT coalesce(jsonb_object_agg(queue, runs), '{}') FROM (
                SELECT queue, count(*) FROM durableflows_work WHERE worker_id IS NOT NULL GROUP BY queue
            ) counted (queue, runs)),
        'blocked', ARRAY(
            SELECT jsonb_build_object('workflow', troubled.workflow, 'runs', runs, 'run', id, 'kind', kind,
                'reason', reason)
            FROM (
                SELECT workflow, count(*), (array_agg(run_id))[1] FROM (
                    SELECT workflow, run_id FROM durableflows_work WHERE state = 'blocked'
                    ORDER BY state, workflow LIMIT cap) blocked GROUP BY workflow
            ) troubled (workflow, runs, example),
            LATERAL (SELECT id, kind, reason FROM durableflows_workflowrun WHERE id = example OFFSET 0) run));
END $$;

-- What keeps vacuum from removing dead rows. Another role's session shows its age, but not its start.
CREATE OR REPLACE FUNCTION durableflows_snapshot_holders(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT coalesce(jsonb_agg(holder ORDER BY transactions DESC), '[]') FROM (
        SELECT 'session' AS kind, pid::text AS name, concat_ws(', ', usename, nullif(application_name, ''), state) AS about,
            greatest(age(backend_xmin), age(backend_xid)) AS transactions,
            date_part('epoch', clock_timestamp() - xact_start) AS seconds
        FROM pg_stat_activity
        WHERE coalesce(datname = current_database(), true) AND pid <> pg_backend_pid()
            AND backend_type IS DISTINCT FROM 'autovacuum worker' AND coalesce(query, '') !~* '^vacuum'
            AND usename IS NOT NULL
        UNION ALL
        SELECT 'prepared transaction', gid, owner::text, age(transaction), date_part('epoch', clock_timestamp() - prepared)
        FROM pg_prepared_xacts WHERE database = current_database()
        UNION ALL
        SELECT 'replication slot', slot_name::text, slot_type, age(xmin), NULL FROM pg_replication_slots
    ) holder
    WHERE transactions > 0 AND CASE WHEN seconds IS NULL THEN transactions >= (request->'transactions')::int
                                    ELSE seconds >= (request->'seconds')::float8 END
$$;
