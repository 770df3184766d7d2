-- How many pairs of the sampled rows agree on all of some columns.
SELECT coalesce(sum(n * (n - 1) // 2), 0)
FROM (SELECT count(*) AS n FROM first_rows GROUP BY hash({{ columns | join(", ") }}))
