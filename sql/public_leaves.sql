-- Every listed leaf in the order of publication, with its units and its parent on the spine.
-- Where the spine is split, that parent is the piece of its area that lies in the same kinds of area.
SELECT
    {% for d in depths %}level{{ d }}, {% endfor %}
    {% for k in kinds %}kind{{ k }}, {% endfor %}
    level{{ depths[-2] }}{% for k in split %} || '|' || coalesce(replace(replace(kind{{ k }}, '\', '\\'), '|', '\|'), ''){% endfor %} AS piece,
{% if has_units %}
    types IS NOT NULL AS on_spine,
    types
FROM leaves
LEFT JOIN (
    SELECT leaf, list_sort(list({'type': type, 'n': n})) AS types FROM unit_types GROUP BY leaf
) AS units ON units.leaf = level{{ depths[-1] }}
{% else %}
    true AS on_spine
FROM leaves
{% endif %}
ORDER BY {% for d in depths %}level{{ d }}{{ "" if loop.last else ", " }}{% endfor %}
