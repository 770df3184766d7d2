"""Make persons and households whose tables fit a programme's targets, by simulated annealing.

Each measured cell c of each area has a target t_c and a weight w_c. The search minimises the sum of w_c (count_c -
t_c)^2 over all sets of records that keep the invariants, the bounds, the structural zeros and the counts of any earlier
release.

    the problem     model (in Pyomo), audit (the search held against it)
    the course      rounds (a territory), attempts and feasible, search and crowds (a batch), annealing, tuning
    the data        batch, start, index, homes, objective
    the moves       gibbs (one record); proposals and trial (several); held and signatures (for an extension)
"""
