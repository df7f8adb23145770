"""Writes the catalogue's entry for each header: python benchmarks/catalogue.py ORIGINS TARGET OTHER_TARGET...

ORIGINS is a table, with a tab between the name of a header's file in its folder and where that header came from.
The first target that serves a miniature gives its shapes. A key counts as read if any of the targets reads it.
"""

import csv
import sys
from dataclasses import replace
from pathlib import Path

from sayback import Report, Settings, run
from sayback.models.derived import catalogue
from sayback.models.derived.spec import derived_of
from sayback.models.miniatures import table
from sayback.models.miniatures.spec import PREFIX
from sayback.models.store import ref_in_report
from sayback.models.user_model import user_model

_CHECKS = "derived_miniature_is_served/ or derived_key_is_read or derived_types_are or derived_projector_is_served"


def passes(report: Report, name: str) -> list[str]:
    """The models, among the variants of this one, on which a check passed."""
    own = [each for each in report.results if ref_in_report(each.model).name == name and each.outcome == "pass"]
    return [each.model for each in own]


def write_entry(header: Path, origin: str, reports: list[Report]) -> None:
    model = user_model(str(header))
    spec, serving = derived_of(model), [report for report in reports if passes(report, model.name)]
    if not serving or not model.header:
        print(f"{model.name}: no target serves its miniature")
        return
    suite = "quantization" if model.header.is_quantized else "architectures"
    suite = "vision" if spec.projector else suite
    variants = {name.partition("+")[2] for report in serving for name in passes(report, model.name)}
    reads = tuple(sorted(name for name in variants if name.startswith("other-")))
    source = replace(spec.source, wishes=serving[0].shapes.get(spec.name, {}), reads=reads)
    name = model.name.lower()
    name += "-derived" if PREFIX + name in table.shipped() else ""
    (path := catalogue.FOLDER / suite / f"{name}.toml").parent.mkdir(parents=True, exist_ok=True)
    path.write_text(catalogue.entry_text(source, origin))


def main(origins: str, *targets: str) -> None:
    with Path(origins).open(newline="") as file:
        headers = {Path(origins).with_name(row["file"]): row["origin"] for row in csv.DictReader(file, delimiter="\t")}
    settings = Settings(for_models=tuple(map(str, headers)))
    reports = [run(replace(settings, target=target), keyword=f"derived- and ({_CHECKS})") for target in targets]
    for header, origin in headers.items():
        write_entry(header, origin, reports)


if __name__ == "__main__":
    main(*sys.argv[1:])
