-- The first rows of files that have just the records of another file, or of all the others together.
WITH files AS (
    SELECT min(origin) AS origin, sum(n) AS records, sum(n::HUGEINT * (hash(leaf, {{ record }}) >> 1)) AS digest
    FROM {{ pieces | parquet }}
    GROUP BY origin // {{ lines_per_file }}
)
SELECT list(origin ORDER BY origin) FROM files WHERE records >= {{ fewest }}
GROUP BY digest
HAVING count(*) > 1 OR 2 * digest = (SELECT sum(digest) FROM files)
ORDER BY ALL
