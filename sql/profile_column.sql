-- A column's number of values, whether it has blanks, and the usual spelling and the count of its commonest values.
WITH spellings AS (
    SELECT {{ column }} AS text, count(*) AS n FROM records GROUP BY text
), distinct_values AS (
    SELECT first(text ORDER BY n DESC, text) AS text, sum(n) AS n FROM spellings WHERE text <> '' GROUP BY lower(text)
)
SELECT
    (SELECT count(*) FROM distinct_values),
    EXISTS (FROM spellings WHERE text = ''),
    list(text ORDER BY n DESC, text),
    list(n ORDER BY n DESC)
FROM (FROM distinct_values ORDER BY n DESC, text LIMIT {{ most }})
