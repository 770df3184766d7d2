-- One table's lines for each district, in the districts' order.
SELECT
{% for column in columns %}
    sum(leaves.{{ column | identifier }})::BIGINT AS line_{{ loop.index }},
{% endfor %}
FROM {{ parts | parquet }} AS leaves
JOIN members ON members.geoid = leaves.geoid
GROUP BY members.district
ORDER BY members.district
