-- Leaves whose residents and occupied units cannot both be right: how many of each kind, and the first few.
WITH occupied AS (
    SELECT leaf, sum(n) AS n FROM {{ pieces | parquet }} WHERE cell IN {{ cells }} GROUP BY leaf
), compared AS (
    SELECT coalesce(persons.n, 0) AS residents, coalesce(occupied.n, 0) AS homes, units.origin
    FROM unit_types AS units LEFT JOIN person_types AS persons USING (leaf, type) LEFT JOIN occupied USING (leaf)
    WHERE units.type = {{ kind }}
)
SELECT
    CASE
        WHEN homes = 0 AND residents > 0 THEN 'residents and no occupied unit'
        WHEN homes > residents THEN 'more occupied units than residents'
        WHEN residents > homes * {{ most }} THEN 'more residents than the occupied units can hold'
    END AS contradiction,
    count(*),
    min(origin, {{ examples }})
FROM compared
WHERE contradiction IS NOT NULL
GROUP BY ALL
ORDER BY ALL
