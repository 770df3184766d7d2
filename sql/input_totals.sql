-- Values whose counts are the sum of the others' in most places where both stand. A view gives each row's value, and
-- its peers. `evidence` is the log of the odds against so many equalities by chance. Where only most are equal, counts
-- of 1 or 2 are none: in a sparse table most of those are equal anyway.
{% for view in views %}
{{ "UNION ALL" if not loop.first }}
(
    WITH counted AS (
        SELECT ({{ view.peers }})::VARCHAR AS peers, ({{ view.value }})::VARCHAR AS value, sum(n) AS n,
            min(records.origin) AS origin
        FROM {{ pieces | parquet }} AS records{{ " JOIN leaves USING (leaf)" if view.of_areas }}
        GROUP BY ALL
    ), compared AS (
        SELECT *, 2 * n = sum(n) OVER (PARTITION BY peers) AS equal, count(*) OVER (PARTITION BY peers) - 1 AS others
        FROM counted
    )
    SELECT {{ loop.index0 }} AS view, value, bool_and(equal) AS everywhere, sum(n) FILTER (equal) AS people,
        max(others) FILTER (equal) AS others,
        if(
            everywhere,
            sum(ln(6.3 * n) / 2),
            coalesce(sum(if(equal, ln(6.3 * n) / 2, 0) - ln(2)) FILTER (n > 2), 0)
        ) AS evidence,
        count(*) FILTER (equal) AS places, min(origin, {{ examples }}) FILTER (equal) AS origins
    FROM compared
    WHERE others > 0
    GROUP BY value
    HAVING 2 * places > count(*)
)
{% endfor %}
ORDER BY everywhere DESC, view, value
