-- The households that some columns would make if they were their id. A household lies in one leaf.
-- Of each of the `others`: whether it is the household's, whether it is their size, and whether some household has no
-- value. It is the household's if households of several differ, and either members always agree, blanks included, or
-- nearly every household has a value and those members agree who give one.
-- Texts are compared by their hashes, as only aggregates of fixed size can spill.
WITH households AS (
    SELECT
        hash({{ key | join(", ") }}) AS id,
        count(*) AS size
    {% for other in others %}
        , min(hash(lower({{ other }}))) FILTER (NOT regexp_matches({{ other }}, {{ blank | literal }})) AS least_{{ other }}
        , max(hash(lower({{ other }}))) FILTER (NOT regexp_matches({{ other }}, {{ blank | literal }})) AS most_{{ other }}
        , count(*) FILTER (NOT regexp_matches({{ other }}, {{ blank | literal }})) AS stated_{{ other }}
    {% endfor %}
    FROM records
    WHERE true{% for column in key %} AND NOT regexp_matches({{ column }}, {{ blank | literal }}){% endfor %}

    GROUP BY id, {{ leaf | join(", ") }}
)
SELECT
    count(*),
    coalesce(sum(size), 0),
    count(*) FILTER (size > 1),
    count(DISTINCT id),
    (SELECT count(*) FROM (SELECT id FROM households GROUP BY id HAVING count(*) > 1))
{% for other in others %}
    , [
        bool_and(least_{{ other }} = most_{{ other }}) AND if(
            bool_and(stated_{{ other }} IN (0, size)),
            min(coalesce(least_{{ other }}, 0)) FILTER (size > 1) < max(least_{{ other }}) FILTER (size > 1),
            min(least_{{ other }}) < max(least_{{ other }}) AND avg((stated_{{ other }} > 0)::INTEGER) >= 0.8
        ),
        avg(coalesce(least_{{ other }} IN (hash(size::VARCHAR), hash(size || '.0')), false)::INTEGER) > 0.8,
        bool_or(stated_{{ other }} = 0)
    ]
{% endfor %}
FROM households
