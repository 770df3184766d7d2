-- One kind of area: its codes under several areas of a level, and whether the codes look like counts.
WITH codes AS (
    SELECT kind{{ kind }} AS code, min(level{{ depth }}) AS first, max(level{{ depth }}) AS last
    FROM leaves WHERE code IS NOT NULL GROUP BY code
)
SELECT
    count(*) FILTER (first <> last),
    min([code, first, last]) FILTER (first <> last),
    -- Codes that are plain numbers run from 1 without a gap, or are long and of one length.
    coalesce(bool_and(regexp_full_match(code, '0|[1-9][0-9]{0,9}'))
        AND NOT (min(try_cast(code AS BIGINT)) = 1 AND max(try_cast(code AS BIGINT)) = count(*))
        AND NOT (min(length(code)) = max(length(code)) AND min(length(code)) > 3), false)
FROM codes
