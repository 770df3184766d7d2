-- One universe's true counts, in the order of a release's parts. A leaf that is off its spine gets no part.
COPY (
    SELECT spine.part, leaf, cell, sum(n)::BIGINT AS n
    FROM {{ pieces | parquet }}
    LEFT JOIN (SELECT file_index AS part, {{ leaf | identifier }} AS leaf FROM {{ spine | parquet }}) AS spine USING (leaf)
    GROUP BY ALL
    ORDER BY spine.part
) TO {{ out | literal }} (FORMAT parquet)
