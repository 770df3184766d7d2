-- The true persons of the studied leaves, in an order that is the same each time. A number stands for a household's id.
SELECT
    area, n::BIGINT AS n{% for name, column in columns.items() %}, {{ column }} AS {{ name }}{% endfor +%}
{% if homes %}
    , if(household IS NULL, -1, dense_rank() OVER (ORDER BY household)) AS home
{% endif %}

FROM {{ pieces | parquet }}
JOIN studied USING (leaf)
ORDER BY ALL
