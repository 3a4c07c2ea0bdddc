-- A page of history: from request.from on, or the closed entries among request.positions.
-- `children_ended` comes from the same snapshot, so a run can say how many more endings should wake it.
CREATE OR REPLACE FUNCTION durableflows_history(request jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    run uuid := request->>'run';
    positions int[] := ARRAY(SELECT jsonb_array_elements(request->'positions')::int);
    page_entries CONSTANT int := 5000;
    page_bytes CONSTANT int := 16 * 1024 * 1024;
BEGIN
    RETURN (
        WITH candidates AS (
            SELECT *, coalesce(sum(octet_length(outcome))
                OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0) < page_bytes AS fits
            FROM (
                (SELECT * FROM durableflows_workflowstep
                 WHERE request ? 'from' AND run_id = run AND position >= (request->'from')::int
                 ORDER BY position LIMIT page_entries)
                UNION ALL
                -- One descent for each. = ANY could be planned as a filter over the whole history.
                (SELECT entry.* FROM unnest(positions) asked, LATERAL (
                    SELECT * FROM durableflows_workflowstep WHERE run_id = run AND position = asked OFFSET 0) entry
                 WHERE ended_at IS NOT NULL LIMIT page_entries)) wanted
        )
        SELECT json_build_object(
            'entries', coalesce(json_agg(json_build_array(
                position, kind, name, status, arguments, digest, outcome, heartbeat, attempts, setbacks, child_id,
                date_part('epoch', started_at), date_part('epoch', wake_at), date_part('epoch', ended_at)
            )) FILTER (WHERE fits), '[]'),
            'more', count(*) = page_entries OR coalesce(bool_or(NOT fits), false),
            'children_ended', CASE WHEN request ? 'positions' THEN
                (SELECT children_ended FROM durableflows_work WHERE run_id = run)
                + (SELECT count(*) FROM durableflows_inboxitem WHERE run_id = run AND kind = 'child') END)
        FROM candidates);
END $$;

-- What the owner of a run must know before its next step, delivered or not: {cancel: reason, stop: true}.
CREATE OR REPLACE FUNCTION durableflows_steering(run uuid, cancel_reason text, pause_wanted boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    item record;
BEGIN
    FOR item IN
        SELECT kind, name, due_at FROM durableflows_inboxitem
        WHERE run_id = run AND durableflows_steers(kind)
    LOOP
        CONTINUE WHEN item.due_at > durableflows_now();
        IF item.kind = 'cancel' THEN
            cancel_reason := coalesce(cancel_reason, item.name);
        ELSE
            pause_wanted := true;
        END IF;
    END LOOP;
    RETURN jsonb_build_object('cancel', cancel_reason, 'stop', pause_wanted);
END $$;

-- Gives up a claim: {state: ready | waiting | blocked, ...}. The caller has locked the work row.
CREATE OR REPLACE FUNCTION durableflows_release(run uuid, release jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    wake_at timestamptz := to_timestamp((release->>'wake_at')::float8);
    wake_at_count int := release->>'wake_at_children';
    settled text;
BEGIN
    UPDATE durableflows_work SET
        state = CASE
            WHEN pause_wanted THEN 'paused'
            WHEN release->>'state' = 'blocked' THEN 'blocked'
            WHEN release ? 'keep_place' THEN 'ready'  -- and its concurrency key's slot
            WHEN release->>'state' = 'ready' OR woken OR wake_at <= moment OR children_ended >= wake_at_count
                THEN durableflows_due_state(queue, concurrency_key)
            ELSE 'waiting' END,
        due_at = CASE
            WHEN release ? 'keep_place' THEN due_at
            WHEN release->>'state' = 'ready' OR woken OR children_ended >= wake_at_count THEN moment
            ELSE wake_at END,
        token = CASE WHEN release ? 'unstarted' THEN 0 ELSE -1 END,
        worker_id = NULL, wake_at_children = wake_at_count, pause_wanted = false, woken = false,
        crashes = CASE WHEN release ? 'keep_place' THEN crashes ELSE 0 END,
        blocked_versions = CASE WHEN release->>'state' = 'blocked'
            THEN (coalesce(blocked_versions, '[]') - (release->>'version')) || (release->'version') END
    WHERE run_id = run RETURNING state INTO settled;

    UPDATE durableflows_workflowrun SET
        status = CASE WHEN settled IN ('ready', 'held') THEN 'queued' ELSE settled END,
        reason = CASE WHEN settled IN ('ready', 'held') THEN '' WHEN settled = 'paused' THEN 'Paused.'
            ELSE release->>'reason' END,
        error = release->>'error'
    WHERE id = run;
    IF release ? 'keep_place' THEN
        PERFORM durableflows_hint();
    END IF;
END $$;

-- The parts of a change that most checkpoints do not have.
CREATE OR REPLACE FUNCTION durableflows_record_effects(run uuid, effects jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    part jsonb;
BEGIN
    FOR i IN 0 .. coalesce(jsonb_array_length(effects->'attempts'), 0) - 1 LOOP
        part := effects->'attempts'->i;
        INSERT INTO durableflows_failedattempt (run_id, position, number, error, started_at, ended_at)
        VALUES (run, (part->'position')::int, (part->'number')::int, part->>'error',
            to_timestamp((part->'started_at')::float8), to_timestamp((part->'ended_at')::float8))
        ON CONFLICT DO NOTHING;
    END LOOP;
    FOR i IN 0 .. coalesce(jsonb_array_length(effects->'consumed'), 0) - 1 LOOP
        part := effects->'consumed'->i;
        UPDATE durableflows_inboxitem
        SET position = (part->'position')::int, answer = part->>'answer', error = part->>'error', due_at = NULL
        WHERE id = (part->'item')::bigint;
    END LOOP;
    IF effects ? 'tags' THEN
        -- Replay starts from the tags that the history started with.
        UPDATE durableflows_workflowrun
        SET tags = effects->'tags', options = jsonb_build_object('first_tags', tags) || coalesce(options, '{}')
        WHERE id = run;
    END IF;
    IF effects ? 'subjects' THEN
        UPDATE durableflows_workflowrun SET subjects = effects->'subjects' WHERE id = run;
    END IF;
    IF effects ? 'timeout' THEN
        UPDATE durableflows_workflowrun
        SET options = (options - 'declared_timeout') || jsonb_build_object('timeout', effects->'timeout')
        WHERE id = run;
        PERFORM durableflows_set_timeout(ARRAY[run], 'cancel', due_at, (effects->'timeout')::float8)
        FROM durableflows_work WHERE run_id = run;
    END IF;
    IF effects ? 'cancel' THEN
        PERFORM durableflows_cancel(run, effects->>'cancel');
    END IF;
    IF effects ? 'continuation' THEN
        part := effects->'continuation';
        UPDATE durableflows_workflowrun
        SET input = part->>'input', input_is_plain = false, history_start = (part->'history_start')::int,
            options = options - 'first_tags'
        WHERE id = run;
        UPDATE durableflows_work SET cancel_reason = NULL WHERE run_id = run AND part ? 'cancel_spent';
        PERFORM durableflows_reach_children(ARRAY[run], 'cancel', 'Its parent continued as new.');
    END IF;
END $$;

-- Applies one change to a run if its token still holds; answers null if not.
-- The row lock lasts to the commit, so the run cannot move on between the check and the commit.
CREATE OR REPLACE FUNCTION durableflows_record(change jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    run uuid := change->>'run';
    w record;
    entry jsonb;
    child uuid;
    children uuid[];
BEGIN
    SELECT cancel_reason, pause_wanted, EXISTS (
        SELECT FROM durableflows_inboxitem WHERE run_id = run AND durableflows_steers(kind)
    ) AS steered INTO w
    FROM durableflows_work WHERE run_id = run AND token = (change->'token')::bigint FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    FOR i IN 0 .. jsonb_array_length(change->'entries') - 1 LOOP
        entry := change->'entries'->i;
        child := entry->>'child';
        IF entry ? 'start' THEN
            child := durableflows_start(entry->'start')#>>'{ids,0}';
            children := children || child;
        END IF;
        IF entry ? 'recorded' THEN
            UPDATE durableflows_workflowstep SET
                status = entry->>'status', outcome = entry->>'outcome', heartbeat = entry->>'heartbeat',
                attempts = (entry->'attempts')::int, setbacks = (entry->'setbacks')::int, child_id = child,
                wake_at = to_timestamp((entry->'wake_at')::float8),
                ended_at = to_timestamp((entry->'ended_at')::float8)
            WHERE run_id = run AND position = (entry->'position')::int AND ended_at IS NULL AND child_id IS NULL;
            IF NOT FOUND THEN
                RAISE unique_violation USING CONSTRAINT = 'durableflows_step_position';
            END IF;
        ELSE
            INSERT INTO durableflows_workflowstep (run_id, position, kind, name, status, arguments, digest,
                outcome, heartbeat, attempts, setbacks, child_id, started_at, wake_at, ended_at)
            VALUES (run, (entry->'position')::int, entry->>'kind', entry->>'name', entry->>'status',
                entry->>'arguments', entry->>'digest', entry->>'outcome', entry->>'heartbeat',
                (entry->'attempts')::int, (entry->'setbacks')::int, child,
                to_timestamp((entry->'started_at')::float8), to_timestamp((entry->'wake_at')::float8),
                to_timestamp((entry->'ended_at')::float8));
        END IF;
        IF entry ? 'child' THEN
            PERFORM durableflows_watch(jsonb_build_object('run', child));
        END IF;
    END LOOP;

    IF change ? 'effects' THEN
        PERFORM durableflows_record_effects(run, change->'effects');
    END IF;
    IF change ? 'release' THEN
        PERFORM durableflows_release(run, change->'release');
    END IF;
    IF w.steered OR w.pause_wanted OR w.cancel_reason IS NOT NULL OR children IS NOT NULL THEN
        RETURN durableflows_steering(run, w.cancel_reason, w.pause_wanted)
            || jsonb_build_object('children', children);
    END IF;
    RETURN '{}';
END $$;

-- The last statement of an atomic step. Its error takes the step's own writes down with it.
CREATE OR REPLACE FUNCTION durableflows_checkpoint(change jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    answer jsonb := durableflows_record(change);
BEGIN
    IF answer IS NULL THEN
        RAISE 'Run % has moved on from this worker.', change->>'run' USING ERRCODE = 'DF001';
    END IF;
    RETURN answer;
END $$;

-- Takes the fence, and sends the steering as a notice: the caller reads only the result of its COMMIT.
CREATE OR REPLACE FUNCTION durableflows_fence_and_steer(run uuid, token bigint) RETURNS uuid LANGUAGE plpgsql AS $$
BEGIN
    RAISE INFO USING ERRCODE = 'DF005',
        MESSAGE = durableflows_checkpoint(jsonb_build_object('run', run, 'token', token, 'entries', '[]'::jsonb));
    RETURN run;
END $$;

-- durableflows_checkpoint() for the usual change, one step that succeeded at once, in half the time.
-- Each setting costs time on every call, so it has only the two that keep its plan on the indexes.
CREATE OR REPLACE PROCEDURE durableflows_checkpoint_success(
    run uuid, claim_token bigint, place int, step_kind text, step_name text, given text, given_digest text,
    result text, began float8, ended float8
) LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    INSERT INTO durableflows_workflowstep
        (run_id, position, kind, name, status, arguments, digest, outcome, attempts, started_at, ended_at)
    VALUES (
        coalesce((
            SELECT run_id FROM durableflows_work
            WHERE run_id = run AND token = claim_token AND cancel_reason IS NULL AND NOT pause_wanted
                AND NOT EXISTS (SELECT FROM durableflows_inboxitem WHERE run_id = run AND durableflows_steers(kind))
            FOR NO KEY UPDATE
        ), durableflows_fence_and_steer(run, claim_token)),
        place, step_kind, step_name, 'succeeded', given, given_digest, result, 1,
        to_timestamp(began), to_timestamp(ended));
END $$;

-- A run that looked for signals, found none and then ends must look again if one has come since, or may be
-- on its way. True if so: the run is then released, and the change is not to be written.
CREATE OR REPLACE FUNCTION durableflows_must_look_again(run uuid, change jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM durableflows_work WHERE run_id = run AND token = (change->'token')::bigint FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM FROM durableflows_work WHERE run_id = run FOR UPDATE SKIP LOCKED;  -- keeps senders out from here on
    IF NOT FOUND THEN
        PERFORM durableflows_release(run, jsonb_build_object(
            'state', 'waiting', 'reason', 'Waiting for a transaction that is sending it something.',
            'wake_at', date_part('epoch', durableflows_now()) + 1));
    ELSIF json_array_length(durableflows_unread(
        (change->'unless_sent') || jsonb_build_object('run', run, 'limit', 1))) > 0
    THEN
        PERFORM durableflows_release(run, '{"state": "ready"}');
    ELSE
        RETURN false;
    END IF;
    RETURN true;
END $$;

-- A group commit. Answers each change in order, and lists the runs that ended.
CREATE OR REPLACE FUNCTION durableflows_write(changes jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    change jsonb;
    answer jsonb;
    answers jsonb[] := '{}';
    endings jsonb;
    owned uuid[];
BEGIN
    FOR i IN 0 .. jsonb_array_length(changes) - 1 LOOP
        change := changes->i;
        IF (CASE WHEN change ? 'unless_sent' THEN durableflows_must_look_again((change->>'run')::uuid, change) END) THEN
            answer := '{}';
        ELSIF change->'entries' <> '[]' OR change ? 'effects' OR NOT change ? 'ending' THEN
            answer := durableflows_record(change);
        ELSE
            answer := '{}';
        END IF;
        answers := array_append(answers, answer);
    END LOOP;

    -- Endings are fenced here, all in one statement.
    IF changes @? '$[*].ending' THEN
        SELECT jsonb_object_agg(w.run_id, c->'ending'), array_agg(w.run_id) INTO endings, owned
        FROM jsonb_array_elements(changes) c, LATERAL (
            SELECT run_id FROM durableflows_work
            WHERE run_id = (c->>'run')::uuid AND token = (c->'token')::bigint FOR NO KEY UPDATE) w
        WHERE c ? 'ending';
    END IF;
    RETURN jsonb_build_object('answers', answers, 'owned', coalesce(owned, '{}'),
        'ended', CASE WHEN endings IS NULL THEN '{}' ELSE durableflows_end(endings) END);
END $$;

-- Gives an ended run a work row again, for a retry.
CREATE OR REPLACE FUNCTION durableflows_reopen(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    WITH reopened AS (
        UPDATE durableflows_workflowrun
        SET status = 'queued', error = NULL, failed_position = NULL, ended_at = NULL, revision = revision + 1
        WHERE id = (request->>'run')::uuid RETURNING id, workflow, queue, priority, concurrency_key
    )
    INSERT INTO durableflows_work (run_id, workflow, queue, priority, concurrency_key, state, due_at, token, announce)
    SELECT *, durableflows_due_state(queue, concurrency_key), durableflows_now(), -1, true FROM reopened;
    PERFORM durableflows_set_timeout(ARRAY[id], 'cancel', durableflows_now(), (options->'timeout')::float8)
    FROM durableflows_workflowrun WHERE id = (request->>'run')::uuid AND options ? 'timeout';
    RETURN NULL;
END $$;
