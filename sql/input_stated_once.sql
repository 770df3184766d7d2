-- Whether an attribute of persons differs between households, and nearly each of several has it on just one member's row.
SELECT
    count(*) FILTER (stated = 1) >= greatest({{ fewest }}, 0.8 * count(*))
    AND avg((stated > 1)::INTEGER) <= {{ slips }} AND min(value) < max(value)
FROM (
    SELECT count({{ value }}) AS stated, min({{ value }}) AS value
    FROM {{ persons }}
    WHERE household IS NOT NULL
    GROUP BY leaf, household
    HAVING sum(n) > 1
)
