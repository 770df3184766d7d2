-- Values whose counts are the sum of the others' wherever both stand. A view gives each row's value, and its peers.
-- `evidence` is the log of the odds against so many equalities by chance.
{% for view in views %}
{{ "UNION ALL" if not loop.first }}
(
    WITH counted AS (
        SELECT ({{ view.peers }})::VARCHAR AS peers, ({{ view.value }})::VARCHAR AS value, sum(n) AS n, min(records.origin) AS origin
        FROM {{ pieces | parquet }} AS records{{ " JOIN leaves USING (leaf)" if view.of_areas }}
        GROUP BY ALL
    ), compared AS (
        SELECT *, sum(n) OVER (PARTITION BY peers) - n AS rest, count(*) OVER (PARTITION BY peers) - 1 AS others FROM counted
    )
    SELECT {{ loop.index0 }} AS view, value, sum(n) AS people, max(others) AS others, sum(ln(6.3 * n) / 2) AS evidence,
        count(*) AS places, min(origin, {{ examples }}) AS origins
    FROM compared
    WHERE others > 0
    GROUP BY value
    HAVING bool_and(n = rest)
)
{% endfor %}
ORDER BY view, value
