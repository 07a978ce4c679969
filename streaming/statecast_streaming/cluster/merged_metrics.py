"""Combines the metrics of the gateway and its workers into one Prometheus report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import Metric

# The value of the `worker` label on the gateway's own samples.
GATEWAY_LABEL = "front"
# The gateway's values of these describe the whole cluster, so they get no label and the workers' values are omitted.
CLUSTER_WIDE_METRIC_PREFIXES = (
    "statecast_streams",
    "statecast_subscribers",
    "statecast_analysed_rate",
    "statecast_refusals",
    "statecast_tasks",
    "statecast_storage_degraded",
)


@dataclass(frozen=True)
class MergedCollector:
    """A Prometheus collector over several processes."""

    families_by_label: Mapping[str, Sequence[Metric]]
    """Each process's metrics, by the value of its `worker` label."""

    def collect(self) -> Iterator[Metric]:
        """Yield each metric family once, with the samples of every process."""
        merged_families: dict[str, Metric] = {}
        for label, families in self.families_by_label.items():
            for family in families:
                merged = merged_families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                if not family.name.startswith(CLUSTER_WIDE_METRIC_PREFIXES):
                    merged.samples += [
                        sample._replace(labels={**sample.labels, "worker": label}) for sample in family.samples
                    ]
                elif label == GATEWAY_LABEL:
                    merged.samples += family.samples
        yield from merged_families.values()
