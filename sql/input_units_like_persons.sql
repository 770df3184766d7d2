-- The residence types that have about as many units as persons in nearly every leaf where somebody has that type.
WITH leaves AS (
    SELECT type, persons.n, abs(units.n - persons.n) <= {{ near }} * persons.n AS alike
    FROM person_types AS persons JOIN unit_types AS units USING (leaf, type)
)
SELECT type FROM leaves GROUP BY type
HAVING avg(alike::INTEGER) >= {{ share }} AND sum(n) FILTER (alike) >= {{ fewest }}
ORDER BY type
