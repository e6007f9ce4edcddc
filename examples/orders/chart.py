"""A session in two steps: load a CSV, then analyse it with pandas and draw a chart.

Usage: python examples/orders/chart.py [CHART.png]
It needs pandas and matplotlib in the Python that runs it.
"""

import sys
from pathlib import Path

from remote_runtime import SyncRuntime

LOAD = """
import pandas as pd

orders = pd.read_csv("orders.csv")
len(orders)
"""

ANALYSE = """
import matplotlib.pyplot as plt

delivered = orders[orders.status == "delivered"]
euros = delivered.total / delivered.currency.map(per_euro)
revenue = euros.groupby(delivered["product"]).sum().sort_values()

figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
axes.bar_label(axes.barh(revenue.index, revenue), fmt="{:,.0f}", padding=3)
axes.set(title="Revenue from delivered orders", xlabel="EUR")
axes.margins(x=0.1)
axes.spines[["top", "right"]].set_visible(False)
plt.show()

{"best": revenue.idxmax(), "total": revenue.sum()}
"""

PER_EURO = {"EUR": 1, "DKK": 7.5, "GBP": 0.85, "SEK": 11}


def main(chart: Path) -> None:
    files = {"orders.csv": Path(__file__).with_name("orders.csv")}
    with SyncRuntime() as runtime, runtime.session(files=files) as session:
        loaded = session.run(LOAD).raise_for_error()
        print(f"Loaded {loaded.value} orders")
        analysed = session.run(ANALYSE, inputs={"per_euro": PER_EURO}).raise_for_error()
    print("Revenue: {total:,.2f} EUR, led by {best}".format(**analysed.value))
    chart.write_bytes(analysed.images[0])
    print(f"Saved {chart}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "revenue.png"))
