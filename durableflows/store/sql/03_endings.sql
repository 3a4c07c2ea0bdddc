-- Sends a cancel or a terminate to the open children of runs whose work rows the caller has locked.
-- A child starts under that same lock, so none escapes.
CREATE OR REPLACE FUNCTION durableflows_reach_children(parents uuid[], item_kind text, why text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
BEGIN
    INSERT INTO durableflows_inboxitem (run_id, kind, name, sent_at, due_at)
    SELECT id, item_kind, why, moment, moment FROM durableflows_workflowrun
    WHERE parent_id = ANY (parents) AND ended_at IS NULL AND NOT detached;
END $$;

CREATE OR REPLACE FUNCTION durableflows_cancel(run uuid, why text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE durableflows_work SET cancel_reason = coalesce(cancel_reason, why), pause_wanted = false
    WHERE run_id = run;
    PERFORM durableflows_reach_children(ARRAY[run], 'cancel', 'Its parent was cancelled.');
END $$;

-- Copies the outcome of ended runs into each history that waits for them, and wakes those runs.
CREATE OR REPLACE FUNCTION durableflows_tell_watchers(ended uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH told AS (
        UPDATE durableflows_workflowstep s
        SET (status, outcome, ended_at) = (
            SELECT r.status, coalesce(r.result, r.error), r.ended_at
            FROM durableflows_workflowrun r WHERE r.id = s.child_id)
        WHERE s.child_id = ANY (ended) AND s.status = 'waiting'
        RETURNING s.run_id, s.ended_at
    )
    INSERT INTO durableflows_inboxitem (run_id, kind, sent_at, due_at)
    SELECT run_id, 'child', ended_at, ended_at FROM told;
END $$;

-- Call after writing a waiting entry for a run that exists already, and so may have ended.
CREATE OR REPLACE FUNCTION durableflows_watch(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    child uuid := request->>'run';
BEGIN
    PERFORM FROM durableflows_work WHERE run_id = child FOR KEY SHARE;
    IF FOUND THEN
        RETURN NULL;
    END IF;
    IF EXISTS (SELECT FROM durableflows_workflowrun WHERE id = child) THEN
        PERFORM durableflows_tell_watchers(ARRAY[child]);
    ELSE
        UPDATE durableflows_workflowstep
        SET status = 'failed', ended_at = durableflows_now(),
            outcome = durableflows_error('RunNotFound', format('Run %s has been deleted.', child))
        WHERE child_id = child AND status = 'waiting';
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION durableflows_error(class text, message text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT json_build_object('type', 'durableflows.exceptions:' || class, 'message', message)::text
$$;

-- The one path that ends runs. `endings` maps each run id to {status, result, error, failed_position},
-- and an input if the run's own is to be erased.
-- A run that a sender's open transaction has locked is left out of the answer, to be tried again.
CREATE OR REPLACE FUNCTION durableflows_end(endings jsonb) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    ended uuid[] := ARRAY(
        SELECT run_id FROM durableflows_work
        WHERE run_id = ANY (ARRAY(SELECT jsonb_object_keys(endings)::uuid)) FOR UPDATE SKIP LOCKED);
    terminated uuid[];
BEGIN
    DELETE FROM durableflows_work WHERE run_id = ANY (ended);
    WITH closed AS (
        UPDATE durableflows_workflowrun
        SET (status, result, error, failed_position, reason, ended_at, input, input_is_plain) = (
            SELECT e->>'status', e->>'result', e->>'error', (e->>'failed_position')::int, '', moment,
                coalesce(e->>'input', input), input_is_plain AND NOT e ? 'input'
            FROM (SELECT endings->(id::text) OFFSET 0) ending (e))
        WHERE id = ANY (ended) RETURNING id, status
    )
    SELECT array_agg(id) INTO terminated FROM closed WHERE status = 'terminated';
    DELETE FROM durableflows_inboxitem WHERE id = ANY (ARRAY(
        SELECT id FROM durableflows_inboxitem WHERE run_id = ANY (ended) AND kind NOT IN ('signal', 'ask')
        FOR UPDATE SKIP LOCKED));

    PERFORM durableflows_tell_watchers(ended);
    IF terminated IS NOT NULL THEN
        PERFORM durableflows_reach_children(terminated, 'terminate', 'Its parent was terminated.');
    END IF;
    PERFORM durableflows_reach_children(ended, 'cancel', 'Its parent ended.');
    RETURN ended;
END $$;
