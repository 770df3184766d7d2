-- A column's number of values, whether it has blanks, and its commonest spelling of each of the commonest values.
WITH spellings AS (
    SELECT {{ column }} AS text, count(*) AS n FROM records GROUP BY text
), distinct_values AS (
    SELECT first(text ORDER BY n DESC, text) AS text, sum(n) AS n FROM spellings WHERE text <> '' GROUP BY lower(text)
)
SELECT
    (SELECT count(*) FROM distinct_values),
    EXISTS (FROM spellings WHERE text = ''),
    (SELECT list(text ORDER BY n DESC, text) FROM (FROM distinct_values ORDER BY n DESC, text LIMIT {{ most }}))
