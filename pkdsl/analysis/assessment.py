"""Every diagnostic of one fit under one seed, each computed when it is first needed."""

from collections.abc import Callable
from functools import cached_property

from pkdsl.analysis import findings
from pkdsl.analysis.findings import Finding
from pkdsl.analysis.influence import influence
from pkdsl.analysis.npde import Discrepancies, discrepancies, quantile_residuals, residual_table
from pkdsl.analysis.replicates import Replicates, replicate_count, simulate_replicates
from pkdsl.analysis.study import Measured, Study
from pkdsl.analysis.variables import dosed_repeatedly, natural_axis, numeric, spread
from pkdsl.analysis.vpc import OutputCheck, VpcOptions, check_output, is_survival, limit_warnings
from pkdsl.data.population import Columns, Floats
from pkdsl.errors import OptionError, SolveError
from pkdsl.estimate.options import at_least


class Assessment:
    def __init__(self, study: Study, replicates: int | None, seed: int) -> None:
        at_least("seed", seed, 0)
        self.study, self.count, self.seed = study, replicate_count(study, replicates), seed
        self.omissions: list[str] = []

    @cached_property
    def replicates(self) -> Replicates:
        return simulate_replicates(self.study, self.count, self.seed)

    @cached_property
    def discrepancies(self) -> Discrepancies:
        return discrepancies(self.study, self.replicates)

    @cached_property
    def quantile_residuals(self) -> Floats:
        return quantile_residuals(self.study, self.seed)

    @cached_property
    def table(self) -> Columns:
        return residual_table(self.study, self.discrepancies, self.quantile_residuals)

    def check(self, output: Measured, options: VpcOptions) -> OutputCheck:
        return check_output(self.study, output, options, lambda: self.replicates, self.count, self.seed)

    def attempt[T](self, what: str, compute: Callable[[], T]) -> T | None:
        """A part that cannot be made is named among the findings, and costs the report nothing else."""
        try:
            return compute()
        except (OptionError, SolveError) as error:
            self.omissions.append(f"{what} is left out: {' '.join(str(error).split())}")
            return None

    def _usual_options(self, output: Measured) -> list[VpcOptions]:
        study, rows = self.study, output.rows
        if is_survival(study, output):
            return [VpcOptions.of()]
        after_dose = dosed_repeatedly(study.population) and spread(numeric(study, "tad").values[rows])
        corrected = output.kind == "continuous" and natural_axis(study, rows) != "pred"
        second = VpcOptions.of("tad" if after_dose else None, corrected=corrected)
        return [VpcOptions.of(), *[second] * (after_dose or corrected)]

    @cached_property
    def checks(self) -> list[OutputCheck]:
        """For each output a plain one, and where it adds something a corrected one or one after the dose."""
        found = (
            self.attempt(f"A predictive check of {output.name}", lambda o=output, v=options: self.check(o, v))
            for output in self.study.outputs
            for options in self._usual_options(output)
        )
        distinct: dict[tuple[str, str, bytes], OutputCheck] = {}
        # Where a bin's predictions are all alike, correcting by them only repeats the plain check.
        for check in filter(None, found):
            observed = check.check.table["OBSERVED"].astype("float32").tobytes()
            distinct.setdefault((check.output, check.axis, observed), check)
        return list(distinct.values())

    @property
    def findings(self) -> list[Finding]:
        """Problems first."""
        found = self._findings
        hidden = limit_warnings(self.study, self.study.outputs)
        warnings = dict.fromkeys([*self.discrepancies.warnings, *hidden, *self.omissions])
        remarks = [findings.warning_finding(self.study, warning) for warning in warnings]
        return sorted([*found, *remarks], key=lambda finding: finding.level != "problem")

    @cached_property
    def _findings(self) -> list[Finding]:
        study, simulated = self.study, self.discrepancies
        moved = self.attempt("Each subject's influence", lambda: influence(study))
        return [
            *findings.fit_findings(study),
            *(f for output in study.outputs for f in findings.residual_findings(study, output, simulated)),
            *findings.vpc_findings(self.checks, self.count),
            *findings.outlier_findings(study, self.quantile_residuals),
            *(findings.influence_findings(moved) if moved else ()),
            *findings.covariate_findings(study),
            *findings.shrinkage_findings(study),
        ]
