"""Regenerate the tables and chart of docs/performance.md from the results files."""

import argparse
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

lazy from matplotlib.figure import Figure

from benchmarks.contenders import OURS
from benchmarks.results import FOLDER
from benchmarks.trials import Result
from benchmarks.workloads import GROUPS, WORKLOADS, Cluster, Fit

BEGIN, END = "<!-- results begin -->", "<!-- results end -->"
NOTABLE_SECONDS = 0.1
HEADLINES = {
    "mnist": "MNIST, 10 classes",
    "mnist-even-odd": "MNIST, even against odd",
    "fashion": "Fashion-MNIST, 10 classes",
    "embeddings-2": "Sentence embeddings, 2 classes",
    "a9a": "Adult (a9a), 2 classes",
    "sector": "Sector, sparse text",
    "svr-cal_housing": "California housing, SVR",
    "search-usps": "USPS, a search of C and gamma",
    "iris": "Iris",
    "new-process": "Iris, with Python's start and imports",
}
KEY = """A ratio is the fastest peer's time over ours, so above 1× is a win; losses are in bold.
"> t" marks a contender that was stopped after t, and ">" a ratio that is therefore a lower bound.
Paired cells give ours, then that of the peer with the fastest fit. The score is accuracy or R², on
training rows where marked †. The gap is the true KKT gap, in float64, as a multiple of `tol`.
Memory is the process's peak during the fit, with its input. Prediction is of up to 10,000 rows,
and is set against the fastest of the peers that finished their fit."""

CHOICES_KEY = """Each evaluator, route and cache policy is forced in turn, and the best of three
fits is kept. Those that do not apply, or took over 1.5 times as long as the best, are left out."""

LINEAR_KEY = """`LinearSVC` or `LinearSVR` at its defaults, but for the loss. The gap is the
duality gap, over the objective. Each peer starts at its own default tolerance, and is run again
at a tenth and a hundredth of it until its objective is within 0.1% of ours. ">" marks one that
was not there by that time. LIBLINEAR is its multi-core package, timed without the conversion of
X. The peers ran on Python 3.12."""

EMULATED_KEY = """The real CuPy wheel ran on the [emulator](../emulator/README.md), so there is no
GPU time. Launches are of kernels, cuBLAS and cuSPARSE, with the most from one inner solve to the
next. Kernels are all that the process compiled for its fits and predictions, with those of the
tests at first use. Device memory is the peak, with the pool's free blocks. Host time is that of one
thread, less what it spent emulating: work that would remain beside any GPU. It is set against the
NumPy backend's fit on one core, in the same process."""


def duration(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.1 else f"{float(f'{seconds:.3g}'):g} s"


def main_time(result: Result) -> str:
    if "seconds" in result:
        return duration(result["seconds"])
    if result.get("stopped") == "run":
        return f"> {duration(result['limit'])}"
    if "fit_counts" in result:
        return "emulated"
    return "failed" if "error" in result else "not timed"


def profile(result: Result) -> str:
    stages = sorted(result.get("stage_seconds", {}).items(), key=lambda stage: -stage[1])
    return ", ".join(f"{stage} {duration(seconds)}" for stage, seconds in stages)


def counts(found: dict[str, Any]) -> dict[str, str]:
    return {
        "rounds": f"{found['rounds']:,}",
        "launches": f"{found['launches']:,} (at most {found['most_launches_a_round']})",
        "MB up": f"{found['upload_bytes'] / 1e6:,.1f}",
        "MB down": f"{found['download_bytes'] / 1e6:,.1f}",
        "GFLOP": f"{found['flops'] / 1e9:,.2f}",
        "device MB": f"{found['peak_device_bytes'] / 1e6:,.0f}",
        "host time": duration(found["host_seconds"]),
    }


def summary(result: Result) -> str:
    """One line for the terminal."""
    fields: dict[str, Callable[[Any], str]] = {
        "predict_seconds": lambda seconds: f"predict {duration(seconds)}",
        "row_seconds": lambda seconds: f"row {duration(seconds)}",
        "fit_counts": lambda found: ", ".join(map(" ".join, counts(found).items())),
        "numpy_seconds": lambda seconds: f"one core {duration(seconds)}",
        "compiled_kernels": "{} kernels".format,
        "peak_mb": "{:.0f} MB".format,
        "score": "score {:.4f}".format,
        "support_vectors": "{} SV".format,
        "gap_over_tol": "gap {:.2f} tol".format,
        "stage_seconds": lambda _: f"[{profile(result)}]",
        "stopped": "stopped in {}".format,
        "error": str,
    }
    details = [show(result[name]) for name, show in fields.items() if name in result]
    return "  ".join([f"{main_time(result):>10}", *details])


@dataclass
class Row:
    name: str
    content: dict[str, Any]

    def __post_init__(self) -> None:
        self.problem = self.content["rows"][self.name]["problem"]
        self.results: dict[str, Result] = self.content["rows"][self.name]["results"]
        self.backend = "cupy" if self.content["machine"]["gpu"] else "numpy"
        self.ours = self.results.get(OURS[self.backend], {})
        self.peers = {n: result for n, result in self.results.items() if n not in OURS.values()}
        self.best_peer: Result = min(
            self.peers.values(), key=lambda peer: peer.get("seconds", float("inf")), default={}
        )

    def ratio(self, field: str = "seconds") -> tuple[float, bool] | None:
        """The fastest peer's time over ours, and whether it is only a lower bound."""
        times = [(peer[field], False) for peer in self.peers.values() if field in peer]
        if field == "seconds":
            times += [(p["limit"], True) for p in self.peers.values() if p.get("stopped") == "run"]
        if not times or field not in self.ours:
            return None
        seconds, is_bound = min(times)
        return seconds / self.ours[field], is_bound

    def ratio_text(self, field: str = "seconds") -> str:
        if not (measured := self.ratio(field)):
            return ""
        ratio, is_bound = measured
        text = f"{ratio:.2f}×" if ratio < 2 else f"{ratio:.1f}×"
        return f"> {text}" if is_bound else text if ratio >= 1 else f"**{text}**"

    def paired(self, field: str, form: str) -> str:
        values = [
            format(r[field], form) if field in r else "–" for r in (self.ours, self.best_peer)
        ]
        return " / ".join(values if self.peers else values[:1]) if field in self.ours else ""

    def score(self) -> str:
        score = self.paired("score", ".4f")
        return score + " †" * bool(score and not self.problem["held_out"])

    def timing(self, field: str) -> str:
        if field not in self.ours:
            return ""
        return ", ".join(filter(None, [duration(self.ours[field]), self.ratio_text(field)]))

    def notes(self) -> str:
        notes = []
        if (
            "seconds" in self.ours
            and (name := WORKLOADS[self.name].baseline) in self.content["rows"]
        ):
            baseline = Row(str(name), self.content).ours
            if "seconds" in baseline:
                notes.append(
                    f"{self.ours['seconds'] / baseline['seconds']:.2f}× the time of {name}"
                )
        if "cell_scores" in self.ours and "cell_scores" in self.best_peer:
            cells = zip(self.ours["cell_scores"], self.best_peer["cell_scores"], strict=True)
            notes.append(f"cells within {max(abs(a - b) for a, b in cells):.4f} of the peer's")
        if rounds := self.ours.get("round_bytes"):
            notes.append(f"{len(rounds)} rounds, the largest moving {max(rounds) / 1e6:.1f} MB")
        if self.name in (workload.name for workload in GROUPS["scale"]) and (
            vectors := self.ours.get("support_vectors")
        ):
            each = 1e9 * self.ours["seconds"] / (vectors * self.problem["shape"][0])
            notes.append(f"{vectors:,} support vectors; {each:.2g} ns for each × rows")
        return "; ".join(notes)

    def cells(self) -> dict[str, str]:
        floor = self.ours.get("floor_flops", 0) / self.content["flop_rates"][self.backend]
        is_fit = isinstance(WORKLOADS[self.name], Fit | Cluster)
        others = {n: result for n, result in self.results.items() if result is not self.ours}
        return {
            "row": self.name,
            "size": "{:,} × {:,}".format(*self.problem["shape"]) if is_fit else "",
            "gpusvm": main_time(self.ours),
            "others": ", ".join(
                f"{name.replace('gpusvm', 'NumPy backend')} {main_time(result)}"
                for name, result in others.items()
            ),
            "ratio": self.ratio_text(),
            "× floor": f"{self.ours['seconds'] / floor:.1f}" if floor else "",
            "predict": self.timing("predict_seconds"),
            "100 rows": self.timing("hundred_seconds"),
            "one row": self.timing("row_seconds"),
            "MB": self.paired("peak_mb", ".0f"),
            "score": self.score(),
            "gap": self.paired("gap_over_tol", ".2f"),
            "notes": self.notes(),
        }


def table(rows: list[dict[str, str]]) -> str:
    if not rows:
        return ""
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[c] for c in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def mean_ratio(rows: Iterable[Row], field: str, what: str) -> list[str]:
    ratios = {row.name: ratio[0] for row in rows if (ratio := row.ratio(field))}
    if not ratios:
        return []
    worst = min(ratios, key=ratios.__getitem__)
    return [
        f"- {what}: {geometric_mean(ratios.values()):.1f}× in geometric mean over {len(ratios)} "
        f"rows; the lowest is {worst}, at {ratios[worst]:.2f}×."
    ]


def rows_of(content: dict[str, Any], groups: Iterable[str] = GROUPS) -> list[Row]:
    names = [workload.name for group in groups for workload in GROUPS[group]]
    return [Row(name, content) for name in names if name in content["rows"]]


def versions(content: dict[str, Any]) -> str:
    return ", ".join(f"{name} {version}" for name, version in content["versions"].items())


def hardware(content: dict[str, Any]) -> str:
    machine = content["machine"]
    host = f"{machine['processor']}, {machine['cores']} cores, {machine['memory_gb']} GB"
    return f"{machine['gpu']} with {host}" if machine["gpu"] else host


def checks_table(content: dict[str, Any]) -> str:
    return table([{"check": n, "outcome": text} for n, text in content.get("checks", {}).items()])


def choices_table(content: dict[str, Any]) -> str:
    lines = []
    for name, found in content.get("choices", {}).items():
        times = {choice: seconds for choice, seconds in found["seconds"].items() if seconds}
        default = times.pop("default")
        others = [f"{choice} {seconds / default:.2f}" for choice, seconds in times.items()]
        lines.append(
            {
                "row": name,
                "default": ", ".join(found["default"]),
                "others, as a multiple of its time": ", ".join(others) or "–",
                "default over the best": f"{default / min([default, *times.values()]):.2f}",
            }
        )
    return table(lines)


def linear_table(content: dict[str, Any]) -> str:
    lines = []
    for name, found in content.get("linear", {}).items():
        peers, ours = found["peers"], found["seconds"]
        times = {
            peer: (own.get("seconds", own["limit"]), "seconds" not in own)
            for peer, own in peers.items()
        }
        kernel = duration(found["kernel_seconds"]) if "kernel_seconds" in found else ""
        lines.append(
            {
                "row": name,
                "size": "{:,} × {:,}".format(*found["shape"]),
                "loss": found["loss"].replace("_", " "),
                "gpusvm": duration(ours),
                "gap": f"{found['duality_gap'] / found['objective']:.0e}",
                "others": ", ".join(
                    f"{p} {'> ' * over}{duration(s)}" for p, (s, over) in times.items()
                ),
                "scikit-learn": _lower_bound(times.get("sklearn"), ours),
                "fastest peer": _lower_bound(min(times.values(), default=None), ours),
                'kernel="linear"': kernel
                + " (not converged)" * (not found.get("kernel_converged", True)),
            }
        )
    return table(lines)


def _lower_bound(peer: tuple[float, bool] | None, ours: float) -> str:
    return f"{'> ' * peer[1]}{peer[0] / ours:.1f}×" if peer else ""


def emulated_section(content: dict[str, Any]) -> str:
    lines, unfinished = [], []
    for row in rows_of(content):
        if "error" in row.ours or "stopped" in row.ours:
            unfinished.append(row.name)
            continue
        ours, fit, predict = row.ours, row.ours["fit_counts"], row.ours["predict_counts"]
        lines.append(
            {"row": row.name, "X, MB": f"{ours['input_bytes'] / 1e6:,.1f}"}
            | counts(fit)
            | {
                "one core": duration(ours["numpy_seconds"]),
                "host share": f"{fit['host_seconds'] / ours['numpy_seconds']:.1%}",
                "kernels": str(ours["compiled_kernels"]),
                "predict, host": duration(predict["host_seconds"]),
                "score": row.score(),
                "gap": row.paired("gap_over_tol", ".2f"),
            }
        )
    parts = [
        "## Counts from CuPy, emulated",
        EMULATED_KEY,
        f"{content['machine']['processor']}. {versions(content)}.",
        checks_table(content),
        table(lines),
        f"**gpusvm did not finish**: {', '.join(unfinished)}." if unfinished else "",
    ]
    return "\n\n".join(filter(None, parts))


def section(content: dict[str, Any]) -> str:
    machine, rows = content["machine"], rows_of(content)
    rates = ", ".join(f"{r / 1e9:,.0f} GFLOP/s on {b}" for b, r in content["flop_rates"].items())
    fits = rows_of(content, ["digits", "dense", "tabular", "family", "small", "methods"])
    notable = [row for row in fits if row.best_peer.get("seconds", 1) > NOTABLE_SECONDS]
    means = [
        *mean_ratio(notable, "seconds", f"Single fits that take the peer over {NOTABLE_SECONDS} s"),
        *mean_ratio(rows_of(content, ["dense"]), "seconds", "The dense group alone"),
        *mean_ratio(rows_of(content, ["unseen"]), "seconds", "Sets that were never tuned on"),
        *mean_ratio(fits, "predict_seconds", "Prediction of a batch"),
        *mean_ratio(fits, "hundred_seconds", "Prediction of 100 rows"),
        *mean_ratio(fits, "row_seconds", "Prediction of one row"),
    ]
    if unfinished := [row.name for row in rows if "seconds" not in row.ours]:
        means.append(f"- **gpusvm did not finish**, so no mean counts: {', '.join(unfinished)}.")
    parts = [
        f"## Results on {machine['gpu'] or 'the CPU'}",
        f"{hardware(content)}. "
        f"The float32 matrix rate, which sets the floor: {rates}.\n{versions(content)}.",
        "\n".join(means),
        checks_table(content),
    ]
    for group in GROUPS:
        if members := rows_of(content, [group]):
            parts += [f"### {group.capitalize()}", table([row.cells() for row in members])]
    if linear := linear_table(content):
        parts += ["### Linear models", LINEAR_KEY, linear]
    if choices := choices_table(content):
        parts += ["### Forced choices", CHOICES_KEY, choices]
    if machine["gpu"] and rows:
        stages = [{"row": row.name, "stages": profile(row.ours)} for row in rows]
        parts += ["### Profile", table(stages)]
    return "\n\n".join(filter(None, parts))


def headline_rows(contents: list[dict[str, Any]]) -> dict[str, Row]:
    """By title. A row that gpusvm did not finish stays among them."""
    return {
        title + " (GPU)" * bool(content["machine"]["gpu"]): Row(name, content)
        for content in contents
        for name, title in HEADLINES.items()
        if name in content["rows"]
    }


def headline_table(rows: dict[str, Row]) -> str:
    lines = []
    for title, row in rows.items():
        cells = row.cells()
        peer = next((name for name, result in row.peers.items() if result is row.best_peer), "")
        library = "scikit-learn" if peer == "sklearn" else peer.partition("-")[0]
        lines.append(
            {
                "training on": title,
                "rows × features": cells["size"],
                "gpusvm": cells["gpusvm"],
                "fastest peer": peer and f"{main_time(row.best_peer)}, {library}",
                "speed-up": cells["ratio"],
            }
        )
    return table(lines)


def draw_chart(rows: dict[str, Row], path: Path) -> None:
    figure = Figure(figsize=(7, 0.8 + 0.3 * len(rows)), layout="constrained")
    ax = figure.subplots()
    for title, row in rows.items():
        if measured := row.ratio():
            ratio = measured[0]
            bar = ax.barh(title, ratio - 1, left=1, color="#0072B2" if ratio >= 1 else "#D55E00")
            ax.bar_label(bar, [row.ratio_text().strip("*")], padding=3)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.use_sticky_edges = False
    ax.margins(x=0.18, y=0.03)
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel("speed-up over the fastest peer")
    figure.savefig(path, dpi=110)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", nargs="*", type=Path, help="default: benchmarks/results/*.json")
    parser.add_argument("--page", type=Path, default=FOLDER.parents[1] / "docs/performance.md")
    options = parser.parse_args(arguments)
    paths = options.results or sorted(FOLDER.glob("*.json"), reverse=True)
    try:
        contents = [json.loads(path.read_text()) for path in paths]
        page = options.page.read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    before, _, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        parser.error(f"{options.page} needs the lines {BEGIN} and {END}")
    if not contents:
        parser.error("there are no results yet: run python -m benchmarks")
    timed = [content for content in contents if not content.get("emulated")]
    sections = [*map(section, timed), *(emulated_section(c) for c in contents if c not in timed)]
    chart = options.page.with_suffix(".png")
    headlines = headline_rows(timed)
    draw_chart(headlines, chart)
    opening = [
        headline_table(headlines),
        " ".join(f"Measured on {hardware(content)}." for content in timed),
        f"![The speed-ups of the table above]({chart.name})",
    ]
    generated = "\n\n".join(
        [BEGIN, *filter(None, opening), "## Reading the full results", KEY, *sections, END]
    )
    options.page.write_text(before + generated + after, encoding="utf-8")


if __name__ == "__main__":
    main()
