-- Tally one batch of records by area code and cell, or leave each row as it is.
SELECT
{% if merged %}
    {% for i in codes %}code{{ i }}, {% endfor %}
    cell,
    blanks,
    {{ "sum(n)::BIGINT" if counted else "count(*)" }} AS n,
    min(origin) AS origin
{% else %}
    *{{ "" if counted else ", 1::BIGINT AS n" }}
{% endif %}
FROM batch
{{ "WHERE n <> 0" if counted }}
{{ "GROUP BY ALL" if merged }}
