"""Types that public signatures name without importing pandas, matplotlib or JAX, and without an import cycle.

`inspect.signature` evaluates annotations, so a name imported under TYPE_CHECKING would raise NameError there.
It does not evaluate the value of a `type` statement.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib import figure

    from pkdsl.analysis import binning, vpc
    from pkdsl.api import fit, functions, importance, joint_checking, model, networks, outcomes
    from pkdsl.data import population

type Bins = binning.Bins
type Columns = population.Columns
type DataFrame = pd.DataFrame
type Figure = figure.Figure
type Fit = fit.Fit
type Functions = functions.Functions
type Importance = importance.Importance
type JointVpc = joint_checking.JointVpc
type Model = model.Model
type Network = networks.Network
type OutputCheck = vpc.OutputCheck
type Population = population.Population
type Selection = outcomes.Selection
