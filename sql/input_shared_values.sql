-- The attributes of persons that describe their household, among the first rows. Members nearly always share such a
-- one, even where it has another value than the commonest: a rare trait is seldom mixed merely because it is rare.
-- One that all neighbours share too describes the leaf, and nobody's move changes it for others.
WITH households AS MATERIALIZED (
    SELECT leaf{% for at in attributes %}, min(value{{ at }}) AS low{{ at }}, max(value{{ at }}) AS high{{ at }}{% endfor %}

    FROM (FROM {{ persons }} WHERE household IS NOT NULL ORDER BY leaf, household LIMIT {{ rows }})
    GROUP BY leaf, household
    HAVING sum(n) > 1
), counts AS (
{% for at in attributes %}
    SELECT
        {{ at }} AS attribute,
        count(*) AS of_several,
        count(*) FILTER (low{{ at }} < high{{ at }}) AS mixed,
        count(*) FILTER (low{{ at }} = high{{ at }} AND low{{ at }} <> (SELECT mode(low{{ at }}) FROM households)) AS unusual,
        count(DISTINCT (leaf, low{{ at }})) = count(DISTINCT leaf) AND count(*) - count(DISTINCT leaf) >= {{ fewest }} AS of_leaf
    FROM households
    {{ "UNION ALL" if not loop.last }}
{% endfor %}
)
SELECT attribute FROM counts
WHERE of_several >= {{ fewest }} AND unusual >= {{ fewest_unusual }} AND mixed <= {{ slips }} * unusual AND NOT of_leaf
ORDER BY attribute
