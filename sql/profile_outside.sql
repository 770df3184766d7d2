-- The values of a column that only rows with nothing in some others have. There are none unless all those have one.
{% set lacks %}true{% for column in columns %} AND regexp_matches({{ column }}, {{ blank | literal }}){% endfor %}{% endset %}
WITH by_value AS (
    SELECT lower({{ other }}) AS text, bool_or({{ lacks }}) AS some_lack, bool_and({{ lacks }}) AS all_lack
    FROM records
    GROUP BY text
)
SELECT text FROM by_value WHERE all_lack AND NOT EXISTS (FROM by_value WHERE some_lack AND NOT all_lack)
