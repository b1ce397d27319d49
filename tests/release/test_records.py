"""The manual's tables say what the records in validation/results do. To hold another, add it to TABLES."""

import json
import re
from contextlib import redirect_stdout
from io import StringIO
from itertools import compress
from pathlib import Path
from statistics import mean, median, pstdev
from unittest.mock import ANY

import numpy as np
import pytest

from neurosphere.benchmarks.forecasters import mean_and_spread
from validation import mindboggle, parcellation, registration
from validation.common import markdown_table
from validation.record import RESULTS, cells

ROOT = Path(__file__).parents[2]
RECORDS = {path.stem: json.loads(path.read_bytes()) for path in sorted(RESULTS.glob("*.json"))}
RECORDS["spheres"] = dict(map(json.loads, (RESULTS / "spheres.jsonl").read_bytes().splitlines()))


def loss(values):
    """The median of the runs that did not diverge, as 1.2e-3."""
    return re.sub(r"e\+00|(?<=e-)0", "", f"{median(each for each in values if each is not None):.1e}")


def earth(record):
    found = record["metrics"]
    for name, each in {
        "Upper bound: the exact series to degree 150": found["ceiling"],
        **found["models"],
    }.items():
        keys = "snr_db", "snr_without_mean_db", "laplacian_snr_db"
        largest = re.sub(r"\+0", "", f"{each['largest_polar_laplacian']:.1e}")
        yield [
            name,
            parameters([each]),
            *(f"{each[key]:.2f}" if key in each else "" for key in keys),
            largest,
        ]


def frequency(record):
    assert (record["preset"], record["seed"]) == ("cpu", 0)
    for number, entry in record["metrics"].items():
        target = "trigonometric" if entry["trigonometric"] else "zero"
        row = [number, f"{target}, {'high' if entry['high_start'] else 'ordinary'}"]
        row += [entry["published_verdict"][0].upper(), loss([entry["published_loss"]])]
        for runs in entry["without_biases"], entry["with_biases"]:
            row.append(" ".join(sorted((run["verdict"][0].upper() for run in runs), key="FPVUD".index)))
            row += [loss(run.get(key) for run in runs) for key in ("training_loss", "sphere_mse")]
        yield row


def omega0(record):
    for case in record:
        scores = (f"{fit['r2']:.2f}" + "†" * fit["warned"] for fit in (case["chosen"], *case["sweep"]))
        yield [case["map"], f"{case['samples']:,}", str(case["chosen"]["omega0"]), *scores]


def qm7(record):
    for name, folds in record["metrics"].items():
        rmse, mae = ([fold[key] for fold in folds] for key in ("rmse", "mae"))
        yield [
            name,
            parameters(folds),
            f"{mean(rmse):.2f} ± {pstdev(rmse):.2f}",
            f"{mean(mae):.2f}",
        ]


def mnist(record):
    """It was run in two parts."""
    found = record["metrics"]["32x32"] | RECORDS["mnist_spectral"]["metrics"]["32x32"]
    for name in "CNN", "Equivariant", "SFNO", "GSNO", "Ours":
        run = found[name]
        rotated = (f"{100 * run[key]:.1f}" for key in ("turned_accuracy", "trained_rotated_accuracy"))
        yield [
            name.replace("CNN", "CNN, planar"),
            parameters([run]),
            f"{100 * run['accuracy']:.2f}",
            *rotated,
        ]


def swe(record):
    for name, runs in record["metrics"]["32x64"].items():
        first, *later = 1e3 * np.array([run["pooled"] for run in runs]).T
        yield [
            name,
            parameters(runs),
            mean_and_spread(first, 3),
            *(f"{each.mean():.3f}" for each in later),
            *(f"{mean(run[key][0] for run in runs):.3f}" for key in ("height", "vorticity", "divergence")),
        ]


def weather(record):
    for name, runs in record["metrics"]["models"].items():
        row = [name, parameters(runs)]
        for channel, unit, digits in ("pressure", 1, 0), ("vorticity", 1e-6, 1):
            for lead in map(record["metrics"]["hours"].index, (6, 24, 72)):
                rmse, acc = (mean(run[channel][key][lead] for run in runs) for key in ("rmse", "acc"))
                row.append(f"{rmse / unit:.{digits}f} ({acc:.2f})")
        yield row


def reported(script, record, number):
    """The rows of one of the tables that a script makes of its record."""
    with redirect_stdout(StringIO()) as printed:
        script.report(record)
    return [cells(line) for line in printed.getvalue().split("\n\n")[number].splitlines()[2:]]


def cortex(record, *columns):
    people = {
        "`individuals`": "Held out, rebuilt",
        "`hcp-32k`": "Held out, HCP's",
        "`mindboggle`": "Held out, Mindboggle-101",
    }
    for atlas, group, *figures in reported(parcellation, record, 0):
        count = len(record[atlas.strip("`")]["groups"][group]["dice"])
        yield [atlas, people.get(group, group), *([*figures, str(count)][column] for column in columns)]


def cross_validation(record):
    """The manual has its own names for the rows."""
    return ([ANY, *figures] for _, *figures in reported(mindboggle, record, 0))


def spheres(record):
    assert max(each["sphere"] - each["white"] for each in record.values()) < 0.03
    return registration.route_rows(record)


def parameters(runs):
    return f"{runs[0]['parameters']:,}" if "parameters" in runs[0] else ""


# For each record: the page, a column's heading that only its table has, and what gives the rows.
TABLES = {
    "parcellation, Dice": ("cortex-model-card.md", "Its worst", lambda each: cortex(each, -1, 0, 1, 6, 2)),
    "parcellation, confidence": (
        "cortex-model-card.md",
        "Mean confidence",
        lambda each: cortex(each, 3, 4, 5),
    ),
    "parcellation, regions": (
        "cortex-model-card.md",
        "Concordance",
        lambda each: reported(parcellation, each, 1),
    ),
    "parcellation, areas": ("cortex-model-card.md", "DKT", lambda each: reported(parcellation, each, 2)),
    "parcellation, Destrieux's areas": (
        "cortex-model-card.md",
        "Destrieux",
        lambda each: reported(parcellation, each, 3),
    ),
    "mindboggle": ("cortex-experiments.md", "Training Dice", cross_validation),
    "spheres": ("cortex-registration.md", "Over all hemispheres", spheres),
    "earth": ("benchmarks.md", "SNR of the Laplacian", earth),
    "frequency": ("benchmarks.md", "Target, start", frequency),
    "omega0": ("operators.md", "Chosen ω₀", omega0),
    "mnist": ("benchmarks.md", "Upright, %", mnist),
    "qm7": ("benchmarks.md", "RMSE, kcal/mol", qm7),
    "swe": ("benchmarks.md", "Pooled ×1000: 5 h", swe),
    "weather": ("benchmarks.md", "Pressure, Pa: 6 h", weather),
}


def printed_rows(page, heading):
    """Leave out rows and columns in italics, which quote a paper."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8").replace("−", "-").replace("**", "")
    tables = [
        [cells(line) for line in block.splitlines()]
        for block in re.findall(r"(?:^\|.*\n)+", text, flags=re.MULTILINE)
    ]
    (table,) = (each for each in tables if heading in each[0])
    ours = [not name.startswith("*") for name in table[0]]
    return [list(compress(row, ours)) for row in table[2:] if not row[0].startswith("*")]


@pytest.mark.parametrize("name", TABLES)
def test_the_table_is_its_record(name):
    page, heading, rows = TABLES[name]
    assert printed_rows(page, heading) == list(rows(RECORDS[name.split(",")[0]]))


@pytest.mark.parametrize("name", [name for name, record in RECORDS.items() if "tables" in record])
def test_the_manual_holds_each_table_that_a_script_printed(name):
    manual = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    for table in RECORDS[name]["tables"]:
        assert markdown_table(**table) in manual


def test_the_quoted_folds_of_qm7_are_their_records():
    page = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    by_muon = RECORDS["qm7_muon"]["metrics"]["GSNO"]
    for folds in by_muon, RECORDS["qm7"]["metrics"]["GSNO"][: len(by_muon)]:
        assert ", ".join(f"{fold['rmse']:.2f}" for fold in folds) in page


def test_the_quoted_readings_of_the_frequency_protocol_are_their_record():
    page, record = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8"), RECORDS["frequency_readings"]
    stated, longer = (
        loss(next(each for name, each in record.items() if name.startswith(start))["trigonometric, ordinary"])
        for start in ("As stated", "1,000 times")
    )
    assert f"experiment 4 ends at {stated}, and after 1,000 times the epochs at {longer}," in page


@pytest.mark.parametrize("name", RECORDS)
def test_the_record_holds_no_absolute_path(name):
    assert not re.search(r'[" ]/\w', json.dumps(RECORDS[name]))
