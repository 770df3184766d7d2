-- The cells of every area of one level or kind. An area that spans parts lists a cell once for each part.
SELECT geoid, flatten(list(cells)) AS cells, flatten(list(counts)) AS counts
FROM {{ sums | parquet }}
WHERE "grouping" = {{ grouping }}
GROUP BY geoid
ORDER BY geoid
