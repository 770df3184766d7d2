-- A file's rows as the members of the households that one column would make if it were their id.
SELECT
    to_json([{{ leaf | join(", ") }}])::VARCHAR AS leaf,
    {{ column }} AS household,
{% for other in others %}
    hash(lower({{ other }})) AS value{{ loop.index0 }},
{% endfor %}
    1 AS n
FROM records
WHERE NOT regexp_matches({{ column }}, {{ blank | literal }})
