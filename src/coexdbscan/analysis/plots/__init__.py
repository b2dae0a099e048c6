"""Maps and value spaces of a result, or of an estimator's labels."""

from coexdbscan.analysis.extra import require

require("matplotlib")
