-- The instant up to which a rate limit counts as spent. An idle queue saves up one run or 50 ms of them.
CREATE OR REPLACE FUNCTION durableflows_rate_spent_until(request jsonb) RETURNS timestamptz LANGUAGE sql AS $$
    SELECT greatest((SELECT rate_spent_until FROM durableflows_queue WHERE name = request->>'queue'),
                    durableflows_now() - interval '50 milliseconds')
$$;

-- How many more runs a limited queue may start. Two claimers that skip each other's rows would both
-- pass a limit of one, so they take turns, and count in a statement that begins after the lock.
CREATE OR REPLACE FUNCTION durableflows_queue_room(request jsonb) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    room float8 := 1000000;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('durableflows.queue'), hashtext(request->>'queue'));
    IF request ? 'concurrency' THEN
        SELECT (request->'concurrency')::int
            - (SELECT count(*) FROM durableflows_work WHERE worker_id IS NOT NULL AND queue = request->>'queue')
            - (SELECT count(*) FROM durableflows_work WHERE state = 'suspect' AND queue || '' = request->>'queue')
        INTO room;
    END IF;
    IF request ? 'rate' THEN
        room := least(room, ceil((request->'rate')::float8
            * date_part('epoch', -(durableflows_rate_spent_until(request) - durableflows_now()))));
    END IF;
    RETURN greatest(room, 0);
END $$;

CREATE OR REPLACE FUNCTION durableflows_spend_rate(request jsonb, runs int) RETURNS void LANGUAGE sql AS $$
    INSERT INTO durableflows_queue (name, rate_spent_until)
    VALUES (request->>'queue',
            durableflows_rate_spent_until(request) + make_interval(secs => runs / (request->'rate')::float8))
    ON CONFLICT (name) DO UPDATE SET rate_spent_until = excluded.rate_spent_until
$$;

-- The note commits with the change that it tells of, so whoever reads it also sees the free slot.
CREATE OR REPLACE FUNCTION durableflows_note_admission() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    changed durableflows_work := coalesce(NEW, OLD);
BEGIN
    INSERT INTO durableflows_admission (queue, concurrency_key) VALUES (changed.queue, changed.concurrency_key);
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER durableflows_key_arrived AFTER INSERT ON durableflows_work FOR EACH ROW
    WHEN (NEW.state = 'held' AND NEW.announce) EXECUTE FUNCTION durableflows_note_admission();
CREATE OR REPLACE TRIGGER durableflows_key_moved AFTER UPDATE OF state ON durableflows_work FOR EACH ROW
    WHEN (NEW.concurrency_key IS NOT NULL AND NEW.state <> 'ready') EXECUTE FUNCTION durableflows_note_admission();
CREATE OR REPLACE TRIGGER durableflows_key_left AFTER DELETE ON durableflows_work FOR EACH ROW
    WHEN (OLD.concurrency_key IS NOT NULL) EXECUTE FUNCTION durableflows_note_admission();

-- The held runs of one key that may go now.
CREATE OR REPLACE FUNCTION durableflows_admissible(key_queue text, run_key text, per_key int) RETURNS uuid[]
LANGUAGE plpgsql AS $$
DECLARE
    -- With no limit, only this many of a key's runs stand in line at once: keys take turns.
    fair_share CONSTANT int := 16;
    head record;
    room int;
BEGIN
    SELECT run_id, state INTO head FROM durableflows_work
    WHERE queue = key_queue AND concurrency_key = run_key AND turn IS NOT NULL ORDER BY turn LIMIT 1;
    IF FOUND THEN
        RETURN CASE WHEN head.state = 'held' THEN ARRAY[head.run_id] END;
    END IF;

    SELECT priority INTO head FROM durableflows_work
    WHERE queue = key_queue AND concurrency_key = run_key AND turn IS NULL AND state = 'held'
    ORDER BY priority DESC, due_at LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    SELECT least(per_key - count(*), fair_share - count(*) FILTER (WHERE state = 'ready' AND priority >= head.priority))
    INTO room FROM durableflows_work
    WHERE queue = key_queue AND concurrency_key = run_key AND turn IS NULL AND state IN ('ready', 'running', 'suspect');

    RETURN ARRAY(
        SELECT run_id FROM durableflows_work
        WHERE queue = key_queue AND concurrency_key = run_key AND turn IS NULL AND state = 'held'
        ORDER BY priority DESC, due_at LIMIT greatest(room, 0));
END $$;

-- Moves held runs to the back of their queue. `per_key` maps queues to their concurrency_per_key.
CREATE OR REPLACE FUNCTION durableflows_admit(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    noted record;
    chosen uuid[];
    locked uuid[];
    admitted int := 0;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('durableflows.admit'), 0);
    FOR noted IN
        WITH notes AS (
            DELETE FROM durableflows_admission
            WHERE id = ANY (ARRAY(SELECT id FROM durableflows_admission ORDER BY id LIMIT 1000)) RETURNING *)
        SELECT queue, concurrency_key FROM notes GROUP BY 1, 2 ORDER BY min(id)
    LOOP
        chosen := durableflows_admissible(noted.queue, noted.concurrency_key, (request->'per_key'->noted.queue)::int);
        CONTINUE WHEN coalesce(cardinality(chosen), 0) = 0;
        locked := ARRAY(
            SELECT run_id FROM durableflows_work WHERE run_id = ANY (chosen) AND state || '' = 'held'
            FOR NO KEY UPDATE SKIP LOCKED);
        UPDATE durableflows_work
        SET state = 'ready', due_at = durableflows_now() + array_position(chosen, run_id) * interval '1 microsecond'
        WHERE run_id = ANY (locked);
        admitted := admitted + cardinality(locked);
        IF cardinality(locked) < cardinality(chosen) THEN
            INSERT INTO durableflows_admission (queue, concurrency_key) VALUES (noted.queue, noted.concurrency_key);
        END IF;
    END LOOP;
    IF admitted > 0 THEN
        PERFORM durableflows_hint();
    END IF;
    RETURN to_jsonb(admitted);
END $$;
