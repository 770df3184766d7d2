-- The invariant population of every area of one level that is on the spine, zeros included.
SELECT 'persons' AS universe, {{ level | literal }} AS level, level{{ depth }} AS geoid,
    NULL::VARCHAR AS residence, coalesce(sum(n), 0)::BIGINT AS count
FROM leaves
LEFT JOIN person_types USING (leaf)
{% if has_units %}
WHERE leaf IN (SELECT leaf FROM unit_types)
{% endif %}
GROUP BY geoid
ORDER BY geoid
