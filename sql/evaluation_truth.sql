-- One universe's true counts, in the order of a release's parts. A leaf that is off its spine gets no part.
-- `columns` give a row's position on each of the release's attributes.
-- A household and its members share a `home`, the origin of its first member. Its id is not copied.
COPY (
    SELECT spine.part, leaf{% for column in columns %}, {{ column }} AS attribute{{ loop.index0 }}{% endfor %}, {{ "sum(n)" if merged else "n" }}::BIGINT AS n
    {% if home == "persons" %}
        , if(household IS NULL, -1, min(origin) OVER (PARTITION BY leaf, household)) AS home
    {% elif home == "households" %}
        , origin AS home
    {% endif %}
    FROM {{ pieces | parquet }}
    LEFT JOIN (SELECT file_index AS part, {{ leaf | identifier }} AS leaf FROM {{ spine | parquet }}) AS spine USING (leaf)
    {{ "GROUP BY ALL" if merged }}
    ORDER BY spine.part
) TO {{ out | literal }} (FORMAT parquet)
