-- A universe's records in each area of one level of the spine, as a text to be digested.
SELECT id || ':' || sum(n)
FROM {{ relation }}
JOIN (SELECT {{ level | identifier }}, {{ leaf | identifier }} FROM {{ spine | parquet }}) AS spine (id, leaf) USING (leaf)
GROUP BY id
HAVING sum(n) > 0
