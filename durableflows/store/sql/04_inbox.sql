-- The run that an id or a key names.
CREATE OR REPLACE FUNCTION durableflows_find(key_or_id text) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    run uuid;
BEGIN
    IF key_or_id ~* '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' THEN
        run := key_or_id;
        IF EXISTS (SELECT FROM durableflows_workflowrun WHERE id = run) THEN
            RETURN run;
        END IF;
    END IF;
    -- A debounced run that has begun holds its key no more, but answers to it until the next start.
    RETURN coalesce(
        (SELECT id FROM durableflows_workflowrun WHERE key = key_or_id AND holds_key),
        (SELECT id FROM (
            SELECT id, key, options FROM durableflows_workflowrun
            WHERE key IS NOT NULL AND reverse(lower(key)) COLLATE "C" = reverse(lower(key_or_id)) OFFSET 0) alike
         WHERE key = key_or_id AND options ? 'debounced' ORDER BY id DESC LIMIT 1));
END $$;

CREATE OR REPLACE FUNCTION durableflows_look_up(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    run uuid := durableflows_find(request->>'to');
BEGIN
    RETURN (SELECT jsonb_build_object('id', id, 'key', key) FROM durableflows_workflowrun WHERE id = run);
END $$;

-- Gives a run the signals that were held for its key. A run's first claim calls this, and so does
-- the delivery of a held signal: whichever of the start and the signal commits last sees the other.
CREATE OR REPLACE FUNCTION durableflows_adopt_signals(run uuid, run_key text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    held record;
BEGIN
    FOR held IN
        SELECT id, dedupe, held_until FROM durableflows_inboxitem WHERE held_for = run_key FOR UPDATE SKIP LOCKED
    LOOP
        IF held.held_until < (SELECT created_at FROM durableflows_workflowrun WHERE id = run)
            OR EXISTS (SELECT FROM durableflows_inboxitem WHERE run_id = run AND dedupe = held.dedupe)
        THEN
            DELETE FROM durableflows_inboxitem WHERE id = held.id;
        ELSE
            UPDATE durableflows_inboxitem
            SET run_id = run, held_for = NULL, held_until = NULL, due_at = durableflows_now() WHERE id = held.id;
        END IF;
    END LOOP;
END $$;

-- Runs in the sender's transaction. Its only lock, FOR KEY SHARE, holds back nothing but the run's ending.
-- The outcome is sent, held, duplicate, ended or missing.
CREATE OR REPLACE FUNCTION durableflows_send(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    run uuid := durableflows_find(request->>'to');
    is_open boolean;
    item bigint;
BEGIN
    IF run IS NULL AND NOT request ? 'hold' THEN
        RETURN jsonb_build_object('outcome', 'missing');
    ELSIF run IS NOT NULL THEN
        PERFORM FROM durableflows_work WHERE run_id = run FOR KEY SHARE;
        is_open := FOUND;
        IF request ? 'dedupe' THEN
            PERFORM durableflows_adopt_signals(id, key) FROM durableflows_workflowrun WHERE id = run AND holds_key;
            IF EXISTS (SELECT FROM durableflows_inboxitem WHERE run_id = run AND dedupe = request->>'dedupe') THEN
                RETURN jsonb_build_object('outcome', 'duplicate', 'run', run);
            END IF;
        END IF;
        IF NOT is_open THEN
            RETURN jsonb_build_object('outcome', 'ended', 'run', run);
        END IF;
    END IF;

    INSERT INTO durableflows_inboxitem (
        run_id, kind, name, payload, payload_is_plain, dedupe, held_for, held_until, sent_at, due_at)
    VALUES (run, request->>'kind', request->>'name', request->>'payload', request ? 'plain', request->>'dedupe',
        CASE WHEN run IS NULL THEN request->>'to' END,
        CASE WHEN run IS NULL THEN moment + make_interval(secs => (request->'hold')::float8) END, moment, moment)
    ON CONFLICT DO NOTHING RETURNING id INTO item;
    RETURN jsonb_build_object('run', run, 'item', item,
        'outcome', CASE WHEN item IS NULL THEN 'duplicate' WHEN run IS NULL THEN 'held' ELSE 'sent' END);
END $$;

-- The oldest unread signals and asks that a waiting run has a use for.
CREATE OR REPLACE FUNCTION durableflows_unread(request jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT coalesce(json_agg(json_build_array(
            id, kind, name, payload, payload_is_plain, date_part('epoch', sent_at))), '[]')
        FROM (
            SELECT * FROM durableflows_inboxitem
            WHERE run_id = (request->>'run')::uuid AND position IS NULL AND kind IN ('signal', 'ask')
                AND request->kind ? name AND NOT request->'skip' @> to_jsonb(id)
            ORDER BY position, id LIMIT (request->'limit')::int) unread);
END $$;
