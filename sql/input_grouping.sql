-- A text for each household, of its leaf, its digest and its members'. Its `origin` is that of its first member.
SELECT leaf || ':' || digest || ':' || members
FROM {{ households | parquet }}
JOIN (
    SELECT min(origin) AS origin, sum(n::HUGEINT * digest) AS members
    FROM {{ persons | parquet }}
    WHERE household IS NOT NULL
    GROUP BY leaf, household
) USING (origin)
