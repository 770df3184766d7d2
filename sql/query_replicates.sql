-- Each district's cells in every replicate. `position` is the stand-in's column in the replicates' wide matrix.
SELECT
    district,
    (replicate - 1)::BIGINT * 2 * {{ cells }} + cell + CASE universe
{% for name, first in first_cell.items() %}
        WHEN {{ name | literal }} THEN {{ first }}
{% endfor %}
    END AS position,
    sum(stand_in)::BIGINT AS stand_in,
    sum(estimate)::BIGINT AS estimate
FROM {{ parts | parquet }}
JOIN members USING (geoid)
GROUP BY ALL
