"""Writes formulas into a model's text in place of its network, and takes out what that leaves idle."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pkdsl.analysis.carried_effects import LEVEL, SIZE, Carried
from pkdsl.analysis.evaluating import fitted_expressions, parts
from pkdsl.analysis.formula_names import Declared, Names, declarations, is_fraction
from pkdsl.analysis.formulas import Formula, Spelling, inputs_of
from pkdsl.analysis.model_edits import Edit, Source, new_starts, pruned, read_names, without_effects
from pkdsl.analysis.network_sample import Sample
from pkdsl.analysis.network_sites import Site, picked_output
from pkdsl.analysis.splicing import in_place, plus, times, unguarded
from pkdsl.language.dependencies import reached
from pkdsl.language.model import Apply, Expr, Number
from pkdsl.language.parameters import declared_name

type Printer = Callable[[Expr], str]


class Choice(NamedTuple):
    """For one output of the network."""

    formula: Formula
    effects: tuple[Carried, ...]


class Written(NamedTuple):
    source: Source
    removed: list[str]
    old_names: dict[str, str]  # of the elements that were renumbered


@dataclass(frozen=True, eq=False)
class Substitution:
    sample: Sample
    choices: Mapping[int, Choice]  # by output
    printer: Printer

    @cached_property
    def _subtracted(self) -> bool:
        model = self.sample.usage.model
        every = parts([*(a.value for a in model.assignments), *fitted_expressions(model)])
        taken = [expr.args[1] for expr in every if expr.op == "sub" and expr.args[0] == Number(1.0)]
        return self.sample.usage.network.name in reached(model, taken)

    def _host(self, output: int) -> str:
        """The name that the output's first use is assigned to."""
        for site in self.sample.usage.sites:
            picked, path = picked_output(site)
            for targets in (node.children[0].members for node in path if node.kind == "assignment"):
                names = [target.text for target in targets]
                if picked is None and len(names) > max(output, 1) and names[output]:
                    return names[output]
                if picked == output and names[0]:
                    return names[0]
        return str(output + 1)

    @cached_property
    def names(self) -> Names:
        names = Names(set(self.sample.usage.source.names))
        for output, (_, effects) in self.choices.items():
            host, several = self._host(output), len(self.choices) > 1
            whole = host if host.isidentifier() else self.sample.usage.network.name + host * several
            names.add(output, self._declarations(output), effects, f"_{host}" * several, whole)
        return names

    def _declarations(self, output: int) -> dict[int, Declared]:
        return declarations(self.choices[output].formula, self.sample.targets[output].variables, self._subtracted)

    def fitted(self, output: int, estimates: Mapping[str, float]) -> Formula:
        """With its typical values as a fit left them."""
        formula = self.choices[output].formula
        values = formula.values.copy()
        for place, name in self.names.typical[output].items():
            values[place] = estimates[name] * (-1 if 0 < place <= len(formula.terms) and values[place] < 0 else 1)
        return replace(formula, values=values)

    def _spellings(self, output: int, call: int) -> Iterator[Spelling]:
        sample, usage = self.sample, self.sample.usage
        dynamics = sample.study.runner.program.dynamics

        def atom(expr: Expr) -> str:
            text = self.printer(expr)
            plain = re.fullmatch(r"[\w.]+(\[[\d,]+])?", text) or (
                isinstance(expr, Apply) and text.startswith(expr.op + "(")
            )
            return text if plain else f"({text})"

        for own, variable in zip(usage.inputs, sample.targets[output].variables, strict=True):
            x, rests = atom(own.inner[call]), sample.baselines(own)
            # A solver may end a little below 0, where a power has no value.
            risky = variable.reaches_zero and reached(usage.model, own.inner) & {*dynamics.ode, *dynamics.matrix}
            base = f"max({self.printer(own.inner[call])}, 0)" if risky else x
            yield Spelling(x, base, atom(rests[call]) if rests else f"{variable.reference or 0:g}")

    def _formula(self, output: int, call: int) -> str:
        if output not in self.choices:
            return "0"
        formula, words = self.choices[output].formula, self.names.words[output]
        rest = replace(formula, values=formula.values - formula.cancelled * (np.arange(len(formula.values)) == 0))
        text = rest.text(words, list(self._spellings(output, call)))
        text = times(text, f"exp({words[SIZE]})") if SIZE in words else text
        text = plus(f"{formula.cancelled:g}", f"log({text})" if formula.logged else text)
        return plus(text, words.get(LEVEL, "0"))

    @property
    def formula(self) -> str:
        texts = [self._formula(output, 0) for output in self.choices]
        return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"

    def _is_fraction(self, output: int) -> bool:
        formula, effects = self.choices[output]
        own = self._declarations(output)
        return is_fraction(formula) and (1 not in own or own[1].upper == 1) and all(x.place > 0 for x in effects)

    def _replacement(self, site: Site) -> Edit:
        usage, (output, path) = self.sample.usage, picked_output(site)
        call = None if site.args is None else usage.calls.index(site.args)
        texts = ["0" if call is None else self._formula(k, call) for k in range(usage.network.layers[-1].units)]
        if output is None:
            return in_place(usage.source, path, f"[{', '.join(texts)}]")
        return in_place(
            usage.source, unguarded(path) if call is not None and self._is_fraction(output) else path, texts[output]
        )

    def _additions(self, values: Mapping[str, float]) -> Iterator[Edit]:
        usage, source = self.sample.usage, self.sample.usage.source
        parameters, random, pre = self.names.parameters, self.names.random, self.names.pre
        declared = ((block, own, declared_name(own)) for block, own in source.statements("param"))
        block, statement, name = next(found for found in declared if found[2] and found[2].text == usage.network.name)
        assert name is not None
        # In line with the network's own sign, and in its spelling.
        gap, sign = re.findall(r"^( *)(\S?n?)", source.text[name.span[1] : statement.span[1]])[0]
        width, sign = len(name.text + gap) - 1, "in" if sign == "in" else "∈"
        if parameters:
            lines = [f"{own.name:<{width}} {sign} {own.domain(values.get(own.name, own.value))}" for own in parameters]
            yield source.after(block, statement, lines)
        if random:
            yield source.after(*source.statements("random")[-1], random)
        callers = [(site.path[0], site.path[1]) for site in usage.sites]
        early = [(block, statement) for block, statement in callers if block.text == "pre"]
        if pre and (early or source.statements("pre")):
            yield source.before(*early[0], pre) if early else source.after(*source.statements("pre")[-1], pre)
        elif pre:
            yield source.before_block(callers[0][0], "pre", pre)

    @cached_property
    def start(self) -> dict[str, float]:
        """The network's fit by element, with what the formulas leave to other parameters handed over."""
        redundancy = self.sample.redundancy
        natural = redundancy.absorbed({output: own.formula.shift for output, own in self.choices.items()})
        return dict(zip(redundancy.domains.names, natural.tolist(), strict=True))

    def _taken_over(self, values: Mapping[str, float]) -> dict[str, float]:
        """Those parameters have a new meaning, so the modeller's starts no longer suit them."""
        domains, taken = self.sample.redundancy.domains, {}
        for index in self.sample.redundancy.takers:
            value = values.get(name := domains.names[index], self.start[name])
            if domains.lower[index] < float(f"{value:.4g}") < domains.upper[index]:
                taken[name] = value
        return taken

    def written(self, values: Mapping[str, float]) -> Written:
        """A new parameter starts at its entry in `values`, if it has one."""
        usage, study = self.sample.usage, self.sample.study
        used = sorted({index for choice in self.choices.values() for index in inputs_of(choice.formula.terms)})
        needed = usage.needed([expr for index in used for expr in usage.inputs[index].inner])
        # Doses find their states by number, so no state before a dosed one can go.
        targets = study.population.records.targets
        kept = {state.name for k, state in enumerate(usage.model.states) if targets[:, k:].any()}
        kept |= {re.split(r"[\[@=]", name)[0] for name in needed}
        edits = [*map(self._replacement, usage.sites), *self._additions(values)]
        source = usage.source.with_edits([*edits, *new_starts(usage.source, self._taken_over(values))])
        source, removed = pruned(source, read_names(usage.source), kept)
        dead = [name for block in usage.model.random for name in block.elements if name not in needed]
        source, old_names = without_effects(source, usage.model, dead)
        return Written(source, removed + [name for name in dead if name.partition("[")[0] not in removed], old_names)
