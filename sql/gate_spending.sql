-- The leaves that, with their ancestors, spend more than one universe's budget, and measured areas off the spine.
WITH spent AS (
    SELECT level, geoid, share_sum AS share FROM {{ spent | parquet }} WHERE universe = {{ universe | literal }}
), faults AS (
    SELECT spine.{{ levels[-1] | identifier }} || ' are overspent' AS place
    FROM {{ spine | parquet }} AS spine
{% for level in levels %}
    LEFT JOIN (SELECT geoid, sum(share) AS share FROM spent WHERE level = {{ level | literal }} GROUP BY geoid) AS at{{ loop.index }}
        ON at{{ loop.index }}.geoid = spine.{{ level | identifier }}
{% endfor %}
    WHERE 1 + 1e-9 < 0{% for level in levels %} + coalesce(at{{ loop.index }}.share, 0){% endfor %}

{% for level in levels %}
    UNION ALL
    SELECT coalesce(spent.geoid, '?') || ' are measured off the spine'
    FROM spent ANTI JOIN {{ spine | parquet }} AS spine ON spent.geoid = spine.{{ level | identifier }}
    WHERE spent.level = {{ level | literal }}
{% endfor %}
)
SELECT count(*), min(place, {{ examples }}) FROM faults
