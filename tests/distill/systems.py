"""Simulated systems with a known formula, each with a network in its place."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import pkdsl


def declared(**values):
    return "\n    ".join(f"{name} ∈ RealDomain(lower = 0, init = {x})" for name, x in values.items())


@dataclass(frozen=True)
class System:
    """`text` has the places PARAMETERS and TERM. `forms` are the names that distill has for the truth."""

    text: str
    term: str
    parameters: dict
    network: str
    call: str
    forms: tuple
    design: object  # of a random generator and a number of subjects: the options for simulate
    subjects: int

    def _model(self, parameters, term):
        return pkdsl.compile(self.text.replace("PARAMETERS", parameters).replace("TERM", term))

    @property
    def truth(self):
        return self._model(declared(**self.parameters), self.term)

    @property
    def neural(self):
        return self._model(f"nn ∈ {self.network}", self.call)

    def data(self, seed, subjects=None):
        design = self.design(np.random.default_rng(seed), subjects or self.subjects)
        return self.truth.simulate(**design, as_data=True, seed=seed)


def doses(amounts, times):
    return lambda _, n: {"dose": "amt=DOSE", "covariates": {"DOSE": np.resize(amounts, n)}, "times": times}


def people(times, **columns):
    def design(rng, n):
        return {
            "dose": "amt=100",
            "covariates": pd.DataFrame({k: f(rng, n) for k, f in columns.items()}),
            "times": times,
        }

    return design


def children(rng, n):
    """From preterm newborns to adolescents, whose weight follows their age loosely."""
    age = np.exp(rng.uniform(np.log(28), np.log(700), n))
    weight = 3.3 * (age / 40) ** 0.95 * rng.lognormal(0, 0.35, n)
    covariates = pd.DataFrame({"PMA": age.round(), "WT": weight.round(1)})
    return {"dose": "amt=5*WT", "covariates": covariates, "times": [0.5, 2, 6, 12, 24]}


def two_drugs(rng, n):
    levels = np.array([0, 0.25, 0.5, 1, 2, 4, 8, 16])
    other = pd.DataFrame({"DOSE": np.resize([20, 100, 400], n), "B": rng.choice(levels, n)})
    return {"dose": "amt=DOSE", "covariates": other, "times": [0.5, 2, 4, 8, 12, 18, 24, 36]}


ELIMINATION = f"""@param begin
    {declared(tvv=20, ω_v=0.2, ω_e=0.25, σ=0.1, σ_add=0.02)}
    PARAMETERS
end
@random begin
    η_v ~ Normal(0, ω_v)
    η_e ~ Normal(0, ω_e)
end
@pre V = tvv * exp(η_v)
@vars cp = Central / V
@dynamics Central' = -exp(η_e) * TERM * cp
@derived conc ~ Normal(cp, hypot(σ_add, σ * cp))
"""
TURNOVER = f"""@param begin
    {declared(tvr0=100, tvkout=0.15, ω_r=0.15, ω_k=0.2, σ=3)}
    PARAMETERS
end
@random begin
    η_r ~ Normal(0, ω_r)
    η_k ~ Normal(0, ω_k)
end
@pre begin
    R0 = tvr0 * exp(η_r)
    kout = tvkout * exp(η_k)
end
@init Response = R0
@vars cp = Central / 20
@dynamics begin
    Central' = -0.12 * Central
    Response' = RATE
end
@derived effect ~ Normal(Response, σ)
"""
FRIBERG = f"""@param begin
    {declared(tvbase=5, mtt=110, slope=0.12, ω=0.25, σ=0.12)}
    PARAMETERS
end
@random η ~ Normal(0, ω)
@pre begin
    base = tvbase * exp(η)
    ktr = 4 / mtt
end
@init begin
    Marrow = base; T1 = base; T2 = base; T3 = base; Blood = base
end
@dynamics begin
    Central' = -0.1 * Central
    Marrow' = ktr * Marrow * ((1 - slope * Central / 20) * TERM - 1)
    T1' = ktr * (Marrow - T1)
    T2' = ktr * (T1 - T2)
    T3' = ktr * (T2 - T3)
    Blood' = ktr * (T3 - Blood)
end
@derived anc ~ LogNormal(log(Blood), σ)
"""
TUMOUR = f"""@param begin
    {declared(tvstart=50, ω_s=0.5, ω_g=0.15, σ=0.08)}
    PARAMETERS
end
@random begin
    η_s ~ Normal(0, ω_s)
    η_g ~ Normal(0, ω_g)
end
@init Tumour = tvstart * exp(η_s)
@dynamics Tumour' = 0.1 * exp(η_g) * TERM * Tumour
@derived size ~ LogNormal(log(Tumour), σ)
"""
CLEARANCE = f"""@param begin
    {declared(tvcl=3, tvv=40, ω_cl=0.15, ω_v=0.15, σ=0.1)}
    PARAMETERS
end
@random begin
    η_cl ~ Normal(0, ω_cl)
    η_v ~ Normal(0, ω_v)
end
@covariates COLUMNS
@pre begin
    CL = tvcl * TERM * exp(η_cl)
    Vc = tvv * WT / 70 * exp(η_v)
end
@dynamics Central1
@derived conc ~ LogNormal(log(Central / Vc), σ)
"""

LINEAR, POSITIVE = (
    "MLPDomain({}, {}, (1, identity); reg = L2(0.01))",
    "MLPDomain({}, {}, (1, softplus); reg = L2(0.01))",
)
RESPONSE = doses([20, 100, 500], [0, 2, 4, 8, 12, 18, 24, 36, 48])
GROWTH = lambda _, n: {"subjects": n, "times": "0:6:60"}  # noqa: E731


def turnover(rate, term, forms=("Emax",), **parameters):
    text = TURNOVER.replace("RATE", rate)
    return System(text, term, parameters, LINEAR.format(1, 3), "nn(cp / 10)[1]", forms, RESPONSE, 30)


INHIBITED, STIMULATED = "imax * cp / (ic50 + cp)", "emax * cp / (ec50 + cp)"
SYSTEMS = {
    "saturable elimination": System(
        ELIMINATION, "vmax / (km + cp)", {"vmax": 15, "km": 3}, POSITIVE.format(1, 3), "nn(cp / 10)[1]",
        ("Michaelis-Menten",), doses([30, 120, 400], [0.5, 2, 4, 8, 12, 18, 24, 36]), 30,
    ),
    "inhibited production": turnover("kout * (R0 * (1 - TERM) - Response)", INHIBITED, imax=0.8, ic50=2),
    "inhibited loss": turnover("kout * (R0 - (1 - TERM) * Response)", INHIBITED, imax=0.7, ic50=2),
    "stimulated production": turnover("kout * (R0 * (1 + TERM) - Response)", STIMULATED, emax=1.5, ec50=4),
    "stimulated loss": turnover("kout * (R0 - (1 + TERM) * Response)", STIMULATED, emax=2, ec50=4),
    "sigmoid stimulation": turnover(
        "kout * (R0 * (1 + TERM) - Response)", "emax * cp^hill / (ec50^hill + cp^hill)", ("sigmoid Emax",),
        emax=1.5, ec50=4, hill=2.5,
    ),
    "Friberg feedback": System(
        FRIBERG, "(base / Blood)^γ", {"γ": 0.17}, POSITIVE.format(1, 3), "nn(Blood / base)[1]", ("feedback",),
        doses([100, 200, 400], "0:48:600"), 24,
    ),
    "Gompertz growth": System(
        TUMOUR, "a * log(capacity / Tumour)", {"a": 0.6, "capacity": 2000}, LINEAR.format(1, 3),
        "nn(Tumour / 1000)[1]", ("Gompertz",), GROWTH, 30,
    ),
    "logistic growth": System(
        TUMOUR, "a * (1 - Tumour / capacity)", {"a": 1.4, "capacity": 2000}, LINEAR.format(1, 3),
        "nn(Tumour / 1000)[1]", ("logistic growth",), GROWTH, 30,
    ),
    "allometry with maturation": System(
        CLEARANCE.replace("COLUMNS", "WT PMA"), "(WT / 70)^power * PMA^hill / (tm50^hill + PMA^hill)",
        {"power": 0.75, "tm50": 48, "hill": 3.4}, LINEAR.format(2, 4), "exp(nn(log(WT / 70), log(PMA / 100))[1])",
        ("power × sigmoid Emax",), children, 150,
    ),
    "allometry among idle covariates": System(
        CLEARANCE.replace("COLUMNS", "WT AGE ALB"), "(WT / 70)^power", {"power": 0.75}, POSITIVE.format(3, 3),
        "nn((WT - 70) / 25, (AGE - 50) / 15, (ALB - 40) / 5)[1]", ("power",),
        people(
            [1, 6, 12, 24], WT=lambda rng, n: rng.lognormal(np.log(60), 0.6, n).round(),
            AGE=lambda rng, n: rng.uniform(20, 80, n).round(), ALB=lambda rng, n: rng.normal(40, 5, n).round(),
        ),
        120,
    ),
    "competitive interaction": System(
        ELIMINATION.replace("@pre", "@covariates B\n@pre"), "vmax / (km * (1 + B / ki) + cp)",
        {"vmax": 20, "km": 2, "ki": 3}, POSITIVE.format(2, 4), "nn(cp / 10, B / 8)[1]", ("competitive inhibition",),
        two_drugs, 60,
    ),
}  # fmt: skip
