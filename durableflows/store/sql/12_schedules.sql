-- A process fires the declared schedules in request.declared, and the others whose workflow is in
-- request.workflows. Each call is one statement, so a frozen worker holds no schedule's lock.

CREATE OR REPLACE FUNCTION durableflows_next_tick(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN jsonb_build_object('now', date_part('epoch', durableflows_now()), 'due_at', date_part('epoch', least(
        (SELECT min(due_at) FROM (
            SELECT due_at FROM durableflows_schedule WHERE declared AND request->'declared' ? name OFFSET 0) own),
        (SELECT min(head.due_at) FROM jsonb_array_elements_text(request->'workflows') known (workflow), LATERAL (
            SELECT due_at FROM durableflows_schedule s
            WHERE s.workflow = known.workflow AND NOT declared AND due_at IS NOT NULL
            ORDER BY due_at LIMIT 1) head))));
END $$;

-- Sets due schedules aside for request.hold seconds, and answers with [id, revision] pairs.
CREATE OR REPLACE FUNCTION durableflows_claim_schedules(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    due_by timestamptz := to_timestamp((request->'due_by')::float8);
    held_until timestamptz := durableflows_now() + make_interval(secs => (request->'hold')::float8);
    due bigint[] := ARRAY(
        SELECT id FROM durableflows_schedule WHERE declared AND request->'declared' ? name AND due_at <= due_by
        FOR NO KEY UPDATE SKIP LOCKED
    ) || ARRAY(
        SELECT head.id FROM jsonb_array_elements_text(request->'workflows') known (workflow), LATERAL (
            SELECT id FROM durableflows_schedule s
            WHERE s.workflow = known.workflow AND NOT declared AND due_at <= due_by
            ORDER BY due_at LIMIT (request->'limit')::int FOR NO KEY UPDATE SKIP LOCKED) head);
    answer jsonb;
BEGIN
    WITH claimed AS (
        UPDATE durableflows_schedule SET due_at = held_until, revision = revision + 1
        WHERE id = ANY (due) RETURNING id, revision
    )
    SELECT coalesce(jsonb_agg(jsonb_build_array(id, revision)), '[]') INTO answer FROM claimed;
    RETURN answer;
END $$;

-- Makes each of request.starts, and answers with what durableflows_start() said to each.
CREATE OR REPLACE FUNCTION durableflows_start_each(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_agg(durableflows_start(one)), '[]')
            FROM jsonb_array_elements(request->'starts') one);
END $$;

-- Each of request.firings is {id, revision, starts, next_at, due_at, error}. A schedule's runs commit
-- with its step to the next tick, and only if nothing has claimed or changed it since.
CREATE OR REPLACE FUNCTION durableflows_fire(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    firing jsonb;
    schedule record;
    is_busy boolean;
    runs uuid[];
    started int := 0;
BEGIN
    FOR firing IN SELECT jsonb_array_elements(request->'firings') LOOP
        SELECT id, name, overlap, last_run_id INTO schedule FROM durableflows_schedule
        WHERE id = (firing->'id')::bigint AND revision = (firing->'revision')::bigint
        FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;

        runs := '{}';
        is_busy := EXISTS (SELECT FROM durableflows_work WHERE run_id = schedule.last_run_id);
        IF firing->'starts' <> '[]' AND NOT (is_busy AND schedule.overlap = 'skip') THEN
            runs := ARRAY(
                SELECT (answer#>>'{ids,0}')::uuid FROM jsonb_array_elements(durableflows_start_each(firing)) answer
                WHERE answer->'created' = 'true');
        END IF;
        IF is_busy AND schedule.overlap = 'cancel' AND runs <> '{}' THEN
            PERFORM durableflows_send(jsonb_build_object('to', schedule.last_run_id, 'kind', 'cancel',
                'name', format('Schedule %s started its next run.', schedule.name)));
        END IF;

        UPDATE durableflows_schedule
        SET next_at = to_timestamp((firing->>'next_at')::float8), due_at = to_timestamp((firing->>'due_at')::float8),
            error = firing->>'error', revision = revision + 1,
            last_run_id = coalesce(runs[cardinality(runs)], last_run_id),
            last_at = CASE WHEN runs = '{}' THEN last_at ELSE durableflows_now() END
        WHERE id = schedule.id;
        started := started + cardinality(runs);
    END LOOP;
    RETURN to_jsonb(started);
END $$;
