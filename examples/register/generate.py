"""Write this folder's synthetic register. The country and everybody in it are invented."""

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


def write(name: str, header: list[str], rows: list[tuple[object, ...]]) -> None:
    with (FOLDER / name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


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
    levels = ["region", "province", "municipality", "district"]
    write("areas.csv", levels, districts)
    write("people.csv", ["person_id", *levels, "age", "sex", "citizenship"], people)


if __name__ == "__main__":
    main()
