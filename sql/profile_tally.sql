-- The rows that have each combination of some columns' texts.
SELECT {{ columns | join(", ") }}, count(*) AS n FROM records GROUP BY ALL ORDER BY ALL
