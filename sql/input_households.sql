-- A row for each household, from its members. `count{i}` counts those whom attribute i selects, `member{i}` is the value
-- that it takes from the only one of them or else -1, and `own{i}` is the value that those members give
-- who give one. Where they disagree, `dissent{i}` has the origins of two who do. No household looks at another's rows.
CREATE TABLE households AS
SELECT
    leaf,
    household,
    sum(n)::BIGINT AS size,
    min(origin) AS origin
{% for at, box in selections.items() %}
{% set selected %}FILTER (true{% for position, values in box.items() %} AND value{{ position }} IN {{ values }}{% endfor %}){% endset %}
    , coalesce(sum(n) {{ selected }}, 0)::BIGINT AS count{{ at }}
{% if at in taken %}
    , if(count{{ at }} = 1, min(value{{ taken[at] }}) {{ selected }}, -1) AS member{{ at }}
{% endif %}
{% endfor %}
{% for at in shared %}
{% set stated %}FILTER (own{{ at }} >= 0){% endset %}
    , coalesce(min(own{{ at }}) {{ stated }}, {{ unknown.get(at, "NULL") }}) AS own{{ at }}
    , if(
        min(own{{ at }}) {{ stated }} < max(own{{ at }}), [arg_min(origin, own{{ at }}) {{ stated }}, arg_max(origin, own{{ at }})], NULL
    ) AS dissent{{ at }}
{% endfor %}
FROM {{ persons | parquet }}
WHERE household IS NOT NULL
GROUP BY leaf, household
