-- The first rows of files that repeat others: of two that have the same records in leaves which hold most of the smaller
-- one's, and of one that has just the records of all the others together.
WITH parts AS MATERIALIZED (
    SELECT origin // {{ lines_per_file }} AS file, leaf, min(origin) AS origin, sum(n) AS records,
        sum(n::HUGEINT * (hash(leaf, {{ record }}) >> 1)) AS digest
    FROM {{ pieces | parquet }}
    GROUP BY file, leaf
), files AS (
    SELECT file, min(origin) AS origin, sum(records) AS records, sum(digest) AS digest FROM parts GROUP BY file
), pairs AS (
    SELECT [one.origin, other.origin] AS origins
    FROM (
        SELECT one.file AS first, other.file AS second, sum(one.records) AS shared
        FROM parts AS one JOIN parts AS other USING (leaf, digest)
        WHERE one.file < other.file AND one.records > 1
        GROUP BY ALL
        UNION ALL
        SELECT one.file, other.file, one.records FROM files AS one JOIN files AS other USING (digest) WHERE one.file < other.file
    )
    JOIN files AS one ON one.file = first JOIN files AS other ON other.file = second
    WHERE shared >= greatest({{ fewest }}, least(one.records, other.records) / 2)
)
SELECT DISTINCT origins FROM pairs
UNION ALL
SELECT [origin] FROM files
WHERE records >= {{ fewest }} AND 2 * digest = (SELECT sum(digest) FROM files) AND NOT EXISTS (FROM pairs)
ORDER BY ALL
