"""What is raced: a model in project/models, the rows in loads/ that feed it, and a size."""

from dataclasses import dataclass, field
from pathlib import Path

PROJECT = Path(__file__).resolve().parent / "project"
LOADS = Path(__file__).resolve().parent / "loads"


@dataclass(frozen=True)
class Size:
    """A history of `days` files of `rows` rows, and then `runs` files of `batch` rows."""

    days: int
    rows: int
    runs: int
    batch: int | None = None  # A whole day, if None.


@dataclass(frozen=True)
class Rewrite:
    """What an expert knows about a model, and its SQL does not say."""

    watermark: str  # The table's column whose maximum, less the lookback, starts the window.
    source_column: str  # The source's column that a literal window can prune on.
    immutable: bool  # A row never changes, and its key never comes back on another date.


@dataclass(frozen=True)
class Workload:
    """One entry of the race."""

    model: str
    load: str
    size: Size
    rewrite: Rewrite | None = None
    load_options: dict[str, object] = field(default_factory=dict)
    users: int = 0  # The rows of the `users` source.

    @property
    def engines(self) -> list[str]:
        """delta-rs runs no SQL of its own, so it too needs the rewrite."""
        return ["incx", "duckdb", *(["duckdb-tuned", "delta-rs"] if self.rewrite else [])]


NEW_EVENTS = Rewrite("event_date", "event_timestamp", immutable=True)
CHANGED_TRANSACTIONS = Rewrite("updated_at", "updated_at", immutable=False)

WORKLOADS = {
    "events": Workload("events", "events", Size(20, 1_000_000, 4), NEW_EVENTS),
    "events_uuid": Workload("events", "events", Size(10, 1_000_000, 3), NEW_EVENTS, {"uuid_keys": True}),
    "transactions": Workload("transactions", "transactions", Size(10, 1_000_000, 3), CHANGED_TRANSACTIONS),
    "wide": Workload("wide", "readings", Size(20, 150_000, 6)),
    "composite_key": Workload("composite_key", "order_lines", Size(30, 300_000, 8)),
    "update_columns": Workload("update_columns", "customers", Size(20, 1_000_000, 6, batch=200_000)),
    "join": Workload("joined", "events", Size(15, 1_000_000, 5), load_options={"users": 1_000_000}, users=950_000),
    "small_batches": Workload("small_batches", "transactions", Size(25, 1_000_000, 20, batch=1_000)),
    "insert_overwrite": Workload("overwrite", "events", Size(25, 1_000_000, 6)),
}
