-- The values of a column that only the rows have for which `lacks` holds. There are none unless all those have one.
WITH by_value AS (
    SELECT lower({{ other }}) AS text, bool_or({{ lacks }}) AS some_lack, bool_and({{ lacks }}) AS all_lack
    FROM records
    GROUP BY text
)
SELECT text FROM by_value WHERE all_lack AND NOT EXISTS (FROM by_value WHERE some_lack AND NOT all_lack)
