"""Draws the roofline plot: python tests/bench/roofline.py results.json plot.png

The results come from `./run bench --elements --json=results.json`.
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

UNIT_NAMES = ["fp16", "fp32", "fp64"]


def main(results, output_path):
    copy_bandwidth = results["ceilings"]["copy"]
    peak_rates = results["ceilings"]["rates"]
    figure, (roofline_axes, bar_axes) = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
    intensity = np.geomspace(5, 5000, 200)
    for unit_index, peak_rate in enumerate(peak_rates):
        roofline_axes.loglog(
            intensity,
            np.minimum(intensity * copy_bandwidth, peak_rate) / 1e12,
            f"C{unit_index}",
            label=UNIT_NAMES[unit_index],
        )
    rows = [row for row in results["rows"] if "roofline" in row]
    for row in [row for row in rows if row["what"] in ("sonodas", "sonosvd")]:
        point = row["operations"] / row["bytes"], row["operations"] / row["ms"] / 1e9
        roofline_axes.plot(*point, "o", color=f"C{row['unit']}")
        roofline_axes.annotate(
            f"{row['what'][4:]} {row['workload']}",
            point,
            (5, -3),
            textcoords="offset points",
            size=8,
        )
    roofline_axes.set(
        xlabel="operations per byte read or written",
        ylabel="useful TFLOP/s",
        title=results["model"],
    )
    roofline_axes.legend(title="ceiling")

    largest_workload = max(rows, key=lambda row: row["bytes"])["workload"]
    streaming_rows = [
        row for row in rows if row["workload"] == largest_workload and not row["operations"]
    ]
    bar_axes.barh(
        [row["what"] for row in streaming_rows], [100 * row["roofline"] for row in streaming_rows]
    )
    bar_axes.invert_yaxis()
    bar_axes.tick_params(axis="y", labelsize=8)
    bar_axes.set(xlabel="% of copy bandwidth", title=f"Other elements, on {largest_workload}")
    figure.savefig(output_path, dpi=90)


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2])
