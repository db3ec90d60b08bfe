"""What `everyshape.check` returns."""

from dataclasses import dataclass

from everyshape.report.picture import region_text
from everyshape.report.terminal import detail, printable
from everyshape.results.result import Result
from everyshape.spec.domain import format_sizes
from everyshape.spec.errors import InputError


@dataclass(frozen=True, repr=False)
class CheckReport:
    """The outcome of a check: one `Result` per exporter and runtime. Its repr is the printed report."""

    results: tuple[Result, ...]

    @property
    def findings(self) -> tuple[Result, ...]:
        return tuple(result for result in self.results if result.is_finding)

    @property
    def passed(self) -> bool:
        """Whether something was checked, and everything that was checked agrees with eager."""
        return {result.status for result in self.results} - {"skip"} == {"pass"}

    def __bool__(self) -> bool:
        return self.passed

    def assert_passed(self) -> None:
        """Raise an AssertionError that holds the report, unless it passed."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(repr(self))

    def raise_if_invalid(self) -> None:
        """Raise an InputError where the model or its description is at fault, and not its export."""
        for result in self.results:
            if result.status == "invalid":
                advice = ": narrow the ranges, or raise --memory or --timeout" if result.transient else ""
                raise InputError(f"{result.message}{advice}")

    def headline(self) -> str:
        ran = sum(result.status != "skip" for result in self.results)
        if self.findings:
            verdict = f"goes wrong on {len(self.findings)} of {ran} target{'s' * (ran > 1)}"
        elif self.passed:
            verdict = "agrees with eager torch at every shape tried"
        else:
            verdict = "could not be checked"
        if 0 < ran < len(self.results):
            verdict += f" ({len(self.results) - ran} of {len(self.results)} targets could not run)"
        example = next(
            (result.example for result in self.results if result.example and result.exporter), None
        )
        exported = f"; exported with {format_sizes(example)}" if example else ""
        return printable(f"{self.results[0].case}: {verdict}{exported}")

    def sections(self) -> list[str]:
        """The text for each result. Equal pictures are drawn once."""
        texts, drawn = [], []
        for result in self.results:
            texts.append(detail(result))
            if result.region and result.region not in drawn:
                drawn.append(result.region)
                texts[-1] += "\n\n" + "\n".join(
                    f"  {line}" for line in region_text(result.region).splitlines()
                )
        return texts

    def __repr__(self) -> str:
        return "\n\n".join([self.headline(), *self.sections()])
