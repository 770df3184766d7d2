-- Whether each value of one column goes with one value of another. One in twenty may be a slip, which the
-- checks then report.
SELECT coalesce(avg((parents > 1)::INTEGER) <= 0.05, false)
FROM (
    SELECT count(DISTINCT lower({{ parent }})) AS parents
    FROM records
    WHERE {{ child }} <> '' AND {{ parent }} <> ''
    GROUP BY lower({{ child }})
)
