-- Hold the larger areas that are `published`, and the invariant totals, against the sums of the leaves.
WITH summed AS (
    SELECT level, geoid, sum(people) AS people, sum(on_spine) AS on_spine, sum(filled) AS filled
    FROM {{ sums | parquet }}
    GROUP BY ALL
), faults AS (
    SELECT unnest(['missing_areas'] || if(times IS NULL AND filled > 0, ['levels_agree'], [])) AS rule, level, geoid
    FROM (FROM summed WHERE level IN ({{ levels | map("literal") | join(", ") }}) AND level <> {{ leaf | literal }}) AS summed
    FULL JOIN (SELECT level, geoid, count(*) AS times FROM published GROUP BY ALL) AS published USING (level, geoid)
    WHERE summed.people IS NULL OR times IS DISTINCT FROM 1
    UNION ALL
    SELECT 'invariant_totals', level, geoid
    FROM (FROM summed WHERE level = {{ exact | literal }} AND people + on_spine > 0) AS summed
    FULL JOIN (
        SELECT level, geoid, min(count) AS people, count(*) = 1 AND min(universe) = 'persons' AS once
        FROM {{ totals | parquet }}
        GROUP BY ALL
    ) AS stated USING (level, geoid)
    WHERE (summed.people = stated.people AND once) IS NOT TRUE
)
SELECT rule, count(*), min(coalesce(level, '?') || ' ' || coalesce(geoid, '?'), {{ examples }})
FROM faults
GROUP BY rule
