"""One self-contained page from the results of a run."""

from pathlib import Path

import jinja2

from oceanverify.report.case import Case
from oceanverify.report.drafts import replacing
from oceanverify.report.figures import pictures
from oceanverify.report.findings import findings
from oceanverify.report.manifest import PAGE, read_manifest
from oceanverify.report.tables import count_table, score_tables
from oceanverify.report.wording import counted, listed

MOST_PERIODS = 100  # that are listed as failed or empty


def write_page(folder: Path) -> Path:
    manifest = read_manifest(folder)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("oceanverify", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        manifest=manifest,
        cases=[Case(folder, entry) for entry in manifest.cases],
        findings=findings,
        score_tables=score_tables,
        count_table=count_table,
        pictures=pictures,
        counted=counted,
        listed=listed,
        most_periods=MOST_PERIODS,
    )
    path = folder / PAGE
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return path
