"""Our series in the forms of prometheus-client. Only a scrape imports this."""

from collections.abc import Iterable
from itertools import accumulate

from prometheus_client.metrics_core import Metric as Family
from prometheus_client.utils import floatToGoString

from stoker.observe.registry import Change


def families(series: Iterable[Change]) -> list[Family]:
    found: dict[str, tuple[Family, list[str]]] = {}
    for metric, pairs, values in series:
        name, labels = metric.name, dict(pairs)
        if name not in found:
            bounds = [floatToGoString(bound) for bound in metric.buckets]  # type: ignore[no-untyped-call]
            found[name] = Family(name, metric.help, metric.kind), [*bounds, "+Inf"]
        family, bounds = found[name]
        if metric.kind == "histogram":
            for bound, count in zip(bounds, accumulate(values.counts), strict=True):
                family.add_sample(f"{name}_bucket", labels | {"le": bound}, count)
            family.add_sample(f"{name}_count", labels, sum(values.counts))
            family.add_sample(f"{name}_sum", labels, values.value)
        else:
            family.add_sample(f"{name}_total" if metric.kind == "counter" else name, labels, values.value)
    return [family for _, (family, _) in sorted(found.items())]
