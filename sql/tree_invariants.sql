-- One universe's invariants by area number and residence type.
SELECT
    areas.area,
{% if codes %}
    list_position([{{ codes | map("literal") | join(", ") }}], residence) - 1 AS type,
{% else %}
    0 AS type,
{% endif %}
    invariants.count
FROM {{ invariants | parquet }} AS invariants
JOIN {{ ids | parquet }} AS areas ON areas.id = invariants.geoid
WHERE universe = {{ universe | literal }} AND level = {{ level | literal }}
