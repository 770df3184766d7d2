-- How many pieces the leaves' parents are split into, then how many areas each level and each kind has.
SELECT
    count(DISTINCT [level{{ depths[-2] }}{% for k in split %}, coalesce(kind{{ k }}, ''){% endfor %}])
    {% for d in depths %}, count(DISTINCT level{{ d }}){% endfor %}
    {% for k in kinds %}, count(DISTINCT kind{{ k }}){% endfor %}

FROM leaves
