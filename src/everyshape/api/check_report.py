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
                which = f"{result.case}: " if len(self.by_model()) > 1 else ""
                raise InputError(f"{which}{result.message}{advice}")

    def by_model(self) -> list["CheckReport"]:
        """A report for each file or part that was checked."""
        cases = dict.fromkeys(result.case for result in self.results)
        return [CheckReport(tuple(r for r in self.results if r.case == case)) for case in cases]

    def headline(self) -> str:
        first, ran = self.results[0], sum(result.status != "skip" for result in self.results)
        if len(models := self.by_model()) > 1:
            wrong = sum(bool(model.findings) for model in models)
            passed = sum(model.passed for model in models)
            rest = len(models) - wrong - passed
            undecided = f", {rest} without a verdict" if rest else ""
            return f"{len(models)} checked: {passed} pass, {wrong} go wrong{undecided}"
        if self.findings:
            targets = "targets" if ran > 1 else "target"
            verdict = f"goes wrong on {len(self.findings)} of {ran} {targets}"
        elif self.passed:
            verdict = f"agrees with {first.reference or 'eager torch'} at every shape tried"
        elif any(result.status == "inconclusive" for result in self.results):
            verdict = "no verdict"
        else:
            verdict = "could not be checked"
        if 0 < ran < len(self.results):
            verdict += f" ({len(self.results) - ran} of {len(self.results)} targets could not run)"
        example = next(
            (result.example for result in self.results if result.example and result.exporter), None
        )
        exported = f"; exported with {format_sizes(example)}" if example else ""
        alone = ""
        if first.reference and first.has_torch_model:
            alone = f". The reference is {first.reference}, not its Python source: what its capture froze is not seen"
        elif first.reference:
            alone = ". No torch model was consulted"
        return printable(f"{first.case}: {verdict}{exported}{alone}")

    def heading(self) -> str:
        """The headline of one model, and the flags that say what was inferred of it."""
        flags = " \\\n               ".join(map(printable, self.results[0].inferred))
        return self.headline() + (f"\n  inferred     {flags}" if flags else "")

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
        models = self.by_model()
        texts = [text for model in models for text in [model.heading(), *model.sections()]]
        return "\n\n".join([*texts, *([self.headline()] if len(models) > 1 else [])])
