-- A universe by leaf and residence type. `digest` sums a random number for each record's cell.
CREATE TABLE {{ name }} AS
SELECT leaf, ({{ type }})::INTEGER AS type, sum(n)::BIGINT AS n, min(origin) AS origin,
    sum(n::HUGEINT * digest) AS digest
FROM {{ rows }}
GROUP BY ALL
