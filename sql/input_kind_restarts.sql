-- Whether a kind's codes start again in each area of one level: most have the same first code as their parent, and
-- many have several. Areas that merely cross that level have codes that start anywhere.
WITH areas AS (
    SELECT level{{ depth - 1 }} AS parent, min(kind{{ kind }}) AS first, count(DISTINCT kind{{ kind }}) AS codes
    FROM leaves WHERE kind{{ kind }} IS NOT NULL GROUP BY parent, level{{ depth }}
), compared AS (
    SELECT *, first = min(first) OVER (PARTITION BY parent) AS restarts FROM areas QUALIFY count(*) OVER (PARTITION BY parent) > 1
)
SELECT count(*) > 2 AND avg(restarts::INTEGER) > 0.9 AND avg((codes > 1)::INTEGER) > 0.4 FROM compared
