-- The instant up to which a rate limit counts as spent. An idle queue saves up one run or 50 ms of them.
CREATE OR REPLACE FUNCTION durableflows_rate_spent_until(request jsonb) RETURNS timestamptz LANGUAGE sql AS $$
    SELECT greatest((SELECT spent_until FROM durableflows_queuerate WHERE queue = request->>'queue'),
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
    INSERT INTO durableflows_queuerate (queue, spent_until)
    VALUES (request->>'queue',
            durableflows_rate_spent_until(request) + make_interval(secs => runs / (request->'rate')::float8))
    ON CONFLICT (queue) DO UPDATE SET spent_until = excluded.spent_until
$$;

-- The note commits with the change that it tells of, so whoever reads it also sees the free slot.
CREATE OR REPLACE FUNCTION durableflows_note_admission() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    changed durableflows_work := coalesce(NEW, OLD);
BEGIN
    INSERT INTO durableflows_admission (queue, concurrency_key) VALUES (changed.queue, changed.concurrency_key);
    RETURN NULL;
END $$;

-- The next run of a key whose runs go strictly in turn, if it is waiting to be admitted.
CREATE OR REPLACE FUNCTION durableflows_next_in_turn(run_key text, past bigint) RETURNS uuid
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT CASE WHEN state = 'held' THEN run_id END FROM durableflows_work
            WHERE concurrency_key = run_key AND turn > past ORDER BY turn LIMIT 1);
END $$;

-- Turns only grow, so an ending can admit its successor with no lock on the key and no further round trip.
-- Where it finds none, one may be about to commit, and the note covers that.
CREATE OR REPLACE FUNCTION durableflows_pass_turn() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    -- A running run was first in line, so the dead rows before it, which an old snapshot keeps, need no walk.
    successor uuid := durableflows_next_in_turn(
        OLD.concurrency_key, CASE WHEN OLD.state = 'running' THEN OLD.turn ELSE 0 END);
BEGIN
    PERFORM FROM durableflows_work WHERE run_id = successor AND state || '' = 'held' FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE durableflows_work SET state = 'ready', due_at = durableflows_now() WHERE run_id = successor;
    ELSE
        INSERT INTO durableflows_admission (queue, concurrency_key) VALUES (OLD.queue, OLD.concurrency_key);
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER durableflows_key_arrived AFTER INSERT ON durableflows_work FOR EACH ROW
    WHEN (NEW.state = 'held' AND NEW.announce) EXECUTE FUNCTION durableflows_note_admission();
CREATE OR REPLACE TRIGGER durableflows_key_moved AFTER UPDATE OF state ON durableflows_work FOR EACH ROW
    WHEN (NEW.concurrency_key IS NOT NULL AND NEW.state <> 'ready' AND (NEW.turn IS NULL OR NEW.state = 'held'))
    EXECUTE FUNCTION durableflows_note_admission();
CREATE OR REPLACE TRIGGER durableflows_key_left AFTER DELETE ON durableflows_work FOR EACH ROW
    WHEN (OLD.concurrency_key IS NOT NULL AND OLD.turn IS NULL) EXECUTE FUNCTION durableflows_note_admission();
CREATE OR REPLACE TRIGGER durableflows_turn_over AFTER DELETE ON durableflows_work FOR EACH ROW
    WHEN (OLD.turn IS NOT NULL) EXECUTE FUNCTION durableflows_pass_turn();

-- The held runs of one key that its limit lets go now.
CREATE OR REPLACE FUNCTION durableflows_admissible(key_queue text, run_key text, per_key int) RETURNS uuid[]
LANGUAGE plpgsql AS $$
DECLARE
    -- With no limit, only this many of a key's runs stand in line at once: keys take turns.
    fair_share CONSTANT int := 16;
    head record;
    room int;
BEGIN
    SELECT priority INTO head FROM durableflows_work
    WHERE queue = key_queue AND concurrency_key = run_key AND turn IS NULL AND state = 'held'
    ORDER BY priority DESC, due_at LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    SELECT least(per_key - count(*), fair_share - count(*) FILTER (WHERE state = 'ready' AND priority >= head.priority))
    INTO room FROM unnest(ARRAY['ready', 'running', 'suspect']) in_slot, LATERAL (
        -- One descent for each state. IN could be planned as a filter over all of the key's held runs.
        SELECT state, priority FROM durableflows_work
        WHERE queue = key_queue AND concurrency_key = run_key AND turn IS NULL AND state = in_slot OFFSET 0) admitted;

    RETURN ARRAY(
        SELECT run_id FROM durableflows_work
        WHERE queue = key_queue AND concurrency_key = run_key AND turn IS NULL AND state = 'held'
        ORDER BY priority DESC, due_at LIMIT greatest(room, 0));
END $$;

-- Moves held runs to the back of their queue. `per_key` maps queues to their concurrency_per_key.
-- Answers with a number that is 0 if it admitted nothing and calling again would not help.
CREATE OR REPLACE FUNCTION durableflows_admit(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    page CONSTANT int := 2000;
    noted record;
    chosen uuid[];
    locked uuid[];
    admitted int := 0;
    notes_read int := 0;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('durableflows.admit'), 0);
    FOR noted IN
        WITH notes AS (
            DELETE FROM durableflows_admission
            WHERE id = ANY (ARRAY(SELECT id FROM durableflows_admission ORDER BY id LIMIT page)) RETURNING *)
        SELECT queue, concurrency_key, count(*) AS notes FROM notes GROUP BY 1, 2 ORDER BY min(id)
    LOOP
        notes_read := notes_read + noted.notes;
        chosen := durableflows_admissible(noted.queue, noted.concurrency_key, (request->'per_key'->noted.queue)::int)
            || array_remove(ARRAY[durableflows_next_in_turn(noted.concurrency_key, 0)], NULL);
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
    RETURN to_jsonb(admitted + (notes_read = page)::int);
END $$;
