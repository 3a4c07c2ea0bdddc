-- A delivery that is gone was pruned, and so had ended. A message stays while its publisher is open.
CREATE OR REPLACE FUNCTION durableflows_prune_messages(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    cutoff timestamptz := to_timestamp((request->'before')::float8);
    doomed uuid[] := ARRAY(
        SELECT id FROM durableflows_outboxmessage m
        WHERE relayed_at < cutoff
            AND NOT EXISTS (SELECT FROM durableflows_work WHERE run_id = m.run_id OFFSET 0)
            AND NOT EXISTS (
                SELECT FROM durableflows_workflowrun
                WHERE id = ANY (ARRAY(SELECT jsonb_array_elements_text(m.delivery_ids)::uuid))
                    AND coalesce(ended_at >= cutoff, true) OFFSET 0)
        ORDER BY relayed_at LIMIT (request->'limit')::int FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM durableflows_outboxmessage WHERE id = ANY (doomed);
    RETURN to_jsonb(cardinality(doomed));
END $$;
