-- One level or kind of area, in order. An area that spans parts has a row for each. A sort can spill; list() cannot.
SELECT geoid, cells, counts FROM {{ sums | parquet }} WHERE "grouping" = {{ grouping }} ORDER BY geoid
