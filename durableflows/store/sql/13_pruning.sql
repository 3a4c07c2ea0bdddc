-- What only pruning asks for. Few rows are in these, so they cost other work next to nothing.
CREATE INDEX IF NOT EXISTS durableflows_run_forks ON durableflows_workflowrun (forked_from_id)
    WHERE forked_from_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS durableflows_run_continued ON durableflows_workflowrun (id) WHERE history_start > 0;

-- The next page of runs that ended before request.before. A child is left out: it goes with its parent.
CREATE OR REPLACE FUNCTION durableflows_expired_runs(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    since timestamptz := coalesce(request->>'after', '-infinity');
    cutoff timestamptz := to_timestamp((request->'before')::float8);
    most int := request->'limit';
BEGIN
    RETURN (
        SELECT jsonb_build_object('after', max(ended_at),
                                  'runs', coalesce(jsonb_agg(id) FILTER (WHERE NOT has_parent), '[]'))
        FROM (SELECT id, ended_at,
                  EXISTS (SELECT FROM durableflows_workflowrun p WHERE p.id = r.parent_id OFFSET 0) AS has_parent
              FROM durableflows_workflowrun r
              WHERE ended_at > since AND ended_at < cutoff
              ORDER BY ended_at FETCH FIRST (most) ROWS WITH TIES) page);
END $$;

-- A run and its descendants. A detached child that is open or ended lately has a life of its own.
CREATE OR REPLACE FUNCTION durableflows_family(root uuid, cutoff timestamptz)
RETURNS TABLE (run uuid, is_expired boolean, is_independent boolean) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE family (run, is_expired, is_independent) AS (
        SELECT root, true, false
        UNION ALL
        SELECT child.id, child.is_expired, child.detached AND NOT child.is_expired
        FROM family, LATERAL (
            SELECT id, detached, coalesce(ended_at < cutoff, false) AS is_expired FROM durableflows_workflowrun
            WHERE parent_id = family.run OFFSET 0) child
        WHERE family.is_expired
    )
    SELECT * FROM family
$$;

-- Locks those of request.runs that nothing needs, until they come to about request.rows rows.
-- Answers with how many it has looked at, and the number of runs in each locked family.
CREATE OR REPLACE FUNCTION durableflows_lock_prunable(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    cutoff timestamptz := to_timestamp((request->'before')::float8);
    root uuid;
    members uuid[];
    independent uuid[];
    all_expired boolean;
    sizes jsonb := '{}';
    seen int := 0;
    weight int := 0;
BEGIN
    FOR root IN SELECT jsonb_array_elements_text(request->'runs') LOOP
        EXIT WHEN weight >= (request->'rows')::int;
        seen := seen + 1;
        PERFORM FROM durableflows_workflowrun WHERE id = root AND coalesce(ended_at < cutoff, false)
        FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;

        SELECT array_agg(run) FILTER (WHERE is_expired), array_agg(run) FILTER (WHERE is_independent),
            bool_and(is_expired OR is_independent)
        INTO members, independent, all_expired FROM durableflows_family(root, cutoff);
        -- A fork's history names the children of its original, and a watcher's names the run that it waited for.
        CONTINUE WHEN NOT all_expired
            OR EXISTS (SELECT FROM durableflows_workflowrun WHERE forked_from_id = ANY (members))
            OR EXISTS (
                SELECT FROM durableflows_workflowstep s
                WHERE s.child_id = ANY (members) AND s.kind = 'child' AND s.name = 'watch' AND (
                    SELECT s.position >= history_start AND coalesce(ended_at >= cutoff, true)
                    FROM durableflows_workflowrun WHERE id = s.run_id));

        IF independent IS NOT NULL THEN
            UPDATE durableflows_workflowrun SET parent_id = NULL WHERE id = ANY (independent);
        END IF;
        sizes := sizes || jsonb_build_object(root, cardinality(members));
        weight := weight + cardinality(members)
            + (SELECT count(*) FROM durableflows_workflowstep WHERE run_id = ANY (members));
    END LOOP;
    RETURN jsonb_build_object('seen', seen, 'sizes', sizes);
END $$;

-- Deletes a batch of one run's entries from before its last continuation, after position `since`.
-- Returns the last position deleted, or null if there was none.
CREATE OR REPLACE FUNCTION durableflows_trim_history(run uuid, since int, below int, cutoff timestamptz, most int)
RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    forked_at timestamptz := (SELECT max(created_at) FROM durableflows_workflowrun WHERE forked_from_id = run);
    positions int[];
    children uuid[];
BEGIN
    WITH trimmed AS (
        DELETE FROM durableflows_workflowstep WHERE id = ANY (ARRAY(
            SELECT id FROM durableflows_workflowstep
            WHERE run_id = run AND position > since AND position < below AND coalesce(ended_at, started_at) < cutoff
                AND (child_id IS NULL OR status <> 'waiting' AND coalesce(started_at > forked_at, true))
            ORDER BY position LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING position, child_id
    )
    SELECT array_agg(position), array_agg(child_id) FILTER (WHERE child_id IS NOT NULL)
    INTO positions, children FROM trimmed;
    IF positions IS NULL THEN
        RETURN NULL;
    END IF;

    DELETE FROM durableflows_failedattempt WHERE run_id = run AND position = ANY (positions);
    -- No history leads to these children now, so they are pruned as runs of their own.
    UPDATE durableflows_workflowrun SET parent_id = NULL
    WHERE id = ANY (children) AND parent_id IS NOT DISTINCT FROM run;
    -- A signal with a dedupe id must go on refusing its duplicates, so it only loses its payload.
    DELETE FROM durableflows_inboxitem
    WHERE run_id = run AND kind IN ('signal', 'ask') AND position = ANY (positions) AND dedupe IS NULL;
    UPDATE durableflows_inboxitem SET payload = NULL
    WHERE run_id = run AND kind IN ('signal', 'ask') AND position = ANY (positions);
    RETURN (SELECT max(position) FROM unnest(positions) trimmed (position));
END $$;

-- One batch of trimming, from the cursor request.after. Answers with the next cursor, or null at the end.
CREATE OR REPLACE FUNCTION durableflows_trim_histories(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    cutoff timestamptz := to_timestamp((request->'before')::float8);
    from_run uuid := coalesce(request#>>'{after,run}', '00000000-0000-0000-0000-000000000000');
    room int := request->'rows';
    continued record;
    since int;
    reached int;
BEGIN
    FOR continued IN
        SELECT id, history_start FROM durableflows_workflowrun WHERE history_start > 0 AND id >= from_run ORDER BY id
    LOOP
        since := CASE WHEN continued.id = from_run THEN (request#>'{after,position}')::int ELSE -1 END;
        LOOP
            IF room <= 0 THEN
                RETURN jsonb_build_object('run', continued.id, 'position', since);
            END IF;
            reached := durableflows_trim_history(continued.id, since, continued.history_start, cutoff, 100);
            room := room - CASE WHEN reached IS NULL THEN 5 ELSE 100 END;
            EXIT WHEN reached IS NULL;
            since := reached;
        END LOOP;
    END LOOP;
    RETURN NULL;
END $$;
