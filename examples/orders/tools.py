"""Runs on the host. The program can call these functions, but cannot open the file behind them."""

import csv
from pathlib import Path

_ORDERS = Path(__file__).with_name("orders.csv")  # synthetic: see generate.py
_PER_EURO = {"EUR": 1.0, "DKK": 7.5, "GBP": 0.85, "SEK": 11.0}  # invented too


def orders(status: str) -> list[dict[str, object]]:
    """The orders that were "delivered", "returned" or "cancelled"."""
    with _ORDERS.open(encoding="utf-8-sig", newline="") as file:
        return [
            row | {"quantity": int(row["quantity"]), "total": float(row["total"])}
            for row in csv.DictReader(file)
            if row["status"] == status
        ]


def exchange_rates() -> dict[str, float]:
    """Units of each currency to the euro."""
    return _PER_EURO
