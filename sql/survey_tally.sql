-- How often each report was sent, by question and labels. A report's id counts once.
-- `reports` holds every copy of each of its ids. Copies that differ cannot all be true, so the first and the
-- last of them are returned for the caller to refuse.
{% set fields = ["question", "report"] + labels %}
WITH by_id AS (
    SELECT
        count(*) AS copies,
        min(place) AS first_place,
        max(place) AS last_place,
{% for field in fields %}
        min({{ field | identifier }}) AS {{ field | identifier }},
{% endfor %}
        false
{% for field in fields %}
            OR min({{ field | identifier }}) <> max({{ field | identifier }})
{% endfor %}
            AS differ
    FROM reports
    GROUP BY id_high, id_low
)
SELECT
{% for field in fields %}
    {{ field | identifier }},
{% endfor %}
    count(*) AS reports,
    sum(copies - 1)::BIGINT AS repeats,
    min([first_place, last_place]) FILTER (differ) AS clash
FROM by_id
GROUP BY ALL
