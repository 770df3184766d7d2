-- The areas that are not both on the spine and, exactly once, among the estimates.
WITH spine AS (
{% for level in levels %}
    SELECT DISTINCT {{ level | literal }} AS level, {{ level | identifier }} AS geoid, true AS wanted
    FROM {{ spine | parquet }}{{ "" if loop.last else " UNION ALL" }}
{% endfor %}
), estimated AS (
    SELECT level, geoid, count(*) AS times FROM {{ estimates | parquet }} GROUP BY ALL
)
SELECT count(*), min(coalesce(level, '?') || ' ' || coalesce(geoid, '?'), {{ examples }})
FROM spine
FULL JOIN estimated USING (level, geoid)
WHERE (wanted AND times = 1) IS NOT TRUE
