-- Each district's invariant units by residence type.
SELECT district, residence, sum("count")::BIGINT
FROM {{ parts | parquet }}
JOIN members USING (geoid)
GROUP BY ALL
