-- Tally one batch of records by area code and cell.
SELECT
    {% for i in codes %}code{{ i }}, {% endfor %}
    cell,
    {{ "blanks" if counted else "0::BIGINT AS blanks" }},
    {{ "sum(n)::BIGINT" if counted else "count(*)" }} AS n,
    min(origin) AS origin
FROM batch
{{ "WHERE n <> 0" if counted }}
GROUP BY ALL
