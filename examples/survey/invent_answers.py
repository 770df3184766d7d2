"""Invent answers for survey.toml: python examples/survey/invent_answers.py > answers.csv"""

import random

PEOPLE = 60_000
REGIONS = {"North": (82, 0.30), "Centre": (76, 0.20), "South": (71, 0.12)}  # mean weight, share who smoke

chance = random.Random(0)
print("region,weight,smokes,limit")
for _ in range(PEOPLE):
    region = chance.choice(list(REGIONS))
    mean_weight, smokers = REGIONS[region]
    weight = -8 if chance.random() < 0.15 else round(chance.gauss(mean_weight, 12), 1)
    smokes = "" if chance.random() < 0.05 else "yes" if chance.random() < smokers else "no"
    limit = chance.choices(["", 5, 1], [6, 3, 1])[0]
    print(region, weight, smokes, limit, sep=",")
