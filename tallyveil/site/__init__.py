"""A static site of one release, or of a series. It reads only what was published.

export      the whole, and its description        packing     the files that a browser loads, also from a disk
directory   the areas, and the index to find one  values      their figures, and the errors behind an area of one's own
shapes      their outlines                        assets/     the page, its scripts and its texts
"""
