-- A lane is the ready runs of one queue, workflow and priority. Each is found, with its oldest run, by one
-- index descent, so runs that a worker cannot take cost it nothing, however many they are.
CREATE OR REPLACE FUNCTION durableflows_lanes()
RETURNS TABLE (queue text, workflow text, priority smallint, due_at timestamptz) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE lane AS (
        (SELECT queue, workflow, priority, due_at FROM durableflows_work WHERE state = 'ready'
         ORDER BY queue, workflow, priority, due_at LIMIT 1)
        UNION ALL
        SELECT following.* FROM lane, LATERAL (
            SELECT queue, workflow, priority, due_at FROM durableflows_work w
            WHERE state = 'ready' AND (w.queue, w.workflow, w.priority) > (lane.queue, lane.workflow, lane.priority)
            ORDER BY queue, workflow, priority, due_at LIMIT 1) following
    )
    SELECT * FROM lane
$$;

-- What is due.
CREATE OR REPLACE FUNCTION durableflows_survey(request jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    began timestamptz := clock_timestamp();
    lanes json;
    timer_at timestamptz;
    inbox_at timestamptz;
    admissions boolean;
    paused_queues text[] := ARRAY(SELECT name FROM durableflows_queue WHERE paused);
BEGIN
    SELECT coalesce(json_agg(json_build_array(queue, workflow, priority, date_part('epoch', due_at))), '[]'),
        (SELECT due_at FROM durableflows_work WHERE state = 'waiting' AND due_at IS NOT NULL ORDER BY due_at LIMIT 1),
        (SELECT due_at FROM durableflows_inboxitem WHERE due_at IS NOT NULL ORDER BY due_at LIMIT 1),
        (SELECT id FROM durableflows_admission ORDER BY id LIMIT 1) IS NOT NULL
    INTO lanes, timer_at, inbox_at, admissions
    FROM durableflows_lanes() lane WHERE lane.queue <> ALL (paused_queues);

    RETURN json_build_object(
        'lanes', lanes, 'timer_at', date_part('epoch', timer_at), 'inbox_at', date_part('epoch', inbox_at),
        'admissions', admissions, 'messages', durableflows_needs_relay(), 'paused', paused_queues,
        'now', date_part('epoch', durableflows_now()), 'cost', date_part('epoch', clock_timestamp() - began));
END $$;

-- Makes a worker the owner of runs whose work rows are locked, and answers with what it needs to run them.
CREATE OR REPLACE FUNCTION durableflows_take(worker uuid, runs uuid[], unstarted uuid[]) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    claim_token bigint := pg_current_xact_id()::text;  -- never repeats, even after a retry's new row
    claims json;
BEGIN
    WITH owned AS (
        UPDATE durableflows_work SET state = 'running', worker_id = worker, token = claim_token, woken = false
        WHERE run_id = ANY (runs) RETURNING run_id, cancel_reason, due_at
    ), shown AS (
        UPDATE durableflows_workflowrun
        SET status = 'running', holds_key = holds_key AND (options ? 'debounced') IS NOT TRUE WHERE id = ANY (runs)
        RETURNING id, workflow, key, queue, priority, input, input_is_plain, options, context, tags,
            parent_id, history_start, revision, forked_from_id, created_at
    )
    SELECT json_build_object('token', claim_token, 'now', date_part('epoch', durableflows_now()),
        'order', runs,
        'work', (SELECT json_object_agg(run_id, json_build_array(
            date_part('epoch', due_at),
            CASE WHEN cancel_reason IS NOT NULL OR EXISTS (
                SELECT FROM durableflows_inboxitem i
                WHERE i.run_id = owned.run_id AND durableflows_steers(kind) OFFSET 0
            ) THEN durableflows_steering(run_id, cancel_reason, false) END)) FROM owned),
        'runs', json_object_agg(id, json_build_array(
            workflow, key, queue, priority, input, input_is_plain, options, context, tags, parent_id,
            history_start, revision, id = ANY (unstarted) AND forked_from_id IS NULL))),
        count(CASE WHEN key IS NOT NULL AND id = ANY (unstarted) THEN durableflows_adopt_signals(id, key)::text END)
    INTO claims FROM shown;
    RETURN claims;
END $$;

-- Claims up to request.limit runs from request.lanes, by priority and then by age.
-- With request.queue, all lanes are of that queue and its limits apply. Null: the lease is gone.
CREATE OR REPLACE FUNCTION durableflows_claim(request jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    worker uuid := request->>'worker';
    wanted int := request->'limit';
    runs uuid[];
    unstarted uuid[];
BEGIN
    IF request ? 'queue' THEN
        wanted := least(wanted, durableflows_queue_room(request));
    END IF;

    SELECT array_agg(run_id), coalesce(array_agg(run_id) FILTER (WHERE token = 0), '{}') INTO runs, unstarted
    FROM (
        SELECT head.run_id, head.token FROM jsonb_array_elements(request->'lanes') lane, LATERAL (
            SELECT run_id, token, priority, due_at FROM durableflows_work
            WHERE state = 'ready' AND queue = lane->>0 AND workflow = lane->>1 AND priority = (lane->2)::smallint
                AND due_at >= to_timestamp((lane->3)::float8)
            ORDER BY due_at LIMIT wanted FOR NO KEY UPDATE SKIP LOCKED) head
        WHERE NOT EXISTS (SELECT FROM durableflows_queue WHERE name = lane->>0 AND paused OFFSET 0)
        ORDER BY head.priority DESC, head.due_at LIMIT wanted) picked;
    IF runs IS NULL THEN
        RETURN '{"order": []}';  -- with no row locked, its commit waits for no flush
    END IF;

    -- Held to the commit, so that a rescue cannot remove the lease and miss these runs.
    PERFORM FROM durableflows_worker WHERE id = worker FOR KEY SHARE;
    IF NOT FOUND AND worker IS NOT NULL THEN
        RETURN NULL;
    END IF;
    IF request ? 'rate' THEN
        PERFORM durableflows_spend_rate(request, cardinality(runs));
    END IF;
    RETURN durableflows_take(worker, runs, unstarted);
END $$;

-- For a worker with free threads: one commit from a start or a signal to its run's claim, and then a survey.
-- Among several lanes, or on one of request.limited_queues, the choice is left to the worker.
CREATE OR REPLACE FUNCTION durableflows_claim_at_once(request jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    delivered jsonb := '{"ended": [], "woken": []}';
    lanes jsonb;
    claims json := '{"order": []}';
BEGIN
    IF EXISTS (SELECT FROM durableflows_inboxitem WHERE due_at <= moment) THEN
        delivered := durableflows_deliver('{"quietly": true}');
    END IF;
    SELECT jsonb_agg(jsonb_build_array(queue, workflow, priority, date_part('epoch', due_at) - 0.001)) INTO lanes
    FROM durableflows_worker worker, durableflows_lanes() lane
    WHERE worker.id = (request->>'worker')::uuid AND queue <> ''
        AND durableflows_serves(worker.workflows, worker.queues, workflow, queue);
    IF jsonb_array_length(lanes) = 1 AND NOT request->'limited_queues' ? (lanes#>>'{0,0}') THEN
        claims := durableflows_claim(request || jsonb_build_object('lanes', lanes));
    END IF;
    IF ((claims->'order')::jsonb @> (delivered->'woken')) IS NOT TRUE THEN
        PERFORM durableflows_hint();  -- some are left for others
    END IF;
    RETURN json_build_array(delivered->'ended', claims, CASE
        WHEN (request->'must_survey')::boolean OR json_array_length(claims->'order') = 0
        THEN durableflows_survey('{}') END);
END $$;

CREATE OR REPLACE FUNCTION durableflows_suspects(worker durableflows_worker) RETURNS SETOF uuid
LANGUAGE sql AS $$
    SELECT run_id FROM durableflows_work
    WHERE state = 'suspect' AND durableflows_serves(worker.workflows, worker.queues, workflow, queue)
    LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
$$;

-- For a process that runs one suspect and nothing else. A suspect has kept its place under every limit.
CREATE OR REPLACE FUNCTION durableflows_claim_suspect(request jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    worker durableflows_worker;
    runs uuid[];
BEGIN
    SELECT * INTO worker FROM durableflows_worker WHERE id = (request->>'worker')::uuid FOR KEY SHARE;
    runs := ARRAY(SELECT durableflows_suspects(worker));
    RETURN CASE WHEN runs = '{}' THEN '{"order": []}' ELSE durableflows_take(worker.id, runs, '{}') END;
END $$;

-- Tries again the blocked runs that this worker's code has not blocked yet.
CREATE OR REPLACE FUNCTION durableflows_unblock(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    runs uuid[] := ARRAY(
        SELECT run_id FROM durableflows_work
        WHERE state = 'blocked' AND workflow = ANY (ARRAY(SELECT jsonb_array_elements_text(request->'workflows')))
            AND durableflows_serves(request->'workflows', request->'queues', workflow, queue)
            AND NOT coalesce(blocked_versions ? (request->>'version'), false)
        LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED);
BEGIN
    UPDATE durableflows_work SET crashes = 0 WHERE run_id = ANY (runs);
    PERFORM durableflows_wake(runs);
    RETURN to_jsonb(cardinality(runs));
END $$;
