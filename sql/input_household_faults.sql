-- The rules on households that span rows or files: for each one broken, how often, and the first few places.
{% set key = "leaf, household" if repeats else "household" %}
WITH faults AS (
    SELECT 'household_too_large' AS rule, '' AS name, origin, household AS value FROM households
    WHERE {{ "size > %d" % largest if largest else "false" }}
{% if not repeats %}
    UNION ALL
    SELECT 'household_in_two_areas', '', unnest([min(origin), max(origin)]), household
    FROM households GROUP BY household HAVING count(*) > 1
{% endif %}
{% for at, column in shared.items() %}
    UNION ALL
    SELECT 'members_disagree', {{ column | literal }}, unnest(dissent{{ at }}), household FROM households
    UNION ALL
    SELECT 'unstated_by_members', {{ column | literal }}, origin, household FROM households WHERE own{{ at }} IS NULL
{% endfor %}
{% if listed %}
    UNION ALL
    SELECT 'household_listed_twice', '', unnest([min(origin), max(origin)]), household
    FROM {{ listed | parquet }} GROUP BY {{ key }} HAVING count(*) > 1
    UNION ALL
    SELECT 'household_without_members', '', origin, household FROM {{ listed | parquet }} ANTI JOIN households USING ({{ key }})
    UNION ALL
    SELECT 'unlisted_household', '', origin, household FROM households ANTI JOIN {{ listed | parquet }} USING ({{ key }})
    UNION ALL
    SELECT 'household_in_two_areas', '', unnest([listed.origin, households.origin]), household
    FROM {{ listed | parquet }} AS listed JOIN households USING ({{ key }}) WHERE listed.leaf <> households.leaf
{% endif %}
{% if units %}
    UNION ALL
    SELECT 'households_and_units', '', coalesce(homes.origin, occupied.origin), leaf
    FROM (SELECT leaf, count(*) AS n, min(origin) AS origin FROM households GROUP BY leaf) AS homes
    FULL JOIN (
        SELECT leaf, sum(n) AS n, min(origin) AS origin FROM {{ units | parquet }} WHERE cell IN {{ occupied }} GROUP BY leaf
    ) AS occupied USING (leaf)
    WHERE homes.n IS DISTINCT FROM occupied.n
{% endif %}
)
SELECT rule, name, origin // {{ lines_per_file }} AS file, count(*), min(origin, {{ examples }}), arg_min(value, origin, {{ examples }})
FROM faults
GROUP BY ALL
ORDER BY ALL
