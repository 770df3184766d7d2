-- For each row of the list of areas, its number among the spine's leaves, or -1.
COPY (
    SELECT coalesce(leaves.area, -1) AS leaf
    FROM (
        SELECT {{ levels[-1] | identifier }} AS id, row_number() OVER () AS position FROM {{ areas | parquet }}
    ) AS listed
    LEFT JOIN {{ ids | parquet }} AS leaves USING (id)
    ORDER BY position
) TO {{ out | literal }} (FORMAT parquet, ROW_GROUP_SIZE 32768)
