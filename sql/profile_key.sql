-- The groups that some columns make of the first rows: how many there are, in how many runs of adjacent rows they
-- stand, and for each of the columns `numbers`, the share of groups whose rows it numbers from 1 without gap or repeat.
WITH keyed AS (
    SELECT *, hash({{ key | join(", ") }}) AS id, id IS DISTINCT FROM lag(id) OVER (ORDER BY rowid) AS starts
    FROM first_rows
    WHERE NOT regexp_matches({{ key[-1] }}, {{ blank | literal }})
), groups AS (
    SELECT
    {% for column in numbers %}
        list_sort(list(try_cast({{ column }} AS DOUBLE))) = range(1, count(*) + 1) AS numbered_{{ column }},
    {% endfor %}
        count(*) AS size,
        count(*) FILTER (starts) AS runs
    FROM keyed
    GROUP BY id
)
SELECT
    coalesce(sum(size), 0), count(*), coalesce(sum(runs), 0)
    {% for column in numbers %}, coalesce(avg(numbered_{{ column }}::INTEGER), 0){% endfor %}

FROM groups
