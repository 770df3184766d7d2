-- Signs that the ids of households were misread: each with the part of the id that shows it, and the first few places.
WITH usual AS (
    SELECT count(*) AS households, avg(size) AS mean, stddev_pop(size) AS spread FROM households
{% for part in parts %}
), ids{{ part }} AS (
    SELECT
        {{ "split_part(household, %s, %d)" % (separator | literal, part + 1) if parts | length > 1 else "household" }} AS id,
        count(*) AS uses, min(size) AS smallest, avg(size) AS size, min(origin) AS origin,
        try_cast(id AS DOUBLE) AS magnitude, if(magnitude > 2 ** 24, try_cast(id AS HUGEINT), NULL) AS number,
        if(isfinite(magnitude), magnitude < 0, NOT regexp_matches(id, '[0-9]')) AS odd
    FROM households GROUP BY id
{% endfor %}
), signs AS (
    SELECT 'spellings' AS sign, NULL AS part, max(origin) AS origin
    FROM households GROUP BY leaf, lower(ltrim(
        {{ "regexp_replace(household, '%s0+', '%s', 'g')" % (separator, separator) if parts | length > 1 else "household" }}, '0'
    ))
    HAVING count(*) > 1
{% for part in parts %}
    -- A spreadsheet keeps 15 digits. Double and single precision keep whole numbers up to 2^53 and 2^24, and beyond that
    -- only some. Ids that all end in 0 may well be among those of single precision.
    UNION ALL
    SELECT 'digits', {{ part }}, min(origin) FROM ids{{ part }}
    HAVING count(*) FILTER (number >= 1e15) > 5
        AND bool_and(number % 10 = 0 OR (number > 2 ** 53 AND number = try_cast(number::DOUBLE AS HUGEINT))) FILTER (number >= 1e15)
    OR count(*) FILTER (number % 10 > 0) > 20
        AND bool_and(number = try_cast(number::FLOAT AS HUGEINT))
    -- A placeholder has another form than the ids, or lies far beyond them, or gathers more people than households have.
    UNION ALL
    SELECT 'placeholder', {{ part }}, origin FROM ids{{ part }}, usual
    WHERE odd AND (SELECT count(*) FILTER (odd) <= least(3, count(*) FILTER (NOT odd) / 3) FROM ids{{ part }})
    OR regexp_full_match(id, '99+') AND magnitude > 2 * (SELECT max(magnitude, 2)[2] FROM ids{{ part }} HAVING count(*) > 5)
    OR (uses > 2 AND smallest > mean OR regexp_full_match(id, '0+|99+')) AND size > greatest(2 * mean, mean + 4 * spread / sqrt(uses))
{% endfor %}
    UNION ALL
    SELECT 'alone', NULL, min(origin) FROM households HAVING count(*) > 5 AND max(size) = 1
    UNION ALL
    SELECT 'large', NULL, origin FROM households WHERE size > {{ large }}
)
SELECT sign, part, min(origin, {{ examples }}) FROM signs GROUP BY ALL ORDER BY ALL
