-- A file's rows as the members of the households that some columns would make if they were their id.
SELECT
    to_json([{{ leaf | join(", ") }}])::VARCHAR AS leaf,
    to_json([{{ key | join(", ") }}])::VARCHAR AS household,
{% for other in others %}
    hash(lower({{ other }})) AS value{{ loop.index0 }},
{% endfor %}
    1 AS n
FROM records
WHERE true{% for column in key %} AND NOT regexp_matches({{ column }}, {{ blank | literal }}){% endfor %}

