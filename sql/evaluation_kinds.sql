-- The kinds of area that the input gives and a release lacks, in the order of the release's parts.
COPY (
    SELECT listed.part, leaf{% for k in kinds %}, kind{{ k }}{% endfor %}

    FROM leaves
    JOIN (SELECT file_index AS part, {{ leaf | identifier }} AS leaf FROM {{ areas | parquet }}) AS listed USING (leaf)
    ORDER BY listed.part
) TO {{ out | literal }} (FORMAT parquet)
