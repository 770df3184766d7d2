"""The search's tuning constants, and what each trades. None bears on privacy, and nearly all change seeded counts."""

import numpy as np

# THE SCHEDULE. A hotter start escapes more local minima, and a colder end leaves less noise. Both need more sweeps.
HOTTEST, COLDEST = 2.0, 0.1
# A milder penalty lets the search pass through broken rules, and leaves more to mend. Nothing outweighs the third.
FIRST_PENALTY, LAST_PENALTY, FORBIDDING = 4.0, 40.0, 1e9
# Cells far lighter than LIGHTEST would settle only in the greedy sweep, all on a few leaves. So they start at that
# weight, and keep it unless their variance is over ALIKE times the finest query's. More overweighs noisy cells.
LIGHTEST, ALIKE = 0.1, 4

# TIME AGAINST FIT. A search makes about so many visits to records, within the limits on its sweeps.
VISITS, FEWEST_SWEEPS, MOST_SWEEPS, GREEDY_SWEEPS = 10_000_000, 10, 40, 5
# It makes about so many proposals, within the limits on those for each person. Six times the fewest fitted a real
# census no better. More take out errors of a person or two, so they are divided by the finest noise's variance.
PROPOSALS, FEWEST_MOVES, MOST_MOVES = 10_000_000, 45, 1_000
# Values and moves that cost so many temperatures are dropped unseen. Less is quicker, and further from true annealing.
NEVER_DRAWN, NEVER_PRICED = 14.0, 10.0
# At the start: the rounds of redrawing before a slower exact completion, and the number of invented donors.
REDRAWS, DONORS = 30, 2_000

# CROWDS. A territory is one from so many people for each kind of record in each leaf, and so many in all. A sweep then
# visits AWAKE records of a kind for each standard deviation of noise. More of them, or of the rest, trade time for fit.
CROWDED, LEAST_CROWD, AWAKE, CROWD_SWEEPS, RAKINGS = 4, 50_000, 0.5, 12, 8

# BATCHES. One has about so many records or cells. Smaller ones use more cores and less memory, and share more areas.
BATCH_RECORDS, BATCH_CELLS = 250_000, 12_000_000
# The first sweeps have no households or shared areas. Then come the rounds at once, and then the sweeps in turn, each
# in so many parts. Ancestors hold an area back until the others have moved, so many short visits beat a few long ones.
ALONE, ROUNDS, PARTS = 2, 3, (1, 8, 4)
# The sweeps in turn run in so many lanes, and their last parts in one. More lanes use more cores, and fit worse.
LANES, ONE_LANE = 2, 1

# THE MIX OF MOVES. Cumulative chances of the kinds in `proposals.py`: in a leaf, between leaves, and for held counts.
MOVES_WITHIN, MOVES_BETWEEN = np.cumsum([0.3, 0.12, 0.2, 0.23, 0.16]), np.cumsum([0.6, 0.1, 0, 0.2, 0.11])
HELD_PERSON_MOVES = np.cumsum([0, 0, 0.1, 0.05, 0.86])
HELD_HOUSEHOLD_MOVES = np.cumsum([0.25, 0.05, 0.05, 0.3, 0.1, 0.05, 0.21])
# The moves between leaves for each one within. They free the leaves' sizes, and are slower to price. They start from
# a window of so many persons at a time, whose records and areas the processor's cache holds.
BETWEEN_SHARE, WINDOW = 0.1, 20_000
# How often a donor is invented, and not a record of the search. Those offer new combinations, and fit less often.
INVENTED_DONOR = 0.25
# Larger moves are accepted less often, and cross what single ones cannot. These are the chances that one who moves also
# changes, as a head must who joins a head; that a changed household redraws an own attribute; and that a fellow member
# comes along, so that four can become two and two where households of one and of three have no place.
CHANGE_ON_MOVING, REDRAW_OWN, TOGETHER = 0.5, 0.25, 0.25
# The own values that are tried for a household in a zero. More take longer, and lose fewer moves.
REPAIRS = 12
# Once rules are hard, a sweep adds so many moves for each member of a broken household, up to so many a person.
MENDING, MOST_MENDING = 400, 10.0
# Up to so many persons, greedy sweeps add exchanges that keep the leaves' tables. A higher limit costs time.
FEW_RECORDS = 10_000

# HELD COUNTS. A sweep sorts the persons in so many orders. More offer more kinds of pair, and each costs a sort.
ORDERS = 6
# The chance that households are sorted by a held marginal. Alike partners keep more counts, and have less to trade.
SORTED_BY = 0.7
# The chances that a first exchange must keep every held marginal, all but those of its crossing, or all but any one.
SPARING = 0.2, 0.2, 0.6
# The share of moves that start from an overfull cell or a broken household. The rest make room for those.
FOCUS, FOCUS_IF_SPARED = 0.5, 0.8
# For the rules alone: two stages' temperature, relaxation and moves, and the sweeps with no gain before a refusal.
LOOSE, STRICT, PATIENCE = (1.0, 1.0, 4), (0.1, 0.0, 1), 8

# SEARCHING ON, which trades time for the last errors. A restart has so many times the sweeps, and must have this gain.
MORE_SWEEPS, RESTART_GAIN = (4, 16), 0.6
# An extension's runs have so many sweeps and moves. They end at about the misfit of one cell at 5 standard deviations.
COLD_SWEEPS, COLD_MOVES, RUN_GAIN, SLIGHT_MISFIT = 12, 6, 0.97, 20
# Together they make about so many proposals, within the limits on their number.
COLD_PROPOSALS, FEWEST_RUNS, MOST_RUNS = 80_000_000, 3, 30
# Below this variance, up to so many leaves are annealed again, unless more than so many counts are off target.
NO_NOISE, LEAVES_AGAIN, MOST_OFF_TARGET = 0.05, 40, 100

# THE AUDIT takes one batch in so many, and a problem of at most this size. More would catch more, at Pyomo's pace.
AUDIT_EVERY, AUDITED_SORTS, AUDITED_RECORDS, AUDIT_SWEEPS = 8, 600, 100, 200
