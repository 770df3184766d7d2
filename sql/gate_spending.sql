-- The leaves of the spine that, with their ancestors, spend more than one universe's whole budget.
WITH spent AS (
    SELECT level, geoid, share_sum AS share FROM {{ spent | parquet }} WHERE universe = {{ universe | literal }}
)
SELECT count(*), min(spine.{{ levels[-1] | identifier }}, {{ examples }})
FROM {{ spine | parquet }} AS spine
{% for level in levels %}
LEFT JOIN (SELECT geoid, sum(share) AS share FROM spent WHERE level = {{ level | literal }} GROUP BY geoid) AS at{{ loop.index }}
    ON at{{ loop.index }}.geoid = spine.{{ level | identifier }}
{% endfor %}
WHERE 1 + 1e-9 < 0{% for level in levels %} + coalesce(at{{ loop.index }}.share, 0){% endfor %}
