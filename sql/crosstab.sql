-- One level's cross-tab, by area number: from the tallied pieces at the leaves, else from the level below.
COPY (
    SELECT {{ "areas.area" if from_pieces else "areas.parent" }} AS area, cell, sum(n)::BIGINT AS n
    FROM {{ source | parquet }} AS counts
    JOIN {{ ids | parquet }} AS areas ON {{ "areas.id = counts.leaf" if from_pieces else "areas.area = counts.area" }}
    GROUP BY 1, 2
    ORDER BY 1, 2
) TO {{ out | literal }} (FORMAT parquet)
