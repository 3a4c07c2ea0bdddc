-- Leases run on the server's real clock, never on a worker's.

CREATE OR REPLACE FUNCTION durableflows_enlist(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    INSERT INTO durableflows_worker (id, host, pid, threads, queues, workflows, version, started_at, expires_at)
    VALUES ((request->>'id')::uuid, request->>'host', (request->'pid')::int, (request->'threads')::int,
        request->'queues', request->'workflows', request->>'version', clock_timestamp(),
        clock_timestamp() + make_interval(secs => (request->'lease')::float8))
    ON CONFLICT (id) DO NOTHING RETURNING to_jsonb(id)
$$;

CREATE OR REPLACE FUNCTION durableflows_renew(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    UPDATE durableflows_worker
    SET expires_at = clock_timestamp() + make_interval(secs => (request->'lease')::float8),
        stopping = request ? 'stopping'
    WHERE request->'workers' ? id::text;
    SELECT NULL::jsonb
$$;

-- For a supervisor: the workers that may need a rescue, and whether a suspect waits for it.
CREATE OR REPLACE FUNCTION durableflows_look_around(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN jsonb_build_object(
        'lapsed', ARRAY(SELECT id FROM durableflows_worker WHERE expires_at < clock_timestamp()),
        'neighbours', ARRAY(SELECT id FROM durableflows_worker WHERE host = request->>'host'),
        'suspects', EXISTS (
            SELECT FROM durableflows_work
            WHERE state = 'suspect' AND durableflows_serves(request->'workflows', request->'queues', workflow, queue)));
END $$;

-- A frozen process keeps its transaction's locks, and cancelling its query frees none of them.
-- request.pids narrows it to those connections. Behind a pooler, an atomic step's tag has its pid after a #.
-- Only the role that logged in may see and end its backends, not one that it has assumed.
-- Ending a commit that waits for a standby would show it to others before it is durable there.
CREATE OR REPLACE FUNCTION durableflows_end_transactions(request jsonb) RETURNS jsonb LANGUAGE sql
SET role = 'none' AS $$
    SELECT to_jsonb(count(pg_terminate_backend(pid))) FROM pg_stat_activity
    WHERE starts_with(application_name, request->>'tag') AND xact_start IS NOT NULL
        AND coalesce(request->'pids' ?| ARRAY[pid::text, split_part(application_name, '#', 2)], true)
        AND wait_event IS DISTINCT FROM 'SyncRep'
        AND usename = session_user AND pid <> pg_backend_pid()
$$;

-- Those of request.pids that are running a query, or were within the last request.within seconds.
-- A pooler makes its pids up, so there any query that has run for that long could be theirs.
CREATE OR REPLACE FUNCTION durableflows_working_backends(request jsonb) RETURNS jsonb LANGUAGE sql
SET role = 'none' AS $$
    SELECT coalesce(jsonb_agg(asked), '[]')
    FROM jsonb_array_elements(request->'pids') asked,
        LATERAL (SELECT now() - make_interval(secs => (request->'within')::float8)) earlier (moment)
    WHERE EXISTS (
        SELECT FROM pg_stat_activity WHERE usename = session_user AND datname = current_database() AND CASE
            WHEN (request->'direct')::boolean
                THEN pid = asked::int AND (starts_with(state, 'idle') AND state_change < moment) IS NOT TRUE
            ELSE state = 'disabled' OR state = 'active' AND query_start < moment END)
$$;

-- Frees a run whose process died under it. One crash says little, since many runs share a process.
-- After two with no progress between them it runs alone, and three more there block it.
CREATE OR REPLACE FUNCTION durableflows_count_crash(run uuid, version text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    reached int := (
        SELECT position + (ended_at IS NOT NULL)::int FROM durableflows_workflowstep
        WHERE run_id = run ORDER BY position DESC LIMIT 1);
    in_a_row int;
BEGIN
    SELECT CASE WHEN crash_position IS NOT DISTINCT FROM reached THEN crashes + 1 ELSE 1 END INTO in_a_row
    FROM durableflows_work WHERE run_id = run;
    IF in_a_row >= 5 THEN
        PERFORM durableflows_release(run, jsonb_build_object('state', 'blocked', 'version', version, 'reason',
            'Its process died three times while running nothing else. Mend the step, then resume the run.'));
        RETURN 'blocked';
    END IF;
    PERFORM durableflows_release(run, '{"state": "ready", "keep_place": true}');
    UPDATE durableflows_work
    SET crashes = in_a_row, crash_position = reached,
        state = CASE WHEN in_a_row >= 2 AND state <> 'paused' THEN 'suspect' ELSE state END
    WHERE run_id = run;
    RETURN 'freed';
END $$;

-- Frees the runs of request.worker, except those that request.keep maps to their current token.
-- request.remove also removes the worker, once it owns nothing; request.lapsed, only if its lease is over.
CREATE OR REPLACE FUNCTION durableflows_free(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    worker durableflows_worker;
    run uuid;
    freed int := 0;
    blocked uuid[] := '{}';
BEGIN
    SELECT * INTO worker FROM durableflows_worker WHERE id = (request->>'worker')::uuid;
    IF NOT FOUND OR request ? 'lapsed' AND worker.expires_at >= clock_timestamp() THEN
        RETURN jsonb_build_object('freed', 0, 'blocked', blocked, 'done', true);
    END IF;
    IF request ? 'remove' THEN
        PERFORM durableflows_end_transactions(jsonb_build_object('tag', 'durableflows ' || worker.id));
        PERFORM FROM durableflows_worker WHERE id = worker.id FOR UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            RETURN jsonb_build_object('freed', 0, 'blocked', blocked, 'done', false);
        END IF;
    END IF;

    FOR run IN
        SELECT run_id FROM durableflows_work
        WHERE worker_id = worker.id AND request->'keep'->(run_id::text) IS DISTINCT FROM to_jsonb(token)
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        freed := freed + 1;
        IF NOT request ? 'crashed' OR worker.stopping THEN
            PERFORM durableflows_release(run, '{"state": "ready", "keep_place": true}');
        ELSIF durableflows_count_crash(run, worker.version) = 'blocked' THEN
            blocked := blocked || run;
        END IF;
    END LOOP;

    DELETE FROM durableflows_worker WHERE id = worker.id AND request ? 'remove'
        AND NOT EXISTS (SELECT FROM durableflows_work WHERE worker_id = worker.id);
    RETURN jsonb_build_object('freed', freed, 'blocked', blocked, 'done', FOUND);
END $$;

CREATE OR REPLACE FUNCTION durableflows_set_abandoned(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    UPDATE durableflows_worker SET abandoned_runs = request->'runs' WHERE id = (request->>'worker')::uuid
    RETURNING NULL::jsonb
$$;

CREATE OR REPLACE FUNCTION durableflows_has_abandoned(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT to_jsonb(EXISTS (SELECT FROM durableflows_worker WHERE abandoned_runs ? (request->>'run')))
$$;

-- For --burst: whether any worker is running something that could make more work due.
CREATE OR REPLACE FUNCTION durableflows_is_busy(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT to_jsonb(EXISTS (
        SELECT FROM durableflows_work
        WHERE (worker_id IS NOT NULL) AND durableflows_serves(request->'workflows', request->'queues', workflow, queue)
    ) OR EXISTS (
        SELECT FROM durableflows_work
        WHERE state = 'suspect' AND durableflows_serves(request->'workflows', request->'queues', workflow, queue)))
$$;
