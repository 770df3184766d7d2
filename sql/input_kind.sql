-- One kind of area: its codes under several areas of a level, whether the codes look like figures,
-- and whether they also vary from leaf to leaf, or reach zero, as figures do and codes seldom.
WITH codes AS (
    SELECT kind{{ kind }} AS code, min(level{{ depth }}) AS first, max(level{{ depth }}) AS last, count(*) AS leaves,
        try_cast(code AS BIGINT) AS number
    FROM leaves WHERE code IS NOT NULL GROUP BY code
)
SELECT
    count(*) FILTER (first <> last),
    min([code, first, last]) FILTER (first <> last),
    -- Most counts are plain numbers. Codes that are numbers have leading zeros, or run from 1 without a gap, or are
    -- long, of one length and shared.
    coalesce(
        avg(regexp_full_match(code, '<?(0|[1-9][0-9, ]{0,12})(\.[0-9]+)? ?%?')::INTEGER) > 0.6
        AND NOT bool_or(regexp_matches(code, '^0[0-9]'))
        AND NOT coalesce(min(number) = 1 AND max(number) = count(*), false)
        AND NOT (min(length(code)) = max(length(code)) AND min(length(code)) > 3 AND 2 * count(*) <= sum(leaves)),
        false
    ),
    coalesce(2 * count(*) > sum(leaves) OR min(number) = 0, false)
FROM codes
