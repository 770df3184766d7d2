-- The rows by which of some columns they fill, with each column's least and greatest value. Values are not negative.
SELECT
{% for value in values %}
    {{ value }} IS NOT NULL AS filled{{ loop.index0 }},
    coalesce(min({{ value }}), 0) AS low{{ loop.index0 }},
    coalesce(max({{ value }}), 0) AS high{{ loop.index0 }},
{% endfor %}
    sum(n)::BIGINT AS n,
    min(origin, {{ examples }}) AS origins
FROM {{ relation }}
GROUP BY ALL
