-- A universe's records in each area of one level of the spine, as a text to be digested, and the area's group.
SELECT id || ':' || sum(n){% if groups %}, ('0x' || md5(id)[1:4])::INTEGER % {{ groups }}{% endif %}

FROM {{ relation }}
JOIN (SELECT {{ level | identifier }}, {{ leaf | identifier }} FROM {{ spine | parquet }}) AS spine (id, leaf) USING (leaf)
GROUP BY id
HAVING sum(n) > 0
