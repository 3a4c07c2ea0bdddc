-- Applies one cancel, terminate, pause, resume or expiry to a run whose work row the caller has locked.
-- Returns the ending that it calls for, if any.
CREATE OR REPLACE FUNCTION durableflows_steer(run uuid, item_kind text, why text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    w durableflows_work;
BEGIN
    SELECT * INTO w FROM durableflows_work WHERE run_id = run;

    IF item_kind = 'terminate' THEN
        -- Fence the owner out now, in case the ending has to wait for a sender.
        UPDATE durableflows_work SET state = 'paused', token = -1, worker_id = NULL WHERE run_id = run;
        RETURN jsonb_build_object('status', 'terminated', 'error', durableflows_error('Cancelled', why));

    ELSIF item_kind = 'expire' AND w.token = 0 THEN
        RETURN jsonb_build_object('status', 'failed', 'error', durableflows_error('StepTimeout', why));

    ELSIF item_kind = 'cancel' AND w.state <> 'running'
        AND (SELECT kind FROM durableflows_workflowrun WHERE id = run) <> 'workflow' AND w.queue <> ''
        AND NOT EXISTS (SELECT FROM durableflows_workflowstep WHERE run_id = run AND ended_at IS NOT NULL)
    THEN
        -- A single step has no clean-up to run, so it needs no worker to be cancelled.
        RETURN jsonb_build_object('status', 'cancelled', 'error', durableflows_error('Cancelled', why));

    ELSIF item_kind = 'cancel' AND w.cancel_reason IS NULL THEN
        PERFORM durableflows_cancel(run, why);
        IF w.state IN ('waiting', 'paused') THEN
            PERFORM durableflows_wake(ARRAY[run]);
        ELSE
            UPDATE durableflows_work SET woken = true WHERE run_id = run;
        END IF;

    ELSIF item_kind = 'pause' AND w.state = 'running' THEN
        UPDATE durableflows_work SET pause_wanted = true WHERE run_id = run;

    ELSIF item_kind = 'pause' THEN
        UPDATE durableflows_work SET state = 'paused' WHERE run_id = run;
        UPDATE durableflows_workflowrun SET status = 'paused', reason = why WHERE id = run;

    ELSIF item_kind = 'resume' THEN
        UPDATE durableflows_work SET pause_wanted = false, crashes = 0, blocked_versions = NULL WHERE run_id = run;
        IF w.state = 'paused' AND w.token = 0 AND w.due_at > durableflows_now() THEN
            UPDATE durableflows_work SET state = 'waiting' WHERE run_id = run;
            UPDATE durableflows_workflowrun SET status = 'queued', reason = '' WHERE id = run;
        ELSIF w.state IN ('paused', 'blocked') THEN
            PERFORM durableflows_reopen_blocking_steps(run);
            PERFORM durableflows_wake(ARRAY[run]);
        END IF;
    END IF;
    RETURN NULL;
END $$;

-- The steps whose failure blocks a run instead of failing it get a new set of attempts.
CREATE OR REPLACE FUNCTION durableflows_reopen_blocking_steps(run uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    SELECT kind, history_start INTO r FROM durableflows_workflowrun WHERE id = run;
    UPDATE durableflows_workflowstep
    SET status = 'retrying', attempts = 0, outcome = NULL, child_id = NULL, wake_at = NULL, ended_at = NULL
    WHERE run_id = run AND position >= r.history_start AND status IN ('failed', 'cancelled', 'terminated')
        AND (kind = 'compensation' OR r.kind = 'delivery');
    IF FOUND THEN
        UPDATE durableflows_workflowrun SET revision = revision + 1 WHERE id = run;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION durableflows_deliver_held(item bigint, run_key text, until timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM durableflows_adopt_signals(run, run_key) FROM durableflows_find(run_key) run WHERE run IS NOT NULL;
    DELETE FROM durableflows_inboxitem WHERE id = item AND run_id IS NULL AND until <= durableflows_now();
    -- A first claim skips a signal that is locked, as this one is now. So look again, ever more rarely.
    UPDATE durableflows_inboxitem
    SET due_at = least(until, durableflows_now() + greatest(durableflows_now() - sent_at, '1 second'))
    WHERE id = item AND run_id IS NULL;
END $$;

-- Turns due inbox items into wake-ups and steering: everyone's, or the steering of request.run.
-- It waits for no lock. Answers with the number handled, and the runs that ended or woke.
-- With request.quietly, it is for the caller to tell other workers of those.
CREATE OR REPLACE FUNCTION durableflows_deliver(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    items bigint[];
    batch record;
    item record;
    w record;
    ending jsonb;
    waking uuid[] := '{}';
    ended uuid[] := '{}';
    handled int := 0;
BEGIN
    IF request ? 'run' THEN
        items := ARRAY(
            SELECT id FROM (
                SELECT id, due_at FROM durableflows_inboxitem
                WHERE run_id = (request->>'run')::uuid AND kind NOT IN ('signal', 'ask')
                OFFSET 0 FOR UPDATE SKIP LOCKED) steering
            WHERE due_at <= moment);
    ELSE
        items := ARRAY(
            SELECT id FROM durableflows_inboxitem WHERE due_at <= moment
            ORDER BY due_at LIMIT 1000 FOR UPDATE SKIP LOCKED);
    END IF;

    FOR batch IN
        SELECT run_id, array_agg(id) AS items, count(*) FILTER (WHERE kind = 'child') AS children,
            bool_or(kind IN ('signal', 'ask')) AS signalled,
            bool_or(kind NOT IN ('signal', 'ask', 'child')) AS steered
        FROM (SELECT id, run_id, kind FROM durableflows_inboxitem WHERE id = ANY (items) OFFSET 0) due
        GROUP BY run_id
    LOOP
        IF batch.run_id IS NULL THEN
            PERFORM durableflows_deliver_held(id, held_for, held_until)
            FROM durableflows_inboxitem WHERE id = ANY (batch.items);
            handled := handled + cardinality(batch.items);
            CONTINUE;
        END IF;

        PERFORM FROM durableflows_work WHERE run_id = batch.run_id FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND AND EXISTS (SELECT FROM durableflows_work WHERE run_id = batch.run_id);

        ending := NULL;
        IF batch.steered THEN
            FOR item IN
                SELECT kind, name FROM durableflows_inboxitem WHERE id = ANY (batch.items)
                    AND EXISTS (SELECT FROM durableflows_work WHERE run_id = batch.run_id) ORDER BY id
            LOOP
                ending := durableflows_steer(batch.run_id, item.kind, item.name);
                EXIT WHEN ending IS NOT NULL;
            END LOOP;
        END IF;
        IF ending IS NOT NULL THEN
            CONTINUE WHEN durableflows_end(jsonb_build_object(batch.run_id, ending)) = '{}';
            ended := ended || batch.run_id;
        ELSIF batch.signalled OR batch.children > 0 THEN
            UPDATE durableflows_work
            SET children_ended = children_ended + batch.children, woken = woken OR batch.signalled
            WHERE run_id = batch.run_id
            RETURNING state = 'waiting' AND token <> 0 AND (woken OR children_ended >= wake_at_children) AS wakes
            INTO w;
            IF w.wakes THEN
                waking := waking || batch.run_id;
            END IF;
        END IF;

        IF batch.signalled THEN
            UPDATE durableflows_inboxitem SET due_at = NULL WHERE id = ANY (batch.items);
        END IF;
        IF batch.steered OR batch.children > 0 THEN
            -- The || keeps the planner from scanning the whole partial index on these kinds.
            DELETE FROM durableflows_inboxitem WHERE id = ANY (batch.items) AND kind || '' NOT IN ('signal', 'ask');
        END IF;
        handled := handled + cardinality(batch.items);
    END LOOP;

    PERFORM durableflows_wake(waking, quietly => request ? 'quietly');
    RETURN jsonb_build_object('handled', handled, 'ended', ended, 'woken', waking);
END $$;

CREATE OR REPLACE FUNCTION durableflows_fire_timers(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    runs uuid[] := ARRAY(
        SELECT run_id FROM durableflows_work WHERE state = 'waiting' AND due_at <= moment
        ORDER BY due_at LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED);
BEGIN
    PERFORM durableflows_wake(runs);
    RETURN to_jsonb(cardinality(runs));
END $$;
