"""Margins of error, from the estimator's own posterior. All that they read is public.

subjects    the lines that get a margin: the tables', their subtotals, and a few that others are worked out from
lines       a line's error, from the posteriors of its cells and from its unbiased estimate
held        that of a count which an extension repeats;  members: that of persons by their household
files       the errors of the spine's areas, as a release stores them
sums        the error of a sum of lines, or of areas
ends        from an error to an interval;  statistics: that of a share, mean or quantile;  banding: what bands add
replicated  the slow way, by reruns, which checks this one
"""
