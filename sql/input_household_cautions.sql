-- Signs that the ids of households were misread: each with the part of the id that shows it, and the first few places.
WITH usual AS (
    SELECT count(*) AS households, avg(size) AS mean, stddev_pop(size) AS spread FROM households
{% for part in parts %}
), ids{{ part }} AS (
    SELECT
        {{ "split_part(household, %s, %d)" % (separator | literal, part + 1) if parts | length > 1 else "household" }} AS id,
        count(*) AS uses, min(size) AS smallest, avg(size) AS size, min(origin) AS origin,
        try_cast(id AS DOUBLE) AS magnitude, if(magnitude > 2 ** 24, try_cast(id AS HUGEINT), NULL) AS number,
        if(isfinite(magnitude), magnitude < 0, NOT regexp_matches(id, '[0-9]|^[a-f]{6,}$')) AS odd
    FROM households GROUP BY id
{% endfor %}
), signs AS (
    SELECT 'spellings' AS sign, NULL AS part, max(origin) AS origin
    FROM households GROUP BY leaf, lower(ltrim(
        {{ "regexp_replace(household, '%s0+', '%s', 'g')" % (separator, separator) if parts | length > 1 else "household" }}, '0'
    ))
    HAVING count(*) > 1
{% for part in parts %}
    -- A spreadsheet keeps 15 digits. Double and single precision keep whole numbers up to 2^53 and 2^24, and of those
    -- with one more bit only half. Ids that end in 0 may well be among those of single precision.
    UNION ALL
    SELECT 'digits', {{ part }}, min(origin) FROM ids{{ part }} GROUP BY origin // {{ lines_per_file }}
    HAVING count(*) FILTER (number >= 1e15) > 5
        AND bool_and(number % 10 = 0 OR (number > 2 ** 53 AND number = try_cast(number::DOUBLE AS HUGEINT))) FILTER (number >= 1e15)
    OR sum(floor(log2(greatest(number, 1))) - 23) FILTER (number % 10 > 0) > 20
        AND bool_and(number = try_cast(number::FLOAT AS HUGEINT))
    -- A placeholder has another form than the ids, or gathers more people than households have.
    UNION ALL
    SELECT 'placeholder', {{ part }}, origin FROM ids{{ part }}, usual
    WHERE odd AND (SELECT count(*) FILTER (odd) <= least(3, count(*) FILTER (NOT odd) / 3) FROM ids{{ part }})
    OR (uses > 2 AND smallest > mean OR regexp_full_match(id, '0+|99+')) AND size > greatest(2 * mean, mean + 4 * spread / sqrt(uses))
{% if loop.last %}
    -- Or it lies further from the other ids than those lie apart, or it alone stands in several places.
    UNION ALL
    SELECT 'placeholder', {{ part }}, origin FROM ids{{ part }}, (
        SELECT count(*) AS ids, count(*) FILTER (uses > 1) AS repeated, min(magnitude, 2) AS low, max(magnitude, 2) AS high
        FROM ids{{ part }} HAVING ids > 5
    )
    WHERE (ids > 20 OR regexp_full_match(id, '0+|99+')) AND (
        magnitude - high[2] > high[2] - low[1] OR low[2] - magnitude > high[1] - low[2]
    ) AND (SELECT avg((magnitude IS NOT NULL)::INTEGER) > 0.9 FROM ids{{ part }})
    OR ids > 20 AND uses > 2 AND repeated <= 3
{% endif %}
{% endfor %}
    UNION ALL
    SELECT 'alone', NULL, min(origin) FROM households HAVING count(*) > 5 AND max(size) = 1
    UNION ALL
    SELECT 'large', NULL, origin FROM households WHERE size > {{ large }}
)
SELECT sign, part, min(origin, {{ examples }}) FROM signs GROUP BY ALL ORDER BY ALL
