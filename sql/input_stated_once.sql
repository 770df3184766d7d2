-- For each of some attributes of persons, whether nearly every household of several has it on just one member's row.
WITH households AS (
    SELECT
    {% for value in values %}
        count({{ value }}) AS stated{{ loop.index0 }}, min({{ value }}) AS value{{ loop.index0 }},
    {% endfor %}
    FROM (FROM {{ persons }} WHERE household IS NOT NULL ORDER BY leaf, household LIMIT {{ rows }})
    GROUP BY leaf, household
    HAVING sum(n) > 1
)
SELECT
{% for value in values %}
    count(*) FILTER (stated{{ loop.index0 }} = 1) >= greatest({{ fewest }}, 0.8 * count(*))
        AND avg((stated{{ loop.index0 }} > 1)::INTEGER) <= {{ slips }} AND count(DISTINCT value{{ loop.index0 }}) > 1,
{% endfor %}
FROM households
