-- Values whose counts are the sum of the others' in most places where both stand. A view gives each row's value, and
-- its peers. Each count may be off by half of a `step`, and a sum's `slack` is two deviations of that. `evidence` is the log of the odds
-- against so many equalities by chance. Where only most are equal, counts of 1 or 2 are none: in a sparse table most of
-- those are equal anyway. Nor is a count so small that chance would bring it within its slack.
{% for view in views %}
{{ "UNION ALL" if not loop.first }}
(
    WITH counted AS (
        SELECT hash({{ view.peers }}) AS peers, ({{ view.value }})::VARCHAR AS value, sum(n)::BIGINT AS n,
            min(records.origin) AS origin
        FROM {{ pieces | parquet }} AS records{{ " JOIN leaves USING (leaf)" if view.of_areas }}
        GROUP BY ALL
    ), summed AS (
        SELECT *, (sum(n) OVER (PARTITION BY peers) - n)::BIGINT AS rest, count(*) OVER (PARTITION BY peers) - 1 AS others
        FROM counted
    ), compared AS (
        SELECT *, least(step * (others + 1) // 2, ceil(0.6 * step * sqrt(others + 1))) AS slack, abs(n - rest) <= slack AS equal,
            ln(6.3 * if(step = 0, n, n + rest)) / 2 - ln(2 * slack + 1) AS odds
        FROM summed, unnest({{ steps }}) AS steps (step)
        WHERE others > 0 AND (step = 0 OR odds > 0)
    )
    SELECT {{ loop.index0 }} AS view, value, step = 0 AND bool_and(equal) AS everywhere, sum(n) FILTER (equal) AS people,
        max(others) FILTER (equal) AS others,
        if(everywhere, sum(odds), coalesce(sum(if(equal, odds, 0) - ln(2)) FILTER (n > 2), 0)) AS evidence,
        count(*) FILTER (equal) AS places, min(origin, {{ examples }}) FILTER (equal) AS origins
    FROM compared
    GROUP BY value, step
    HAVING 2 * places > count(*)
)
{% endfor %}
ORDER BY everywhere DESC, view, value, places DESC
