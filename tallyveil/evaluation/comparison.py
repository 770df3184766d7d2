"""Evaluate releases from start to finish. It never opens the ledger, and spends nothing."""

from collections.abc import Sequence
from importlib.metadata import version
from operator import itemgetter
from pathlib import Path

import scipy.sparse as sp

from tallyveil.engines import has_few_counts
from tallyveil.evaluation.coverage import interval_figures, score_lists
from tallyveil.evaluation.figures import figures_of
from tallyveil.evaluation.page import evaluation_page
from tallyveil.evaluation.pairing import Pairing
from tallyveil.evaluation.scores import ScoreJob, score
from tallyveil.evaluation.subjects import Evaluated, open_subjects
from tallyveil.evaluation.sums import Row, Sums
from tallyveil.inputs.reading import read_input
from tallyveil.published.manifest import Manifest
from tallyveil.readers import fold
from tallyveil.runtime.atomic import private_folder, write_json
from tallyveil.runtime.workers import Workers
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import Config
from tallyveil.spec.domain import Box

FORMAT_VERSION = 1
PAGE, FIGURES, NOTICE = "evaluation.html", "evaluation.json", "CONFIDENTIAL.txt"
WRITTEN = "The evaluation is {}. It is CONFIDENTIAL: keep it as you keep the records."
WARNING = (
    "CONFIDENTIAL. These figures come from the confidential records, with no noise, and can disclose them. "
    "Keep them as you keep the records. Choosing what to publish by them is outside the privacy guarantee."
)


def evaluate(config: Path, releases: Sequence[Path], out: Path, workspace: Workspace, workers: Workers) -> None:
    """Write the evaluation to the new, private folder `out`. The jobs' results are confidential: use local workers."""
    loaded, subjects = open_subjects(config, releases, out)
    children, manifests = _children(loaded), [subject.release.manifest for subject in subjects]
    if all(has_few_counts(each.specification, each.partitions) for each in manifests):
        workers.spare()
    for release in (subject.release for subject in subjects):  # hash the files once, before the input is read
        for universe in release.manifest.specification.universes:
            release.microdata(universe.name)
        for table in release.manifest.specification.tables:
            release.intervals(table.name)
            release.subtotals(table.name)
    with workspace.confidential(), workspace.scratch() as scratch:
        pairings = _place_truth(loaded, subjects, workspace, scratch)
        scored = [
            _score(subject, pairing, children, workers) for subject, pairing in zip(subjects, pairings, strict=True)
        ]
        evaluation = {
            "format_version": FORMAT_VERSION,
            "confidential": True,
            "warning": WARNING,
            "software": f"tallyveil {version('tallyveil')}",
            "dataset": loaded.dataset,
            "period": loaded.period,
            "leaf": loaded.specification.hierarchy.leaf,
            "releases": [
                figures_of(subject, pairing.levels, sums)
                for subject, pairing, sums in zip(subjects, pairings, scored, strict=True)
            ],
            "pooled_intervals": _pooled(manifests, scored),
        }
        with private_folder(out) as folder:
            (folder / NOTICE).write_text(WARNING + "\n", encoding="utf-8")
            write_json(folder / FIGURES, evaluation)
            (folder / PAGE).write_text(evaluation_page(evaluation), encoding="utf-8")


def _children(config: Config) -> Box | None:
    where = config.document.evaluation.children
    return config.specification.persons.domain.box("evaluation.children", where) if where else None


def _place_truth(config: Config, subjects: list[Evaluated], workspace: Workspace, scratch: Path) -> list[Pairing]:
    pairings = []
    with read_input(config, workspace, scratch / "input", measured=True) as checked:
        for number, subject in enumerate(subjects):
            published = {fold(name) for name in subject.release.groupings}
            kinds = {at: kind for at, kind in enumerate(checked.kinds) if fold(kind) not in published}
            specification, folder = subject.release.manifest.specification, scratch / str(number)
            pairings.append(Pairing(specification, config.specification, subject.release, kinds, folder))
            if not pairings[-1].place_truth(checked):
                raise workspace.refusal(
                    f"The input has records in areas that are not on the spine of {subject.release.path}, so the "
                    "release was made from other input. Give the configuration that made it."
                )
    return pairings


def _score(subject: Evaluated, pairing: Pairing, children: Box | None, workers: Workers) -> Sums:
    name, parts, leaf = subject.name, range(len(pairing.release.paths)), pairing.specification.hierarchy.leaf
    totals = sp.csr_array(sum(workers.each(f"{name}: pair with the input", pairing.pair_part, parts)))
    jobs = [
        ScoreJob(pairing, level, part, totals[[number]], children)
        for number, level in enumerate(pairing.levels)
        for part in (parts if level == leaf else [None])
    ]
    sums = Sums()
    for _, part_sums in sorted(
        workers.each(f"{name}: score", _numbered_score, list(enumerate(jobs))), key=itemgetter(0)
    ):
        sums.merge(part_sums)
    sums.merge(score_lists(subject.release, pairing))
    return sums


def _numbered_score(job: tuple[int, ScoreJob]) -> tuple[int, Sums]:
    """Jobs finish in any order, and the figures keep that of the levels."""
    return job[0], score(job[1])


def _pooled(manifests: list[Manifest], scored: list[Sums]) -> Row | None:
    """The intervals' figures over all the releases, if those are several draws of one method."""
    sums = Sums()
    if len(manifests) < 2 or any(
        (each.document, each.options) != (manifests[0].document, manifests[0].options) for each in manifests
    ):
        return None
    for each in scored:
        sums.merge(each)
    return interval_figures(manifests, sums)
