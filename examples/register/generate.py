"""Write this folder's synthetic register: people.csv, and a file for each year in years/.

The country and everybody in it are invented.
"""

import csv
import random
from pathlib import Path

PEOPLE = 10_000
COUNTRY = {
    "Nord": {"Fjell": ["Åsby", "Brevik", "Dalen"], "Kyst": ["Eide", "Fosså"]},
    "Midt": {"Skog": ["Granli", "Hølen", "Isvik"], "Slette": ["Jordal", "Kvam"]},
    "Sør": {"Vik": ["Lunde", "Myrå", "Nes"], "Øyene": ["Osen"]},
}
FOLDER = Path(__file__).parent
LEVELS = ["region", "province", "municipality", "district"]
YEARS = range(2026, 2031)
# In this year, an estate for so many newcomers opens in the second district.
ESTATE_YEAR, ESTATE_PEOPLE = 2028, 150


def write(name: str, header: list[str], rows: list[tuple[object, ...]]) -> None:
    with (FOLDER / name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def next_year(people: list[tuple], districts: list[tuple], year: int, draw: random.Random) -> list[tuple]:
    """Everybody is a year older. Some have died, some have moved, and some have had a child."""
    alive, newcomers = [], []
    for number, *district, age, sex, citizenship in people:
        if draw.random() < 0.00004 * 1.095**age or age >= 105:
            continue
        home = draw.choice(people)[1:5] if draw.random() < 0.03 else district
        alive.append((number, *home, age + 1, sex, citizenship))
        if sex == "F" and 20 <= age < 40 and draw.random() < 0.085:
            newcomers.append((*home, 0, draw.choice("FM"), citizenship))
    for _ in range(ESTATE_PEOPLE if year == ESTATE_YEAR else 0):
        newcomers.append((*districts[1], draw.randrange(45), draw.choice("FM"), "national"))
    return alive + [(year * PEOPLE + number, *person) for number, person in enumerate(newcomers)]


def main() -> None:
    draw = random.Random(1)
    towns = [(r, p, town) for r, provinces in COUNTRY.items() for p, names in provinces.items() for town in names]
    districts = [
        (*town, f"{number:02}{part:02}")
        for number, town in enumerate(towns, 1)
        for part in range(1, draw.randint(2, 5) + 1)
    ]
    sizes = [0.0, *(draw.lognormvariate(0, 0.7) for _ in districts[1:])]  # nobody lives in the first district
    foreign = {district: draw.betavariate(2, 12) for district in districts}
    people = []
    for number, district in enumerate(draw.choices(districts, sizes, k=PEOPLE), 1):
        citizenship = draw.choice(["EU", "other"]) if draw.random() < foreign[district] else "national"
        age = int(draw.triangular(-35, 100, 35) if citizenship == "national" else draw.triangular(0, 75, 30))
        age = age if age >= 0 else draw.randrange(90)
        people.append((number, *district, age, draw.choice("FM"), citizenship if draw.random() > 0.01 else ""))
    header = ["person_id", *LEVELS, "age", "sex", "citizenship"]
    write("areas.csv", LEVELS, districts)
    write("people.csv", header, people)
    (FOLDER / "years").mkdir(exist_ok=True)
    for year in YEARS:
        write(f"years/{year}.csv", header, people)
        people = next_year(people, districts, year + 1, draw)


if __name__ == "__main__":
    main()
